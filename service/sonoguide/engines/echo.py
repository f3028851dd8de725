"""A checksum for Triton's replies: each graph also returns a sample of its inputs and outputs, called its echo.

When a replica dies, its cancelled calls can make Triton 24.10 put another frame's numbers in one tensor of a
reply that is otherwise right.
"""

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.engines import Tensors

ECHO = "echo"

_SAMPLES = 24  # of each tensor


def stride(width: int) -> int:
    """Returns the distance between the sampled values in a row of this width."""
    return width // _SAMPLES + 1


def echo_of(tensors: Tensors) -> Floats:
    """Returns the echo that a graph should give for these tensors, which are sampled in the order of their names."""
    rows = (tensors[name].reshape(len(tensors[name]), -1) for name in sorted(tensors))
    return np.concatenate([each[:, :: stride(each.shape[1])] for each in rows], axis=1, dtype=np.float32)
