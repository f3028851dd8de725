"""IMU and gaze side files, as rows of microseconds on the clip's clock followed by the reading."""

import io
import re
from array import array
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from sonoguide import limits
from sonoguide.arrays import Floats
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.readers import plus
from sonoguide.readers.devices import EYE_TRACKERS, IMUS, Dialect
from sonoguide.readers.tables import read_table

_IMU = "The IMU file"
_GAZE = "The gaze file"
_IMU_HEADERS = (
    "of an x-IMU3 or NGIMU, or 'time_s,qw,qx,qy,qz' (or time_ms, time_us). "
    "The time's unit and the quaternion's order are never guessed: name them so"
)
_GAZE_HEADERS = "of a Tobii, PyGaze or Pupil export, or 'time_s,x,y' (or time_ms, time_us)"
_SLOWEST_INTERVAL_US = 500_000
_PREAMBLE_BYTES = 4096


def read_imu(file: BinaryIO) -> Floats:
    if plus.recognises(_preamble(file, _IMU)):
        return _in_order(plus.read_orientations(file), _IMU, "seconds")
    return _samples(file, _IMU, IMUS, _IMU_HEADERS)[0]


def read_gaze(file: BinaryIO) -> Floats:
    """In fractions of the frame from its top left; NaN where a sample was lost."""
    preamble = _preamble(file, _GAZE)
    samples, dialect = _samples(file, _GAZE, EYE_TRACKERS, _GAZE_HEADERS)
    if dialect.in_pixels:
        if not (screen := re.search(rb"(?i)display\W+resolution\W+([1-9]\d*)\W*x\W*([1-9]\d*)", preamble)):
            raise InvalidInput(
                "bad_table", f"{_GAZE} is in pixels. Add a first line such as 'display resolution: 1920x1080'."
            )
        samples[:, 1:] /= int(screen[1]), int(screen[2])
    if np.isnan(samples[:, 1:]).any(axis=1).all():
        raise InvalidInput("bad_table", f"{_GAZE} has no row with both x and y.")
    if (samples[:, 1:] > 3).any(axis=1).sum() > np.isfinite(samples[:, 1]).sum() / 2:
        raise InvalidInput("bad_table", f"{_GAZE}'s x and y must be fractions of the frame, not pixels or percentages.")
    return samples


def _preamble(file: BinaryIO, table: str) -> bytes:
    if file.seek(0, io.SEEK_END) > limits.SIDE_FILE_BYTES:
        raise TooLarge("side_file_too_large", f"{table} may have at most {limits.SIDE_FILE_BYTES >> 20} MiB.")
    file.seek(0)
    preamble = file.read(_PREAMBLE_BYTES)
    file.seek(0)
    return preamble


def _samples(file: BinaryIO, table: str, dialects: Sequence[Dialect], wanted: str) -> tuple[Floats, Dialect]:
    values = array("d")
    rows = 0
    dialect = dialects[0]
    headers = {(d.time, *d.columns): d for d in dialects}
    for row in read_table(file, table, *headers, wanted=wanted, events_in="event"):
        dialect = headers[tuple(row.header)]
        if dialect.microseconds is None:
            raise InvalidInput("bad_table", f"{table}'s time has no unit. Add [ms] or [us] to its column's name.")
        if (reading := dialect.read(row, dialect.columns)) is not None:
            if not abs(time := row.number(dialect.time) * dialect.microseconds) < 2**53:
                raise row.problem("the time is missing or out of range")
            values.extend((time, *reading))
            rows += 1
    unit = "seconds" if dialect.microseconds == 1e6 else "the header's unit, with no thousands separators"
    samples = _in_order(np.reshape(values, (rows, -1 if rows else 0)), table, unit)
    samples[:, 0] = (samples[:, 0] - dialect.own_clock * samples[0, 0]).round()
    return samples, dialect


def _in_order(samples: Floats, table: str, unit: str) -> Floats:
    if len(samples) == 0:
        raise InvalidInput("bad_table", f"{table} has a header but no samples.")
    samples = samples[np.argsort(samples[:, 0], kind="stable")]
    intervals = np.diff(np.unique(samples[:, 0]))
    # Rounding, as a spreadsheet does to long numbers, leaves few different times.
    if len(samples) > 1 and (
        len(intervals) < len(samples) // 4
        or not len(intervals)
        or not 100 <= np.median(intervals) <= _SLOWEST_INTERVAL_US
    ):
        raise InvalidInput("bad_table", f"{table}'s rate is not between 2 Hz and 10 kHz. Are its times in {unit}?")
    return samples
