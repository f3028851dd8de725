"""Converts to and from SciPy's rotations. This is apart from `quaternions` so that a step need not import SciPy."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats


def to_quaternion(rotation: Rotation) -> Floats:
    """Returns w, x, y and z, with w ≥ 0."""
    return rotation.as_quat(canonical=True, scalar_first=True)


def from_degrees(tilt_rock_twist: ArrayLike) -> Rotation:
    """Returns the rotation that has this rotation vector."""
    return Rotation.from_rotvec(np.array(tilt_rock_twist, dtype=float), degrees=True)
