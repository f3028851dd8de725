"""Finds the ultrasound image on a scanner's screen."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sonoguide.arrays import Pixels
from sonoguide.imaging import filters
from sonoguide.imaging.crops import ASPECT, Box, Corners, Crop
from sonoguide.imaging.filters import Mask
from sonoguide.imaging.texture import at_least, both_ways

_THUMBNAIL_WIDTH = 480
_CELL = 6
_MIN_ECHOES = 0.04  # of the frame; less is no sign of where the image is
_WHOLE_AMONG_PRINT = 0.8  # a window that covers this much of the frame is the frame
_WHOLE_ON_BLACK = 0.4
_MIN_PRINT_CELLS = 8
_WIDESCREEN = 1.7
_MIN_NOISY_GROUND = 0.04  # of the frame; clean images stay under a third of this


def find_crop(pixels: Pixels, region: Corners | None = None, *, upside_down: bool = False) -> tuple[Crop, bool]:
    """Also says whether the image was found. If not, the crop is the whole frame, or all of `region`."""
    if upside_down:
        mirrored = region and (region[0], 1 - region[3], region[2], 1 - region[1])
        crop, found = find_crop(pixels[::-1], mirrored)
        return crop.turned_over(), found
    around_echoes = _around_echoes(pixels, region)
    return around_echoes or Crop.whole(pixels, region), around_echoes is not None


def _around_echoes(pixels: Pixels, region: Corners | None = None) -> Crop | None:
    """Looks inside `region`, if one is known. None if there are too few echoes to tell."""
    whole = Crop.whole(pixels, region)
    searched = whole.kept
    echoes, printed, side = echo_cells(searched.cut(pixels))
    if echoes.sum() <= _MIN_ECHOES * echoes.size:
        return None
    rows, columns = (np.flatnonzero(echoes.any(axis)) for axis in (1, 0))
    corners = np.array([columns[0] - 1, rows[0] - 1, columns[-1] + 2, rows[-1] + 2]) * side + np.tile(searched[:2], 2)
    kept = Box(*corners.tolist()).within(searched)
    # Echoes fade with depth, so an image that is too flat has lost its bottom.
    width, height = kept.size
    margin = max(round((height * ASPECT - width) / 2), 0)
    depth = max(round(width / ASPECT), height)
    window = Box(kept.left - margin, kept.top, kept.right + margin, kept.top + depth)

    printed[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = False
    is_screen = printed.sum() >= _MIN_PRINT_CELLS or searched.size.width > _WIDESCREEN * searched.size.height
    if window.within(searched).area >= (_WHOLE_AMONG_PRINT if is_screen else _WHOLE_ON_BLACK) * searched.area:
        return whole
    if window.bottom - searched.bottom > depth / 4:  # no screen ends there: this is the foreground of a photograph
        return whole
    return Crop(whole.frame, kept, window)


def echo_cells(pixels: Pixels) -> tuple[Mask, Mask, int]:
    """Which cells hold the image's echoes, which hold print, and a cell's side in pixels.

    Echoes vary gently both ways. Panels are flat, grey scales vary one way only, and print has hard edges.
    """
    stride = max(round(max(pixels.shape) / _THUMBNAIL_WIDTH), 1)
    small = np.ascontiguousarray(pixels[::stride, ::stride])
    rows, columns = (max((length - 2) // _CELL, 0) for length in small.shape)
    if not rows * columns:
        return np.zeros((rows, columns), bool), np.zeros((rows, columns), bool), stride * _CELL

    def shifted(down: int, right: int) -> Pixels:
        return small[down : down + rows * _CELL, right : right + columns * _CELL]

    def more_than(share: float, found: Mask) -> Mask:
        return _sums(found.view(np.uint8), np.uint8) > share * _CELL**2

    here = shifted(0, 0)
    beside = shifted(0, 1)
    lit = here > 2
    varied = more_than(0.4, lit & (shifted(0, 2) != here)) & more_than(0.4, lit & (shifted(2, 0) != here))
    steps = np.maximum(beside, here) - np.minimum(beside, here)
    printed = more_than(0.1, steps > 45)
    varied = _without_noise(varied & ~printed, _sums(here, np.int16), _sums(steps, np.int16))
    patches, areas = filters.regions(_nearby(filters.opened, varied))
    # A shadow may cut the image in pieces. Thumbnails of earlier images are smaller than those.
    return (areas > 0.15 * areas.max())[patches], printed, stride * _CELL


def _without_noise(varied: Mask, brightness: NDArray[Any], grain: NDArray[Any]) -> Mask:
    """A frame grabber's noise varies too, but evens out over a cell. Takes each cell's sums of pixels and of steps."""
    spread = _nearby(filters.dilate, brightness) - _nearby(filters.erode, brightness)
    ground = varied & (spread < 0.5 * _CELL**2 + 0.6 * grain)
    if ground.sum() <= _MIN_NOISY_GROUND * ground.size:
        return varied
    relief = both_ways(np.pad(brightness, ((0, 1), (0, 1)), "edge"), 1)
    return varied & at_least(5, relief > 2.5 * np.median(relief[ground]), (3, 3))


def _sums(values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Over each cell."""
    in_rows = values.reshape(len(values) // _CELL, _CELL, values.shape[1]).sum(1, dtype=dtype)
    return np.asarray(sum(in_rows[:, start::_CELL] for start in range(_CELL)))


def _nearby(apply: Callable[[NDArray[Any], int], NDArray[Any]], cells: NDArray[Any]) -> NDArray[Any]:
    """A filter over each cell and the eight around it, with zeros outside."""
    padded = np.zeros(np.add(cells.shape, 2), cells.dtype)
    padded[1:-1, 1:-1] = cells
    return apply(padded, 3)[1:-1, 1:-1]
