"""Reads IMU and gaze logs. Each row is a time in microseconds on the clip's clock, followed by a reading."""

import io
from collections.abc import Sequence
from typing import BinaryIO, Literal

import numpy as np

from sonoguide import limits
from sonoguide.arrays import Floats
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.readers.sensors import devices
from sonoguide.readers.sensors.columns import read_columns
from sonoguide.readers.sensors.devices import Dialect
from sonoguide.readers.sensors.dropouts import check_gaps
from sonoguide.readers.sensors.gaze import GAZE, gaze_samples
from sonoguide.readers.sensors.samples import Samples
from sonoguide.readers.tables import Table, open_table

Convention = Literal["sensor_to_world", "world_to_sensor"]

_IMU = "The IMU file"
_IMU_HEADERS = (
    "of an x-IMU3 or NGIMU, or 'time_s,qw,qx,qy,qz' (or time_ms, time_us). "
    "The time's unit and the quaternion's order are never guessed: name them so"
)
_GAZE_HEADERS = (
    "of a Tobii SDK or PyGaze log, a Pro Lab export with 'Gaze point X [MCS norm]', a Pupil surface export, "
    "or 'time_s,x,y' (or time_ms, time_us)"
)
_PREAMBLE_BYTES = 4096


def read_imu(file: BinaryIO, convention: Convention | None = None, notes: list[str] | None = None) -> Floats:
    """Returns rows of quaternions that map the IMU to the world. `notes` gets what was assumed, fixed or skipped."""
    from sonoguide.readers.plus import reader  # a clip with no IMU file need not wait for its library

    notes = [] if notes is None else notes
    if reader.recognises(_preamble(file, _IMU)):
        if convention == "world_to_sensor":
            notes.append(f"{_IMU} is a PLUS sequence, whose transforms' names give their direction. It was kept.")
        return reader.read_orientations(file, notes)
    with open_table(file, _IMU, *(d.header for d in devices.IMUS), wanted=_IMU_HEADERS, events_in="event") as table:
        dialect = _dialect(table, devices.IMUS)
        convention = convention or _convention(table, dialect, notes)
        samples = Samples(*read_columns(table, dialect.header, {}), _IMU, notes)
    samples.times[:] *= dialect.microseconds or 1
    _check_quaternions(samples)
    samples.put_in_order(dialect.starts_at)
    samples.leave_out_lost()
    check_gaps(samples.rows, samples.source)
    if convention == "world_to_sensor":
        samples.readings[:, 1:] *= -1
    return samples.rows


def read_gaze(file: BinaryIO, notes: list[str] | None = None) -> Floats:
    """Returns rows of x and y in fractions of the frame, or NaN for a lost sample. `notes` is as for `read_imu`."""
    notes = [] if notes is None else notes
    preamble = _preamble(file, GAZE)
    headers = (d.header for d in devices.EYE_TRACKERS)
    with open_table(file, GAZE, *headers, wanted=_GAZE_HEADERS, events_in="event") as table:
        dialect = _dialect(table, devices.EYE_TRACKERS)
        if dialect is devices.PUPIL_HEAD_CAMERA:
            raise InvalidInput(
                "bad_table",
                f"{GAZE}'s norm_pos is in the image of Pupil's head-worn camera, not on the screen. Define the screen "
                "as a surface in Pupil Player, and give its export gaze_positions_on_surface.",
            )
        columns = read_columns(table, dialect.header, dialect.words)
    names = [*dialect.header, *(column for column in dialect.words if column in table.columns)]
    return gaze_samples(columns, names, dialect, preamble, notes)


def _preamble(file: BinaryIO, table: str) -> bytes:
    if file.seek(0, io.SEEK_END) > limits.SIDE_FILE_BYTES:
        raise TooLarge("side_file_too_large", f"{table} may have at most {limits.SIDE_FILE_BYTES >> 20} MiB.")
    file.seek(0)
    preamble = file.read(_PREAMBLE_BYTES)
    file.seek(0)
    return preamble


def _dialect(table: Table, dialects: Sequence[Dialect]) -> Dialect:
    return next(dialect for dialect in dialects if dialect.header == table.header)


def _convention(table: Table, dialect: Dialect, notes: list[str]) -> Convention:
    if dialect is not devices.LIKE_NGIMU:
        return "sensor_to_world"
    if list(filter(None, table.titles)) != devices.NGIMU_TITLES:
        raise InvalidInput(
            "bad_table",
            f"{_IMU}'s header resembles an NGIMU's, whose quaternions map the world to the sensor. Most other "
            "devices and phones map the sensor to the world. Say which with `imu_convention`.",
        )
    notes.append(
        f"{_IMU} has an NGIMU's header, so its quaternions are taken to map the world to the sensor. "
        "If another device wrote it, say which way they go with `imu_convention`."
    )
    return "world_to_sensor"


def _check_quaternions(samples: Samples) -> None:
    """Refuses quaternions of the wrong length. Zeros and NaN mean that the logger had no orientation."""
    lengths = np.sqrt(np.einsum("ij,ij->i", samples.readings, samples.readings))
    samples.readings[np.flatnonzero(~(lengths > 0))] = np.nan
    wrong = (lengths > 0) & (abs(lengths - 1) > limits.QUATERNION_NORM_ERROR)
    samples.source.refuse(np.flatnonzero(wrong), "W, X, Y and Z are not a quaternion of unit length")
    if not (lengths > 0).any():
        raise InvalidInput("bad_table", f"{_IMU} has no row whose W, X, Y and Z are a quaternion of unit length.")
