"""A task predictor and a skill predictor over windows of frames: the shipped pair, and the paper's."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import timm
import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from sonoguide.releases.manifest import SkillDefinition
from sonoguide_trainer.models.landmarks.network import Segmenter, prior_logits
from sonoguide_trainer.models.layers import standardised, upsampled
from sonoguide_trainer.models.skill.network import SkillHead

Windows = UInt8[Tensor, "batch time rows columns"]
WindowFeatures = Float[Tensor, "batch time features"]
Weights = Float[Tensor, "batch landmarks"]  # of each landmark in its window's skill
Logits = Float[Tensor, "batch time landmarks rows columns"]
Scores = Float[Tensor, " batch"]
Overlaps = Float[Tensor, "batch time landmarks"]


def counted_mean(
    frame_scores: Float[Tensor, "*windows time"], definition: SkillDefinition
) -> Float[Tensor, " *windows"]:
    """A window's skill from its frames'."""
    return frame_scores.topk(definition.frames_counted(frame_scores.shape[-1])).values.mean(-1)


class SkillPair(nn.Module):
    task: nn.Module
    skill: nn.Module

    def __init__(self, definition: SkillDefinition, landmarks: Sequence[str]) -> None:
        super().__init__()
        self.landmarks = tuple(landmarks)
        self.definition = definition

    def segment(self, windows: Windows) -> Logits:
        raise NotImplementedError

    def score(self, windows: Windows, features: WindowFeatures, weights: Weights) -> tuple[Scores, Overlaps | None]:
        """Each window's score and, if the network gives them, its frames' for each landmark."""
        raise NotImplementedError

    def forward(
        self, task_windows: Windows, skill_windows: Windows, features: WindowFeatures, weights: Weights
    ) -> tuple[Logits, Scores, Overlaps | None]:
        """One pass for both, as a wrapper for several machines expects."""
        return self.segment(task_windows), *self.score(skill_windows, features, weights)


class SharedPair(SkillPair):
    """Both work frame by frame, so a live step costs one frame and a still has a score."""

    def __init__(self, definition: SkillDefinition, segmenter: Segmenter, head: SkillHead) -> None:
        super().__init__(definition, head.layout.landmarks)
        self.task = segmenter
        self.skill = head

    def train(self, mode: bool = True) -> Self:
        """A few windows of near-identical frames would spoil the batch statistics that both start with."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.eval()
        return self

    def segment(self, windows: Windows) -> Logits:
        return self.task(windows.flatten(0, 1)).unflatten(0, windows.shape[:2])

    def score(self, windows: Windows, features: WindowFeatures, weights: Weights) -> tuple[Scores, Overlaps | None]:
        parts = self.skill(features.flatten(0, 1)).unflatten(0, features.shape[:2])
        return counted_mean((parts * weights[:, None]).sum(-1), self.definition), parts


class PaperPair(SkillPair):
    """A U-Net and a ResNet-18, which take a window's frames as channels."""

    def __init__(self, definition: SkillDefinition, landmarks: Sequence[str], unet_width: int) -> None:
        super().__init__(definition, landmarks)
        self.task = _UNet(definition.window_steps, prior_logits(landmarks).repeat(definition.window_steps), unet_width)
        self.skill = timm.create_model("resnet18", in_chans=definition.window_steps, num_classes=1)

    def segment(self, windows: Windows) -> Logits:
        return self.task(standardised(windows)).unflatten(1, (-1, len(self.landmarks)))

    def score(self, windows: Windows, features: WindowFeatures, weights: Weights) -> tuple[Scores, Overlaps | None]:
        return self.skill(standardised(windows))[:, 0].sigmoid(), None


class _UNet(nn.Module):
    def __init__(self, inputs: int, priors: Float[Tensor, " outputs"], width: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(5)]
        self.down = nn.ModuleList(_two_convolutions(*pair) for pair in pairwise([inputs, *widths]))
        self.up = nn.ModuleList(_two_convolutions(wide + narrow, narrow) for wide, narrow in pairwise(widths[::-1]))
        self.output = nn.Conv2d(width, len(priors), 1)
        self.output.bias = nn.Parameter(priors)

    def forward(self, image: Tensor) -> Tensor:
        skipped: list[Tensor] = []
        for block in self.down:
            image = block(nn.functional.max_pool2d(image, 2) if skipped else image)
            skipped.append(image)
        for block, finer in zip(self.up, skipped[-2::-1], strict=True):
            image = block(torch.cat([upsampled(image, finer.shape[-2:]), finer], dim=1))
        return self.output(image)


def _two_convolutions(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        *(
            layer
            for channels in (inputs, outputs)
            for layer in (nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
        )
    )
