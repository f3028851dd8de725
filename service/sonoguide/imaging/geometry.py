"""Describes how a file's stored pixels become the picture that a viewer displays, and how large they are."""

from bisect import bisect_right
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from sonoguide.arrays import Pixels
from sonoguide.imaging import frames

Source = Literal["assumed", "aspect ratio", "ultrasound region", "PixelSpacing", "micronsPerPixel"]

MAX_PIXEL_MM = 10
CHANGING_SCALE = "The file's scale changes from frame to frame."

_MIN_PIXEL_MM = 0.001
_MAX_STRETCH = 4
_ODD_SHAPE = "The file gives its pixels a shape that no scanner's have, so no pixel size holds for both directions."


class Orientation(NamedTuple):
    """The steps that turn the stored picture into the displayed one, in the order in which they are done."""

    transposed: bool = False
    mirrored_x: bool = False
    mirrored_y: bool = False


class Geometry(NamedTuple):
    """The shape, size and orientation of a file's pixels. A displayed pixel is square, and as high as a stored one."""

    pixel_width: float = 1  # as stored; in millimetres if the source is a scale, and otherwise in any unit
    pixel_height: float = 1
    source: Source = "assumed"
    orientation: Orientation = Orientation()
    doubt: str | None = None  # why the file's own scale cannot be trusted
    overridable: bool = True  # whether a pixel size from the user can be right for this image
    is_placeholder: bool = False  # the scale in doubt was made up by a converter, so in truth the file states none
    changes: tuple[tuple[int, float], ...] = ()  # if the file states a scale for each frame: from when, and which

    @property
    def pixel_size_mm(self) -> float | None:
        """Returns the side of a displayed pixel, if the file states one that can be trusted."""
        is_scale = self.source not in ("assumed", "aspect ratio")
        return self.pixel_height if is_scale and self.doubt is None else None

    @property
    def aspect(self) -> float:
        """Returns a stored pixel's width divided by its height."""
        return self.pixel_width / self.pixel_height

    def at(self, time_us: int) -> "Geometry":
        """Returns the geometry of the frame at this time. It differs only if the file's scale changes."""
        if not self.changes:
            return self
        _, mm = self.changes[max(bisect_right(self.changes, time_us, key=lambda change: change[0]) - 1, 0)]
        return Geometry(mm, mm, self.source, self.orientation)

    def checked(self) -> "Geometry":
        """Returns this geometry or, if its pixels have an absurd shape, one that does not stretch the picture."""
        if 1 / _MAX_STRETCH <= self.aspect <= _MAX_STRETCH:
            return self
        return Geometry(orientation=self.orientation, doubt=_ODD_SHAPE, overridable=False)

    def displayed(self, stored: Pixels) -> Pixels:
        """Stretches, turns and mirrors a stored frame as a viewer would."""
        height, width = stored.shape
        shown_width = max(round(width * self.aspect), 1)
        pixels = stored
        if shown_width != width:
            frames.check_size(shown_width, height)
            pixels = np.asarray(Image.fromarray(stored).resize((shown_width, height), Image.Resampling.BICUBIC))
        transposed, mirrored_x, mirrored_y = self.orientation
        return (pixels.T if transposed else pixels)[:: -1 if mirrored_y else 1, :: -1 if mirrored_x else 1]


def mm_from_microns(text: str | None) -> float | None:
    """Returns the pixel size in a Clarius's `micronsPerPixel` field, or None if the text is no possible size."""
    try:
        mm = float((text or "").replace(",", ".")) / 1000
    except ValueError:
        return None
    return mm if _MIN_PIXEL_MM < mm <= MAX_PIXEL_MM else None
