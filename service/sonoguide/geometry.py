"""Rotations in the probe frame: x to the image's right, z down the beam, y = z × x.

Tilt turns about x, rock about y and twist about z. Arrays hold quaternions as w, x, y, z.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sonoguide.vocabulary import Floats

NO_TURN = np.array([1.0, 0.0, 0.0, 0.0])


def from_quaternion(wxyz: ArrayLike) -> Rotation:
    return Rotation.from_quat(np.array(wxyz, dtype=float), scalar_first=True)


def to_quaternion(rotation: Rotation) -> Floats:
    """Of q and −q, the one with w ≥ 0."""
    return rotation.as_quat(canonical=True, scalar_first=True)


def from_degrees(tilt_rock_twist: ArrayLike) -> Rotation:
    return Rotation.from_rotvec(np.array(tilt_rock_twist, dtype=float), degrees=True)


def to_degrees(wxyz: ArrayLike) -> Floats:
    """The rotation vector: tilt, rock and twist."""
    return from_quaternion(wxyz).as_rotvec(degrees=True)


def turn_between(before: ArrayLike, after: ArrayLike) -> Floats:
    """conj(before) · after: the turn as the probe feels it, whatever the IMU's world frame."""
    return to_quaternion(from_quaternion(before).inv() * from_quaternion(after))


def at_most(turn_deg: Floats, degrees: float) -> Floats:
    """The same turn, shortened if it is longer than `degrees`."""
    return turn_deg * degrees / max(degrees, float(np.linalg.norm(turn_deg)))
