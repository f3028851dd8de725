"""The screen model: a small U-Net that scores each cell of 4 × 4 pixels for echoes and for text."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

_WIDTHS = (16, 32, 48, 48)  # at a quarter of the size, and at each further half; AVX-512 works in blocks of 16


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    padding = dilation * ((kernel - 1) // 2)
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class ScreenNet(nn.Module):
    """Takes grey levels from 0 to 255, of a height and width that are multiples of 32, and returns logits."""

    def __init__(self) -> None:
        super().__init__()
        first = _WIDTHS[0]
        self.stem = nn.Sequential(
            _convolution(1, first, 4, 2), _convolution(first, first, 2, 2), _convolution(first, first)
        )
        self.down = nn.ModuleList(
            nn.Sequential(_convolution(fine, coarse, stride=2), _convolution(coarse, coarse))
            for fine, coarse in pairwise(_WIDTHS)
        )
        self.context = _convolution(_WIDTHS[-1], _WIDTHS[-1], dilation=2)
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(_WIDTHS))
        self.up = nn.ModuleList(_convolution(fine, fine) for fine in _WIDTHS[:-1])
        self.head = nn.Conv2d(first, 2, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        # The square root spreads out the dark levels, where faint text and faint echoes differ.
        levels = [self.stem((pixels + 4).sqrt() / 4 - 2)]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = levels.pop()
        features = features + self.context(features)
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            features = up(levels.pop() + functional.interpolate(narrow(features), scale_factor=2.0))
        return self.head(features)
