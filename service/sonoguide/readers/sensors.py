"""IMU and gaze side files, as rows of microseconds on the clip's clock followed by the reading."""

import io
import math
from array import array
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from sonoguide import limits
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.readers.tables import Row, read_table
from sonoguide.vocabulary import Floats

_IMU, _GAZE = "The IMU file", "The gaze file"
_X_IMU3_TIME, _NGIMU_TIME = "timestamp (us)", "time (s)"
_SLOWEST_INTERVAL_US = 500_000


def read_imu(file: BinaryIO | None) -> Floats:
    """An x-IMU3 or NGIMU quaternion log. The device has its own clock, so its first sample is the clip's start."""
    if file is None:
        return np.empty((0, 5))
    values = array("d")
    for row in _rows(file, _IMU, (_X_IMU3_TIME, *"wxyz"), (_NGIMU_TIME, *"wxyz")):
        w, x, y, z = map(row.number, "wxyz")
        if _X_IMU3_TIME in row.cells:
            values.extend((_time(row, _X_IMU3_TIME), w, x, y, z))
        else:
            values.extend((_time(row, _NGIMU_TIME) * 1e6, w, -x, -y, -z))  # an NGIMU logs the conjugate
        if not abs(math.hypot(w, x, y, z) - 1) <= limits.QUATERNION_NORM_ERROR:
            raise row.problem("W, X, Y and Z are not a quaternion of unit length")
    samples = _in_order(np.reshape(values, (-1, 5)), _IMU, "the header's unit, with no thousands separators")
    samples[:, 0] -= samples[0, 0]
    return samples


def read_gaze(file: BinaryIO | None) -> Floats:
    """`time,x,y`: seconds since the clip's first frame, and fractions of the frame. An empty cell is a lost sample."""
    if file is None:
        return np.empty((0, 3))
    values = array("d")
    for row in _rows(file, _GAZE, ("time", "x", "y")):
        values.extend((_time(row, "time") * 1e6, row.number("x"), row.number("y")))
    samples = _in_order(np.reshape(values, (-1, 3)), _GAZE, "seconds")
    if np.isnan(samples[:, 1:]).any(axis=1).all():
        raise InvalidInput("bad_table", f"{_GAZE} has no row with both x and y.")
    if (samples[:, 1:] > 3).any(axis=1).sum() > np.isfinite(samples[:, 1]).sum() / 2:
        raise InvalidInput("bad_table", f"{_GAZE}'s x and y must be fractions of the frame, not pixels or percentages.")
    return samples


def _rows(file: BinaryIO, table: str, *headers: tuple[str, ...]) -> Iterator[Row]:
    if file.seek(0, io.SEEK_END) > limits.SIDE_FILE_BYTES:
        raise TooLarge("side_file_too_large", f"{table} may have at most {limits.SIDE_FILE_BYTES >> 20} MiB.")
    file.seek(0)
    return read_table(file, table, *headers)


def _time(row: Row, column: str) -> float:
    if not abs(time := row.number(column)) < 2**53:
        raise row.problem("the time is missing or out of range")
    return time


def _in_order(samples: Floats, table: str, unit: str) -> Floats:
    if len(samples) == 0:
        raise InvalidInput("bad_table", f"{table} has a header but no samples.")
    samples = samples[np.argsort(samples[:, 0], kind="stable")]
    samples[:, 0] = samples[:, 0].round()
    if len(samples) > 1 and not 100 <= np.median(np.diff(samples[:, 0])) <= _SLOWEST_INTERVAL_US:
        raise InvalidInput("bad_table", f"{table}'s rate is not between 2 Hz and 10 kHz. Are its times in {unit}?")
    return samples
