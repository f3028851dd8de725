"""Finds the ultrasound image on a scanner's screen, and shows the models that alone."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from sonoguide import frames
from sonoguide.frames import Size
from sonoguide.vocabulary import STEPS_PER_SECOND, Floats, Pixels

Corners = tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the frame

ASPECT = 1.42  # of the images that the models learn from

_THUMBNAIL_WIDTH, _CELL = 480, 6
_LEAST_ECHOES = 0.04  # of the frame; less is no sign of where the image is
_WHOLE_AMONG_PRINT, _WHOLE_ON_BLACK = 0.8, 0.4  # a window that covers this much of the frame is the frame
_USUAL_HEAD_SHARE, _USUAL_HEAD_ASPECT = 0.72, 1.3  # of the height
_LEAST_PRINT_CELLS, _WIDESCREEN = 8, 1.7
_SAME_VIEW = 0.75  # overlap; a view that followed every echo would look like motion


class Box(NamedTuple):
    """In pixels."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of(cls, pixels: Pixels, region: Corners | None = None) -> "Box":
        """The whole frame, unless `region` holds a pixel."""
        part = region and cls(*np.multiply(region, pixels.shape[::-1] * 2).round().astype(int).tolist())
        return part if part and part.area else cls(0, 0, pixels.shape[1], pixels.shape[0])

    @property
    def size(self) -> Size:
        return Size(max(self.right - self.left, 0), max(self.bottom - self.top, 0))

    @property
    def area(self) -> int:
        return self.size.width * self.size.height

    def within(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def overlap(self, other: "Box") -> float:
        shared = self.within(other).area
        return shared / (self.area + other.area - shared)

    def cut(self, pixels: Pixels) -> Pixels:
        return pixels[self.top : self.bottom, self.left : self.right]


class View(NamedTuple):
    """The models see `window`, which is black outside `kept`. A position in it runs from −0.5 to 0.5."""

    frame: Size
    kept: Box
    window: Box

    @classmethod
    def whole(cls, pixels: Pixels, region: Corners | None = None) -> "View":
        return cls(Box.of(pixels).size, Box.of(pixels, region), Box.of(pixels, region))

    def prepare(self, pixels: Pixels, size: Size) -> Pixels:
        kept, window = self.kept, self.window
        if kept == window:
            return frames.prepare(kept.cut(pixels), size)
        shown, down, right = np.zeros(window.size[::-1], np.uint8), kept.top - window.top, kept.left - window.left
        shown[down : down + kept.size.height, right : right + kept.size.width] = kept.cut(pixels)
        return frames.prepare(shown, size)

    def around_head(self, outline: ArrayLike) -> "View":
        """Puts a head in the middle at its usual size. In the first trimester it is otherwise a few cells wide."""
        first, last = np.min(outline, axis=0), np.max(outline, axis=0)
        (width, height), middle = last - first, (first + last) / 2
        half = max(height, width / _USUAL_HEAD_ASPECT, 8) / _USUAL_HEAD_SHARE / 2 * np.array([ASPECT, 1])
        window = Box(*np.round([*(middle - half), *(middle + half)]).astype(int).tolist())
        return View(self.frame, self.kept.within(window), window)

    @property
    def is_whole(self) -> bool:
        return self.window == (0, 0, *self.frame)

    @property
    def scale(self) -> Floats:
        """The window's width and height as fractions of the frame's."""
        return np.divide(self.window.size, self.frame)

    def to_pixels(self, positions: ArrayLike) -> Floats:
        return np.add(positions, 0.5) * self.window.size + self.window[:2]

    def from_pixels(self, pixels: ArrayLike) -> Floats:
        return np.subtract(pixels, self.window[:2]) / self.window.size - 0.5

    def to_fractions(self, positions: ArrayLike) -> Floats:
        return self.to_pixels(positions) / self.frame

    def from_fractions(self, fractions: ArrayLike) -> Floats:
        return self.from_pixels(np.multiply(fractions, self.frame))


def follow_view(
    pixels: Pixels, view: View | None = None, steps_until_check: int = 0, region: Corners | None = None
) -> tuple[View, int]:
    """Looks for the image once a second, and at every step while it finds none. Give it back what it last returned."""
    if view is not None and view.frame != pixels.shape[::-1]:
        view = None
    if view is not None and steps_until_check:
        return view, steps_until_check - 1
    found = _find_view(pixels, region)
    if view is None or (found is not None and found.window.overlap(view.window) < _SAME_VIEW):
        view = found or View.whole(pixels, region)
    return view, 0 if found is None else STEPS_PER_SECOND - 1


def _find_view(pixels: Pixels, region: Corners | None = None) -> View | None:
    """Looks inside `region`, if one is known. None if there are too few echoes to tell."""
    whole = View.whole(pixels, region)
    searched = whole.window
    echoes, printed, side = _cells(searched.cut(pixels))
    if echoes.sum() <= _LEAST_ECHOES * echoes.size:
        return None
    rows, columns = (np.flatnonzero(echoes.any(axis)) for axis in (1, 0))
    corners = np.array([columns[0] - 1, rows[0] - 1, columns[-1] + 2, rows[-1] + 2]) * side + np.tile(searched[:2], 2)
    kept = Box(*corners.tolist()).within(searched)
    # Echoes fade with depth, so an image that is too flat has lost its bottom.
    width, height = kept.size
    margin, depth = max(round((height * ASPECT - width) / 2), 0), max(round(width / ASPECT), height)
    window = Box(kept.left - margin, kept.top, kept.right + margin, kept.top + depth)

    printed[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = False
    is_screen = printed.sum() >= _LEAST_PRINT_CELLS or searched.size.width > _WIDESCREEN * searched.size.height
    if window.within(searched).area >= (_WHOLE_AMONG_PRINT if is_screen else _WHOLE_ON_BLACK) * searched.area:
        return whole
    if window.bottom - searched.bottom > depth / 4:  # no screen ends there: this is the foreground of a photograph
        return whole
    return View(whole.frame, kept, window)


def echoes_alone(pixels: Pixels) -> Pixels:
    """Blacks out everything around the echoes, and so whatever the scanner printed there."""
    echoes, _, side = _cells(pixels)
    between = [
        np.maximum.accumulate(echoes, axis) & np.flip(np.maximum.accumulate(np.flip(echoes, axis), axis), axis)
        for axis in (0, 1)
    ]
    shown = (between[0] | between[1]).repeat(side, 0).repeat(side, 1)
    alone = np.zeros_like(pixels)
    rows, columns = np.minimum(shown.shape, pixels.shape)
    alone[:rows, :columns] = pixels[:rows, :columns] * shown[:rows, :columns]
    return alone


def _cells(pixels: Pixels) -> tuple[NDArray[np.bool_], NDArray[np.bool_], int]:
    """Which cells hold the image's echoes, which hold print, and a cell's side in pixels.

    Echoes vary gently both ways. Panels are flat, grey scales vary one way only, and print has hard edges.
    """
    stride = max(round(max(pixels.shape) / _THUMBNAIL_WIDTH), 1)
    small = np.ascontiguousarray(pixels[::stride, ::stride])
    rows, columns = (max((length - 2) // _CELL, 0) for length in small.shape)

    def shifted(down: int, right: int) -> Pixels:
        return small[down : down + rows * _CELL, right : right + columns * _CELL]

    def more_than(share: float, found: NDArray[np.bool_]) -> NDArray[np.bool_]:
        in_rows = found.view(np.uint8).reshape(rows, _CELL, columns * _CELL).sum(1, dtype=np.uint8)
        return np.asarray(sum(in_rows[:, start::_CELL] for start in range(_CELL)) > share * _CELL**2)

    here, beside = shifted(0, 0), shifted(0, 1)
    lit = here > 2
    varied = more_than(0.4, lit & (shifted(0, 2) != here)) & more_than(0.4, lit & (shifted(2, 0) != here))
    printed = more_than(0.1, np.maximum(beside, here) - np.minimum(beside, here) > 45)
    patches, count = ndimage.label(ndimage.binary_opening(varied & ~printed, np.ones((3, 3))))
    areas = np.bincount(patches.ravel(), minlength=count + 1)
    areas[0] = 0
    # A shadow may cut the image in pieces. Thumbnails of earlier images are smaller than those.
    return (areas > 0.15 * areas.max())[patches], printed, stride * _CELL
