"""Finds the depth ruler on a scanner's screen, and reads the size of a pixel from it."""

from typing import NamedTuple

from sonoguide.arrays import Pixels
from sonoguide.imaging.crops import Corners


class Ruler(NamedTuple):
    """What a ruler says about the size of a pixel."""

    readings_mm: tuple[float, ...]  # one if the distance between the ticks is known, and otherwise each possible size


def find_ruler(pixels: Pixels, region: Corners | None = None) -> Ruler | None:
    """Returns the ruler of a whole frame, or of the image in `region`. No kind of ruler is recognised yet."""
    return None
