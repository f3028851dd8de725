"""Simulates where a sonographer looks on a still."""

import numpy as np
from numpy.random import Generator

from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_centres
from sonoguide.sensors.gaze_maps import gaze_map

_FIXATIONS = 3
_SAMPLES = 5


def simulated_gaze_map(frame: Pixels, size: Size, rng: Generator) -> Floats:
    """Returns a gaze map that rests on bright places near the middle. It uses no label, so it cannot leak one."""
    x, y = np.broadcast_arrays(*pixel_centres(Size(*frame.shape[::-1])))
    pull = ((frame + 1.0) ** 2 * np.exp(-(x**2 + y**2) / (2 * 0.17**2))).ravel()
    rests = rng.choice(len(pull), _FIXATIONS, p=pull / pull.sum()).repeat(_SAMPLES)
    return gaze_map(np.column_stack([x.ravel()[rests], y.ravel()[rests]]) + rng.normal(0, 0.004, (len(rests), 2)), size)
