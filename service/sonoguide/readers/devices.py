"""The tables that IMUs and eye trackers write: their columns, their units and how to read a row."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from sonoguide import limits
from sonoguide.readers.tables import Row

Reading = Sequence[float]

_LOST = (math.nan, math.nan)
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0}
_LEAST_PUPIL_CONFIDENCE = 0.6  # as its makers advise


class Dialect(NamedTuple):
    time: str
    microseconds: float | None  # in one unit of its time, if the header says
    columns: tuple[str, ...]
    read: Callable[[Row, tuple[str, ...]], Reading | None]  # None for a row that is no sample
    own_clock: bool = True  # its first sample is taken as the clip's first frame
    in_pixels: bool = False


def _quaternion(row: Row, columns: tuple[str, ...], sign: int = 1) -> Reading:
    w, x, y, z = map(row.number, columns)
    if not abs(math.hypot(w, x, y, z) - 1) <= limits.QUATERNION_NORM_ERROR:
        raise row.problem("W, X, Y and Z are not a quaternion of unit length")
    return w, sign * x, sign * y, sign * z


def _point(row: Row, columns: tuple[str, ...]) -> Reading:
    return [row.number(column) for column in columns]


def _both_eyes(row: Row, columns: tuple[str, ...], is_valid: Callable[[float], bool]) -> Reading | None:
    """The columns are x, y and validity for each eye."""
    values = _point(row, columns)
    if all(map(math.isnan, values)):  # an event
        return None
    eyes = [(x, y) for x, y, validity in (values[:3], values[3:]) if is_valid(validity) and x != -1 and x == x]
    return [sum(axis) / len(eyes) for axis in zip(*eyes, strict=True)] if eyes else _LOST


def _pro_lab(row: Row, columns: tuple[str, ...]) -> Reading | None:
    return _point(row, columns[1:]) if row.cells["sensor"].lower().split() == ["eye", "tracker"] else None


def _pupil(row: Row, columns: tuple[str, ...]) -> Reading:
    confidence, x, up = _point(row, columns)
    return (x, 1 - up) if confidence >= _LEAST_PUPIL_CONFIDENCE else _LOST


IMUS = (
    Dialect("timestamp (us)", 1, tuple("wxyz"), _quaternion),  # x-IMU3
    Dialect("timestamp (us)", 1, tuple(f"{axis} element" for axis in "wxyz"), _quaternion),
    Dialect("time (s)", 1e6, tuple("wxyz"), partial(_quaternion, sign=-1)),  # an NGIMU logs the conjugate
    *(
        Dialect(f"time_{unit}", scale, tuple(prefix + axis for axis in "wxyz"), _quaternion, own_clock=False)
        for unit, scale in _MICROSECONDS.items()
        for prefix in ("q", "")
    ),
)

_TOBII_SDK = tuple(f"{eye}{name}" for eye in "lr" for name in ("gazepos2dx", "gazepos2dy", "validity"))
_PYGAZE = tuple(f"{name}{eye}" for eye in ("left", "right") for name in ("gazepointx", "gazepointy", "validity"))
_PRO_LAB = ("sensor", "gaze point x (mcsnorm)", "gaze point y (mcsnorm)")

EYE_TRACKERS = (
    # The SDK's validity runs from 0, sure, to 4, lost. PyGaze's is 1 for a valid sample.
    Dialect("time", 1, _TOBII_SDK, partial(_both_eyes, is_valid=lambda code: code < 2)),
    Dialect("timestamp", 1e3, _PYGAZE, partial(_both_eyes, is_valid=lambda code: code == 1), in_pixels=True),
    *(Dialect(f"recording timestamp ({unit})", scale, _PRO_LAB, _pro_lab) for unit, scale in _MICROSECONDS.items()),
    Dialect("recording timestamp", None, _PRO_LAB, _pro_lab),
    Dialect("gaze_timestamp", 1e6, ("confidence", "norm_pos_x", "norm_pos_y"), _pupil),
    *(Dialect(f"time_{unit}", scale, ("x", "y"), _point, own_clock=False) for unit, scale in _MICROSECONDS.items()),
    Dialect("time", 1e6, ("x", "y"), _point, own_clock=False),
)
