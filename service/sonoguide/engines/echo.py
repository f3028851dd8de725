"""A graph gives back a sample of its inputs, by which a reply is known to be of the request that was sent.

When a replica dies, its cancelled calls can make Triton 24.10 answer another call, under that call's id, with the wrong
frame's numbers.
"""

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.engines import Tensors

ECHO = "echo"

_SAMPLES = 24  # of each input


def stride(width: int) -> int:
    """Between the values that are sampled of one row of an input."""
    return width // _SAMPLES + 1


def echo_of(inputs: Tensors) -> Floats:
    """The inputs are taken in the order of their names."""
    rows = (inputs[name].reshape(len(inputs[name]), -1) for name in sorted(inputs))
    return np.concatenate([each[:, :: stride(each.shape[1])] for each in rows], axis=1, dtype=np.float32)
