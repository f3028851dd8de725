"""Rotations in the probe frame: x to the image's right, z down the beam, y = z × x.

Tilt turns about x, rock about y and twist about z. Arrays hold quaternions as w, x, y, z.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats

NO_TURN = np.array([1.0, 0.0, 0.0, 0.0])
_CONJUGATE = np.array([1.0, -1.0, -1.0, -1.0])


def to_quaternion(rotation: Rotation) -> Floats:
    """Of q and −q, the one with w ≥ 0."""
    return rotation.as_quat(canonical=True, scalar_first=True)


def from_degrees(tilt_rock_twist: ArrayLike) -> Rotation:
    return Rotation.from_rotvec(np.array(tilt_rock_twist, dtype=float), degrees=True)


def to_degrees(wxyz: ArrayLike) -> Floats:
    """The rotation vector: tilt, rock and twist."""
    w, x, y, z = np.array(wxyz, dtype=float).T
    sine = np.maximum((x * x + y * y + z * z) ** 0.5, 1e-300)
    scale = np.copysign(np.arctan2(sine, abs(w)) / sine * (360 / np.pi), w)
    return np.array([x * scale, y * scale, z * scale]).T


def product(first: ArrayLike, second: ArrayLike) -> Floats:
    """Of unit length, with w ≥ 0. Written out, since SciPy is slow on the single quaternions of a live step."""
    a, b, c, d = np.array(first, dtype=float).T
    w, x, y, z = np.array(second, dtype=float).T
    w, x, y, z = (
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    )
    return (np.array([w, x, y, z]) / np.copysign((w * w + x * x + y * y + z * z) ** 0.5, w)).T


def turn_between(before: ArrayLike, after: ArrayLike) -> Floats:
    """conj(before) · after: the turn as the probe feels it, whatever the IMU's world frame."""
    return product(np.multiply(before, _CONJUGATE), after)


def at_most(turn_deg: Floats, degrees: float) -> Floats:
    """The same turn, shortened if it is longer than `degrees`."""
    return turn_deg * degrees / max(degrees, float(np.linalg.norm(turn_deg)))
