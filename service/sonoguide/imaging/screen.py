"""Finds the echoes and the text on a scanner's screen."""

from typing import NamedTuple

from sonoguide.arrays import Pixels
from sonoguide.imaging.filters import Mask
from sonoguide.imaging.frames import Size
from sonoguide.imaging.screens import echo_cells, find_crop

__all__ = ["ScreenMap", "find_crop", "read_screen"]

CELL = 4
THUMBNAIL = Size(288, 192)


class ScreenMap(NamedTuple):
    """What is where in a frame. Each mask is a coarse grid that is stretched over the whole frame."""

    echoes: Mask
    text: Mask


def read_screen(pixels: Pixels) -> ScreenMap:
    """Returns the layout of a frame."""
    return ScreenMap(*echo_cells(pixels)[:2])
