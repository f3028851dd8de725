"""SciPy's rotations, in the conventions of `quaternions`. A step needs none, so it need not wait for their library."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats


def to_quaternion(rotation: Rotation) -> Floats:
    """Of q and −q, the one with w ≥ 0."""
    return rotation.as_quat(canonical=True, scalar_first=True)


def from_degrees(tilt_rock_twist: ArrayLike) -> Rotation:
    return Rotation.from_rotvec(np.array(tilt_rock_twist, dtype=float), degrees=True)
