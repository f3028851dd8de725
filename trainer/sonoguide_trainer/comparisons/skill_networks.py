"""The skill paper's networks: a U-Net and a ResNet-18, which take a window's frames as channels."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import timm
import torch
from jaxtyping import Float
from torch import Tensor, nn

from sonoguide.releases.manifest import SkillDefinition
from sonoguide_trainer.models.landmarks.network import prior_logits
from sonoguide_trainer.models.layers import FeatureMaps, Frames, half_precision, standardised, upsampled
from sonoguide_trainer.models.skill.pairs import Logits, Overlaps, Scores, SkillPair, Weights, WindowFeatures, Windows

_LEVELS = 4


class UNet(nn.Module):
    """A U-Net that works at half of its input's size, which costs a quarter as much."""

    def __init__(self, landmarks: Sequence[str], width: int) -> None:
        super().__init__()
        self.landmarks = tuple(landmarks)
        widths = [width * 2**level for level in range(_LEVELS)]
        self.stem = nn.Conv2d(1, width, 4, stride=2, padding=1, bias=False)
        self.down = nn.ModuleList(_two_convolutions(*pair) for pair in pairwise([width, *widths]))
        self.up = nn.ModuleList(_two_convolutions(wide + narrow, narrow) for wide, narrow in pairwise(widths[::-1]))
        self.output = nn.Conv2d(width, len(landmarks), 1)
        self.output.bias = nn.Parameter(prior_logits(landmarks))
        self.to(memory_format=torch.channels_last)

    def forward(self, frames: Frames | Windows) -> Float[Tensor, "batch outputs rows columns"]:
        """Returns the masks' logits, at the input's size."""
        skipped: list[FeatureMaps] = []
        with half_precision():
            maps = self.stem(standardised(frames.view(len(frames), -1, *frames.shape[-2:])))
            maps = maps.contiguous(memory_format=torch.channels_last)
            for block in self.down:
                maps = block(nn.functional.max_pool2d(maps, 2) if skipped else maps)
                skipped.append(maps)
            for block, finer in zip(self.up, skipped[-2::-1], strict=True):
                maps = block(torch.cat([nn.functional.interpolate(maps, finer.shape[-2:]), finer], dim=1))
        return upsampled(self.output(maps.float()), frames.shape[-2:]).contiguous()

    def over_windows(self, steps: int) -> Self:
        """Returns a copy that takes `steps` frames. At first it gives each of them the masks of their mean."""
        wide = copy.deepcopy(self)
        wide.stem.weight = nn.Parameter(self.stem.weight.repeat(1, steps, 1, 1) / steps)
        wide.output.weight = nn.Parameter(self.output.weight.repeat(steps, 1, 1, 1))
        wide.output.bias = nn.Parameter(self.output.get_parameter("bias").repeat(steps))
        return wide


class PaperPair(SkillPair):
    """The paper's task predictor and skill predictor."""

    def __init__(self, definition: SkillDefinition, start: UNet, *, pretrained: bool) -> None:
        super().__init__(definition, start.landmarks)
        self.task = start.over_windows(definition.window_steps)
        self.skill = timm.create_model(
            "resnet18.a1_in1k", pretrained=pretrained, in_chans=definition.window_steps, num_classes=1
        )
        self.to(memory_format=torch.channels_last)

    def segment(self, windows: Windows) -> Logits:
        """Returns the U-Net's logits for each frame of each window."""
        return self.task(windows).unflatten(1, (-1, len(self.landmarks)))

    def score(self, windows: Windows, features: WindowFeatures, weights: Weights) -> tuple[Scores, Overlaps | None]:
        """Returns the ResNet's score for each window. It has none for single frames."""
        with half_precision():
            logits = self.skill(standardised(windows))
        return logits[:, 0].float().sigmoid(), None


def _two_convolutions(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        *(
            layer
            for channels in (inputs, outputs)
            for layer in (nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
        )
    )
