"""A task predictor and a skill predictor over windows of frames: the shipped pair, and the paper's."""

from itertools import pairwise
from typing import Self

import timm
import torch
from torch import Tensor, nn

from sonoguide.release import SkillDefinition
from sonoguide.vocabulary import LANDMARKS
from sonoguide_trainer.networks.heads import Segmenter, SkillHead
from sonoguide_trainer.networks.layers import standardised, upsampled


def counted_mean(frame_scores: Tensor, definition: SkillDefinition) -> Tensor:
    """A window's skill from its frames', which are the last dimension."""
    return frame_scores.topk(definition.frames_counted(frame_scores.shape[-1])).values.mean(-1)


class SkillPair(nn.Module):
    """Windows are batch × time × rows × columns, and their features batch × time × channels."""

    task: nn.Module
    skill: nn.Module

    def __init__(self, definition: SkillDefinition) -> None:
        super().__init__()
        self.definition = definition

    def segment(self, windows: Tensor) -> Tensor:
        """Logits: batch × time × LANDMARKS × rows × columns."""
        raise NotImplementedError

    def score(self, windows: Tensor, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each window's score and, if the network gives them, its frames' for each landmark."""
        raise NotImplementedError

    def forward(
        self, task_windows: Tensor, skill_windows: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """One pass for both, as a wrapper for several machines expects."""
        return self.segment(task_windows), *self.score(skill_windows, features)


class SharedPair(SkillPair):
    """Both work frame by frame, so a live step costs one frame and a still has a score."""

    def __init__(self, definition: SkillDefinition, segmenter: Segmenter, head: SkillHead) -> None:
        super().__init__(definition)
        self.task, self.skill = segmenter, head

    def train(self, mode: bool = True) -> Self:
        """A few windows of near-identical frames would spoil the batch statistics that both start with."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.eval()
        return self

    def segment(self, windows: Tensor) -> Tensor:
        return self.task(windows.flatten(0, 1)).unflatten(0, windows.shape[:2])

    def score(self, windows: Tensor, features: Tensor) -> tuple[Tensor, Tensor | None]:
        parts = self.skill(features.flatten(0, 1)).unflatten(0, features.shape[:2])
        return counted_mean(parts.mean(-1), self.definition), parts


class PaperPair(SkillPair):
    """A U-Net and a ResNet-18, which take a window's frames as channels."""

    def __init__(self, definition: SkillDefinition, unet_width: int) -> None:
        super().__init__(definition)
        self.task = _UNet(definition.window_steps, definition.window_steps * len(LANDMARKS), unet_width)
        self.skill = timm.create_model("resnet18", in_chans=definition.window_steps, num_classes=1)

    def segment(self, windows: Tensor) -> Tensor:
        return self.task(standardised(windows)).unflatten(1, (-1, len(LANDMARKS)))

    def score(self, windows: Tensor, features: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.skill(standardised(windows))[:, 0].sigmoid(), None


class _UNet(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(5)]
        self.down = nn.ModuleList(_two_convolutions(*pair) for pair in pairwise([inputs, *widths]))
        self.up = nn.ModuleList(_two_convolutions(wide + narrow, narrow) for wide, narrow in pairwise(widths[::-1]))
        self.output = nn.Conv2d(width, outputs, 1)
        self.output.bias = nn.Parameter(torch.tensor([-1.0, -4.0, -4.0]).repeat(outputs // len(LANDMARKS)))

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
