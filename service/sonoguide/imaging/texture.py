"""What a picture looks like in each cell of 4 × 4 pixels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging import filters
from sonoguide.imaging.filters import Mask

CELL = 4


class Texture(NamedTuple):
    """In grey levels. Those marked "nearby" take in the eight cells around."""

    brightness: Floats  # nearby, above the picture's black
    darkest: Floats  # nearby
    lightest: Floats  # nearby
    edge: Floats  # the sharpest bend in brightness from left to right, down the whole cell
    speckled: Mask  # varies both ways, and by more than noise would

    @classmethod
    def of(cls, pixels: Pixels) -> "Texture":
        height, width = pixels.shape
        padded = np.pad(pixels, ((0, -height % CELL + 1), (1, -width % CELL + 1)), "edge").astype(np.int16)
        inner = padded[:-1, 1:-1]
        means = _pooled(np.add, inner) / np.float32(CELL**2)
        brightness = filters.mean(means, 3)
        columns = _down(np.add, padded[:-1])
        bends = abs(2 * columns[:, 1:-1] - columns[:, 2:] - columns[:, :-2])
        # White noise is four times weaker from cell to cell than from pixel to pixel. Echoes are stronger.
        noise = filters.mean(_pooled(np.add, both_ways(padded[:, 1:], 1)) / np.float32(CELL**2), 5)
        varied = both_ways(np.pad(means, 1, "edge"), 2) > np.maximum(0.7 * noise, 2.5)
        return cls(
            brightness - np.percentile(brightness, 2),
            filters.erode(_pooled(np.minimum, inner), 3),
            filters.dilate(_pooled(np.maximum, inner), 3),
            _down(np.maximum, bends.T).T / np.float32(CELL),
            at_least(3, varied, (3, 3)),
        )

    @property
    def contrast(self) -> Floats:
        return self.lightest - self.darkest


def both_ways(values: NDArray[Any], reach: int) -> NDArray[Any]:
    """Variation that is 0 on a panel, a gradient, a grey scale, and any edge that is level or upright."""
    down = values[reach:] - values[:-reach]
    return np.asarray(abs(down[:, reach:] - down[:, :-reach]))


def at_least(count: int, found: Mask, shape: tuple[int, int]) -> Mask:
    """Where so many are found in a window of this shape."""
    return np.asarray(filters.mean(found, shape) * shape[0] * shape[1] > count - 0.5)


def _pooled(combine: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
    return _down(combine, _down(combine, values).T).T


def _down(combine: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(combine(combine(values[0::CELL], values[1::CELL]), combine(values[2::CELL], values[3::CELL])))
