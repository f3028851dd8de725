"""Building blocks that the image networks share."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import timm
import torch
from jaxtyping import Float, Shaped, UInt8
from torch import Tensor, nn

from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_positions

Frames = UInt8[Tensor, "batch rows columns"]
FeatureMaps = Float[Tensor, "batch channels cell_rows cell_columns"]
RowNames = Mapping[str, Sequence[str]]  # for each of a network's last layers, what its rows predict


class Backbone(nn.Module):
    """A timm network for grey frames."""

    def __init__(self, name: str, *, pretrained: bool, frozen_stages: int) -> None:
        super().__init__()
        net: Any = timm.create_model(name, pretrained=pretrained, in_chans=1, features_only=True)
        self.net = net
        self.channels: list[int] = net.feature_info.channels()
        self.freeze(frozen_stages)
        for layer in net.modules():
            if type(layer) is nn.Conv2d and layer.groups > 1 and max(layer.stride) * max(layer.kernel_size) > 3:
                layer.__class__ = _FullPrecisionConv

    def freeze(self, stages: int) -> None:
        """Stops the first `stages` stages from learning, and lets the others learn."""
        self.requires_grad_(True)
        self._frozen = self._layers_up_to(stages)
        for layer in self._frozen:
            layer.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Sets the training mode, but keeps the frozen layers' batch statistics fixed."""
        super().train(mode)
        for layer in self._frozen:
            layer.eval()
        return self

    def forward(self, frames: Frames) -> list[FeatureMaps]:
        """Returns a feature map for each stride from 2 to 32."""
        image = standardised(frames[:, None])
        if not self.training:
            return self.net(image)
        with half_precision():
            return [maps.float() for maps in self.net(image)]

    def _layers_up_to(self, stages: int) -> list[nn.Module]:
        if stages == 0:
            return []
        last = self.net.feature_info.module_name(stages - 1)
        layers = [(name, layer) for name, layer in self.net.named_modules() if list(layer.parameters(False))]
        end = max(i for i, (name, _) in enumerate(layers) if name == last or name.startswith(f"{last}."))
        return [layer for _, layer in layers[: end + 1]]


class _FullPrecisionConv(nn.Conv2d):
    """A convolution that trains in 32 bits. A wide or strided depthwise one is 3 to 10 times as slow in bfloat16."""

    def forward(self, input: Tensor) -> Tensor:  # noqa: A002
        if not self.training:
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def half_precision() -> torch.autocast:
    """Returns a context that computes in bfloat16, if the processor has instructions for that."""
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())


class Decoder(nn.Module):
    """Merges feature maps from the coarsest to the finest."""

    def __init__(self, channels: Sequence[int], widths: Sequence[int], outputs: int) -> None:
        """Builds the layers. `channels` and `widths` run from fine to coarse."""
        super().__init__()
        self.laterals = nn.ModuleList(pointwise(*pair) for pair in zip(channels, widths, strict=True))
        self.mixers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 5, padding=2, groups=width, bias=False), pointwise(width, finer))
            for width, finer in zip(widths, [widths[0], *widths], strict=False)
        )
        self.output = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, maps: Sequence[FeatureMaps]) -> FeatureMaps:
        """Returns the outputs at the size of the finest map."""
        merged = self.mixers[-1](self.laterals[-1](maps[-1]))
        for level in reversed(range(len(maps) - 1)):
            finer = self.laterals[level](maps[level])
            merged = self.mixers[level](finer + upsampled(merged, finer.shape[-2:]))
        return self.output(merged)


def take_over(network: nn.Module, rows: RowNames, weights: Mapping[str, Tensor], earlier_rows: RowNames) -> None:
    """Loads all of an earlier network's `weights`, and places its last layers' rows by name. Any others stay."""
    merged = network.state_dict()
    for name, value in weights.items():
        layer = name.rpartition(".")[0]
        if layer in earlier_rows:
            by_name = dict(zip(rows[layer], merged[name], strict=True))
            by_name |= zip(earlier_rows[layer], value, strict=True)
            merged[name] = torch.stack(list(by_name.values()))
        else:
            merged[name] = value
    network.load_state_dict(merged)


def standardised(frames: Shaped[Tensor, "batch channels rows columns"]) -> FeatureMaps:
    """Scales each channel of each frame to zero mean and about unit variance."""
    image = frames.float() / 255
    image = image - image.mean((2, 3), keepdim=True)
    # The floor keeps the noise of a blank screen from being blown up into structure.
    return image / (image.square().mean((2, 3), keepdim=True).sqrt() + 0.02)


def pointwise(inputs: int, outputs: int) -> nn.Sequential:
    """Returns a 1 × 1 convolution with BatchNorm and ReLU."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def upsampled(maps: FeatureMaps, shape: Sequence[int]) -> FeatureMaps:
    """Returns the maps resized bilinearly to `shape`."""
    return nn.functional.interpolate(maps, size=tuple(shape), mode="bilinear", align_corners=False)


def cell_centres(maps: FeatureMaps) -> Float[Tensor, "cells 2"]:
    """Returns the x and y of each cell of a flattened map, from −0.5 to 0.5."""
    return maps.new_tensor(pixel_positions(Size(maps.shape[-1], maps.shape[-2])).tolist())
