"""Crops: the part of a frame that the models see, and conversions between its positions and the frame's."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sonoguide.arrays import Floats, Pixels, Points
from sonoguide.imaging import frames
from sonoguide.imaging.frames import Size

Corners = tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the frame

ASPECT = 1.42  # of the images that the models learn from

_MIN_ASPECT = 1.25
_CLOSE_UP_SHARE = 0.72  # of the height
_CLOSE_UP_ASPECT = 1.3


class Box(NamedTuple):
    """A rectangle, in pixels."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of(cls, pixels: Pixels, region: Corners | None = None) -> "Box":
        """Returns the box of a region, or of the whole frame if there is no region or it is smaller than a pixel."""
        part = region and cls(*np.multiply(region, pixels.shape[::-1] * 2).round().astype(int).tolist())
        return part if part and part.area else cls(0, 0, pixels.shape[1], pixels.shape[0])

    @classmethod
    def around(cls, centre: ArrayLike, half_size: ArrayLike) -> "Box":
        """Returns the box that reaches `half_size` across and down from a centre, in whole pixels."""
        return cls(*np.round([*np.subtract(centre, half_size), *np.add(centre, half_size)]).astype(int).tolist())

    @property
    def size(self) -> Size:
        return Size(max(self.right - self.left, 0), max(self.bottom - self.top, 0))

    @property
    def area(self) -> int:
        return self.size.width * self.size.height

    def within(self, other: "Box") -> "Box":
        """Returns the intersection of two boxes."""
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def overlap(self, other: "Box") -> float:
        """Returns the intersection's area over the union's."""
        shared = self.within(other).area
        return shared / (self.area + other.area - shared)

    def cut(self, pixels: Pixels) -> Pixels:
        """Returns the pixels inside the box."""
        return pixels[self.top : self.bottom, self.left : self.right]


class Crop(NamedTuple):
    """The part of a frame that the models see: `window`, black outside `kept`. Positions run from −0.5 to 0.5."""

    frame: Size
    kept: Box
    window: Box
    upside_down: bool = False  # the window is turned the right way up for them

    @classmethod
    def whole(cls, pixels: Pixels, region: Corners | None = None) -> "Crop":
        """Returns a crop of the whole frame or region. A tall one is padded with black, so that it is not stretched."""
        kept = Box.of(pixels, region)
        width, height = kept.size
        margin = round((height * _MIN_ASPECT - width) / 2) if height / 2 <= width <= height else 0
        return cls(Box.of(pixels).size, kept, kept._replace(left=kept.left - margin, right=kept.right + margin))

    def prepare(self, pixels: Pixels, size: Size) -> Pixels:
        """Returns the image that a model with an input of this size sees."""
        upright = slice(None, None, -1 if self.upside_down else 1)
        kept = self.kept
        window = self.window
        if kept == window:
            return frames.prepare(kept.cut(pixels)[upright], size)
        shown = np.zeros(window.size[::-1], np.uint8)
        if kept.area:
            down = kept.top - window.top
            right = kept.left - window.left
            shown[down : down + kept.size.height, right : right + kept.size.width] = kept.cut(pixels)
        return frames.prepare(shown[upright], size)

    def close_up(self, outline: ArrayLike) -> "Crop":
        """Returns a crop that puts an outline in the middle, at the size that the models know best."""
        first = np.min(outline, axis=0)
        last = np.max(outline, axis=0)
        width, height = last - first
        middle = (first + last) / 2
        half = max(height, width / _CLOSE_UP_ASPECT, 8) / _CLOSE_UP_SHARE / 2 * np.array([ASPECT, 1])
        return self.with_window(Box.around(middle, half))

    def zoomed(self, centre: ArrayLike, width: float) -> "Crop":
        """Returns a crop of the usual shape around a position in this one. `width` is a share of this one's width."""
        half_width = max(width * self.window.size.width, 16) / 2
        return self.with_window(Box.around(self.to_pixels(centre), (half_width, half_width / ASPECT)))

    def with_window(self, window: Box) -> "Crop":
        """Returns a crop that shows another window onto the same kept part of the frame."""
        return self._replace(kept=self.kept.within(window), window=window)

    @property
    def is_whole(self) -> bool:
        """Whether positions in the crop are the same as those in the frame."""
        return self.window == (0, 0, *self.frame) and not self.upside_down

    @property
    def scale(self) -> Floats:
        """The window's width and height as fractions of the frame's. The height is negative if it is upside down."""
        return np.divide(self.window.size, self.frame) * self._signs

    def turned_over(self) -> "Crop":
        """Returns the same part of a frame that has been mirrored top to bottom."""
        height = self.frame.height
        kept, window = (box._replace(top=height - box.bottom, bottom=height - box.top) for box in self[1:3])
        return Crop(self.frame, kept, window, not self.upside_down)

    @property
    def _signs(self) -> tuple[int, int]:
        return 1, -1 if self.upside_down else 1

    def to_pixels(self, positions: ArrayLike) -> Points:
        """Converts positions in the crop to the frame's pixels."""
        return (np.multiply(positions, self._signs) + 0.5) * self.window.size + self.window[:2]

    def from_pixels(self, pixels: ArrayLike) -> Points:
        """Converts the frame's pixels to positions in the crop."""
        return (np.subtract(pixels, self.window[:2]) / self.window.size - 0.5) * self._signs

    def to_fractions(self, positions: ArrayLike) -> Points:
        """Converts positions in the crop to fractions of the frame."""
        return self.to_pixels(positions) / self.frame

    def from_fractions(self, fractions: ArrayLike) -> Points:
        """Converts fractions of the frame to positions in the crop."""
        return self.from_pixels(np.multiply(fractions, self.frame))


class CroppedFrame(NamedTuple):
    """A decoded frame, and the part of it that the models see."""

    pixels: Pixels
    crop: Crop

    def at(self, size: Size) -> Pixels:
        """Returns the crop resized for a model."""
        return self.crop.prepare(self.pixels, size)
