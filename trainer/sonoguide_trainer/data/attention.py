"""Simulated gaze on a still."""

import numpy as np
from numpy.random import Generator

from sonoguide.frames import Size
from sonoguide.gaze_maps import gaze_map
from sonoguide.vocabulary import Floats, Pixels
from sonoguide_trainer.data.looks import fractions

_FIXATIONS, _SAMPLES = 3, 5


def simulated_gaze_map(frame: Pixels, size: Size, rng: Generator) -> Floats:
    """The eye rests on bright places near the middle. It knows no label, so it cannot leak one."""
    x, y = np.broadcast_arrays(*fractions(Size(*frame.shape[::-1])))
    pull = ((frame + 1.0) ** 2 * np.exp(-(x**2 + y**2) / (2 * 0.17**2))).ravel()
    rests = rng.choice(len(pull), _FIXATIONS, p=pull / pull.sum()).repeat(_SAMPLES)
    return gaze_map(np.column_stack([x.ravel()[rests], y.ravel()[rests]]) + rng.normal(0, 0.004, (len(rests), 2)), size)
