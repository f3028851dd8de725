"""Estimates how an IMU sits on the probe, from a log of prescribed movements."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats
from sonoguide.errors import InvalidInput
from sonoguide.sensors import quaternions, rotations

MOVEMENTS = (
    "Hold the probe still. Then, returning to the start after each: rock it about 30° so that the beam swings towards "
    "the image's right; twist it about 30° clockwise, as seen from the handle; rock again; twist again."
)

_AXES = np.array([[0, 1, 0], [0, 0, 1]] * 2)
_AWAY_DEG = 8
_MIN_DEG = 15
_MAX_ERROR_DEG = 12


class Mounting(NamedTuple):
    """How the IMU sits on the probe, and how well the movements fitted that."""

    quaternion: Floats  # maps the probe frame to the IMU's
    error_deg: float  # between the movements and their prescribed axes


def estimate_mounting(imu: Floats) -> Mounting:
    """Fits the mounting to a log of `MOVEMENTS`, whose rows are time, w, x, y and z."""
    turns = quaternions.to_degrees(quaternions.turn_between(imu[0, 1:], imu[:, 1:]))
    sizes = np.linalg.norm(turns, axis=1)
    trips = [
        trip for (trip,) in ndimage.find_objects(ndimage.label(sizes > _AWAY_DEG)[0]) if sizes[trip].max() > _MIN_DEG
    ]
    if len(trips) != len(_AXES):
        raise InvalidInput("bad_movements", f"The log shows {len(trips)} movements, not {len(_AXES)}. {MOVEMENTS}")
    axes = np.array([turns[trip].sum(axis=0) for trip in trips])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    mounting, _ = Rotation.align_vectors(axes, _AXES)
    error_deg = float(np.degrees(np.arccos((mounting.apply(_AXES) * axes).sum(axis=1).clip(-1, 1))).max())
    if error_deg > _MAX_ERROR_DEG:
        raise InvalidInput("bad_movements", f"A movement is {error_deg:.0f}° off its axis. {MOVEMENTS}")
    return Mounting(rotations.to_quaternion(mounting), error_deg)
