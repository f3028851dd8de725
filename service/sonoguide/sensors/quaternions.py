"""Quaternion arithmetic in the probe's frame: x to the image's right, z down the beam, and y = z × x.

Tilt turns about x, rock about y and twist about z. Arrays hold quaternions as w, x, y, z.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sonoguide.arrays import Floats

NO_TURN = np.array([1.0, 0.0, 0.0, 0.0])
_CONJUGATE = np.array([1.0, -1.0, -1.0, -1.0])


def of_degrees(tilt_rock_twist: ArrayLike) -> Floats:
    """Returns the quaternion of one rotation vector of under 180°."""
    x, y, z = np.asarray(tilt_rock_twist, dtype=float).tolist()
    half = math.radians(math.hypot(x, y, z)) / 2
    scale = math.radians(0.5) * (math.sin(half) / half if half else 1)
    return np.array([math.cos(half), x * scale, y * scale, z * scale])


def to_degrees(wxyz: ArrayLike) -> Floats:
    """Returns the rotation vector: tilt, rock and twist."""
    w, x, y, z = _parts(wxyz)
    sine = np.maximum((x * x + y * y + z * z) ** 0.5, 1e-300)
    scale = np.copysign(np.arctan2(sine, abs(w)) / sine * (360 / np.pi), w)
    return np.array([x * scale, y * scale, z * scale]).T


def product(first: ArrayLike, second: ArrayLike) -> Floats:
    """Multiplies quaternions, and normalises the result with w ≥ 0. SciPy is too slow for this on a live step."""
    a, b, c, d = _parts(first)
    w, x, y, z = _parts(second)
    w, x, y, z = (
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    )
    return (np.array([w, x, y, z]) / np.copysign((w * w + x * x + y * y + z * z) ** 0.5, w)).T


def turn_between(before: ArrayLike, after: ArrayLike) -> Floats:
    """Returns conj(before) · after, which is the turn in the probe's own frame, whatever the IMU's world frame is."""
    return product(np.multiply(before, _CONJUGATE), after)


def at_most(turn_deg: Floats, degrees: float) -> Floats:
    """Shortens a turn that is longer than `degrees`."""
    return turn_deg * degrees / max(degrees, float(np.linalg.norm(turn_deg)))


def _parts(wxyz: ArrayLike) -> Any:
    """Returns w, x, y and z as columns, or as plain floats for one quaternion, since those are much faster."""
    values = np.asarray(wxyz, dtype=float)
    return values.tolist() if values.ndim == 1 else values.T
