"""Lists the tables that IMUs and eye trackers write: their columns, their units and what their values mean."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonoguide.arrays import Floats

# What is taken as the clip's first frame: the device's first sample, its recording's start, or the time zero.
Start = Literal["first_sample", "pro_lab_start", "pupil_start", "zero"]

_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0}
_MIN_PUPIL_CONFIDENCE = 0.6  # as its makers advise


class Dialect(NamedTuple):
    """The layout of one device's table."""

    time: str
    microseconds: float | None  # in one unit of its time, if the header says
    columns: tuple[str, ...]
    starts_at: Start = "first_sample"
    points: Callable[[Floats], Floats] | None = None  # gives x and y, or NaN, if the columns are not just those
    words: Mapping[str, Collection[str]] = {}  # to look for, in columns that a file may lack
    in_pixels: bool = False

    @property
    def header(self) -> tuple[str, ...]:
        """Returns the columns that a table must have to be in this dialect."""
        return self.time, *self.columns


def _both_eyes(columns: Floats, is_valid: Callable[[Floats], NDArray[np.bool_]]) -> Floats:
    """Averages the eyes that are valid. The columns are x, y and validity for each eye."""
    eyes = columns.reshape(-1, 2, 3)
    seen = is_valid(eyes[..., 2:]) & (eyes[..., :1] != -1) & np.isfinite(eyes[..., :1])
    with np.errstate(invalid="ignore"):
        return eyes[..., :2].sum(axis=1, where=seen) / seen.sum(axis=1)


def _on_surface(columns: Floats) -> Floats:
    """Converts Pupil's points, which are measured from the surface's bottom left. A point off it is lost."""
    x, up, confidence = columns.T[:3]
    seen = (confidence >= _MIN_PUPIL_CONFIDENCE) & (np.minimum(x, up) > 0) & (np.maximum(x, up) < 1)
    return np.where(seen, [x, 1 - up], np.nan).T


NGIMU_TITLES = ["Time (s)", "W", "X", "Y", "Z"]
LIKE_NGIMU = Dialect("time (s)", 1e6, tuple("wxyz"))

IMUS = (
    Dialect("timestamp (us)", 1, tuple("wxyz")),  # x-IMU3
    Dialect("timestamp (us)", 1, tuple(f"{axis} element" for axis in "wxyz")),
    LIKE_NGIMU,
    *(
        Dialect(f"time_{unit}", scale, tuple(prefix + axis for axis in "wxyz"), "zero")
        for unit, scale in _MICROSECONDS.items()
        for prefix in ("q", "")
    ),
)

_TOBII_SDK = tuple(f"{eye}{name}" for eye in "lr" for name in ("gazepos2dx", "gazepos2dy", "validity"))
_PYGAZE = tuple(f"{name}{eye}" for eye in ("left", "right") for name in ("gazepointx", "gazepointy", "validity"))
_PRO_LAB_TIMES = {"recording timestamp": None} | {f"recording timestamp ({u})": s for u, s in _MICROSECONDS.items()}
_PRO_LAB_WORDS = {"sensor": {"eye tracker"}, "event": {"screenrecordingstart", "videostimulusstart"}}
_PUPIL = ("x_norm", "y_norm", "confidence")

PUPIL_HEAD_CAMERA = Dialect("gaze_timestamp", 1e6, ("norm_pos_x", "norm_pos_y"))

EYE_TRACKERS = (
    # The SDK's validity runs from 0, sure, to 4, lost. PyGaze's is 1 for a valid sample.
    Dialect("time", 1, _TOBII_SDK, points=partial(_both_eyes, is_valid=lambda code: code < 2)),
    Dialect("timestamp", 1e3, _PYGAZE, points=partial(_both_eyes, is_valid=lambda code: code == 1), in_pixels=True),
    *(
        Dialect(time, scale, tuple(f"gaze point {a} ({unit})" for a in "xy"), "pro_lab_start", words=_PRO_LAB_WORDS)
        for time, scale in _PRO_LAB_TIMES.items()
        for unit in ("mcs norm", "mcsnorm")
    ),
    Dialect("gaze_timestamp", 1e6, (*_PUPIL, "world_index"), "pupil_start", _on_surface),
    Dialect("gaze_timestamp", 1e6, _PUPIL, "first_sample", _on_surface),
    PUPIL_HEAD_CAMERA,
    *(Dialect(f"time_{unit}", scale, ("x", "y"), "zero") for unit, scale in _MICROSECONDS.items()),
    Dialect("time", 1e6, ("x", "y"), "zero"),
)
