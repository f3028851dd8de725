"""Describes how a file's stored pixels become the picture that a viewer displays, and how large they are."""

from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from sonoguide.arrays import Pixels
from sonoguide.imaging import frames

Source = Literal["assumed", "aspect ratio", "ultrasound region", "PixelSpacing"]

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

    @property
    def pixel_size_mm(self) -> float | None:
        """Returns the side of a displayed pixel, if the file states one that can be trusted."""
        is_scale = self.source in ("ultrasound region", "PixelSpacing")
        return self.pixel_height if is_scale and self.doubt is None else None

    @property
    def aspect(self) -> float:
        """Returns a stored pixel's width divided by its height."""
        return self.pixel_width / self.pixel_height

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
