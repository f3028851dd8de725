"""Keeps what a scanner prints out of the pictures that people are shown."""

import numpy as np

from sonoguide.arrays import Pixels
from sonoguide.imaging.screens import echo_cells


def echoes_alone(pixels: Pixels) -> Pixels:
    """Blacks out everything around the echoes, and so whatever the scanner printed there."""
    echoes, _, side = echo_cells(pixels)
    between = [
        np.maximum.accumulate(echoes, axis) & np.flip(np.maximum.accumulate(np.flip(echoes, axis), axis), axis)
        for axis in (0, 1)
    ]
    shown = (between[0] | between[1]).repeat(side, 0).repeat(side, 1)
    alone = np.zeros_like(pixels)
    rows, columns = np.minimum(shown.shape, pixels.shape)
    alone[:rows, :columns] = pixels[:rows, :columns] * shown[:rows, :columns]
    return alone
