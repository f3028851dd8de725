"""Turns an eye tracker's columns into fractions of the frame, on the clip's clock."""

import re
from collections.abc import Sequence

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.errors import InvalidInput
from sonoguide.readers.sensors import clocks
from sonoguide.readers.sensors.columns import Columns
from sonoguide.readers.sensors.devices import Dialect
from sonoguide.readers.sensors.samples import Samples

GAZE = "The gaze file"

_MARGIN = 0.02  # a tracker's error, at the frame's edge
_MAX_OFF_FRAME = 0.2
_FAR_OFF_FRAME = 3
# Pro Lab's trackers run at 30 to 1200 Hz, so a step is under 34 in milliseconds and over 800 in microseconds.
_PRO_LAB_STEP = 200


def gaze_samples(columns: Columns, names: Sequence[str], dialect: Dialect, preamble: bytes, notes: list[str]) -> Floats:
    """Returns rows of time, x and y. `preamble` is the file's start, which may give the screen's size."""
    cells = dict(zip(names, columns.values.T, strict=True))
    samples = _points(columns, dialect, cells.get("sensor"), notes)
    microseconds = dialect.microseconds or _pro_lab_unit(samples)
    _blank_placeholders(samples)
    if dialect.in_pixels:
        samples.readings[:] /= _screen(preamble)
    _check_range(samples, is_plain=dialect.starts_at == "zero")
    if "event" in cells:
        samples.times[:] -= _pro_lab_start(columns.only(cells["event"] == 1), samples)
    samples.times[:] *= microseconds
    samples.put_in_order(dialect.starts_at)
    if dialect.starts_at == "pupil_start":
        _count_from_pupil_start(samples, cells["world_index"])
    return samples.rows


def _points(columns: Columns, dialect: Dialect, is_gaze: Floats | None, notes: list[str]) -> Samples:
    """Returns the time, x and y of the gaze rows, without events and other sensors' rows."""
    if is_gaze is not None and not is_gaze.any():
        raise InvalidInput("bad_table", f"{GAZE} has no row whose Sensor is 'Eye Tracker'.")
    values, lines = columns if is_gaze is None else columns.only(is_gaze == 1)
    if dialect.points is None:
        return Samples(values[:, :3].copy(), lines, GAZE, notes)
    values, lines = columns.only(~np.isnan(values[:, 1:]).all(axis=1))
    return Samples(np.column_stack([values[:, 0], dialect.points(values[:, 1:])]), lines, GAZE, notes)


def _pro_lab_start(starts: Columns, samples: Samples) -> float:
    """Returns the time of the event at which the clip starts, or 0 for the start of Pro Lab's recording."""
    source = samples.source_of(starts.lines)
    rows = np.arange(len(starts.lines))
    source.refuse(rows[1:], "a second video or screen recording starts. Export only the one that is the clip")
    source.note(rows, "the video or screen recording that starts here is taken to be the clip")
    return starts.values[:, 0].sum()


def _pro_lab_unit(samples: Samples) -> float:
    """Returns the microseconds in a unit of Pro Lab's time. It is 1 or 1000, and only some exports say which."""
    if not (step := clocks.Rate.estimate(samples.times).period_us):
        raise InvalidInput("bad_table", f"{GAZE}'s time has no unit. Add [ms] or [us] to its column's name.")
    unit, microseconds = ("milliseconds", 1e3) if step < _PRO_LAB_STEP else ("microseconds", 1)
    samples.notes.append(f"{GAZE}'s time names no unit. By its rate, it is in {unit}.")
    return microseconds


def _blank_placeholders(samples: Samples) -> None:
    """Marks as lost the samples whose x and y are the same impossible number, such as 0, −1 or 9999."""
    x, y = samples.readings.T
    is_placeholder = (x == y) & ((x <= 0) | (x >= 999))
    samples.source.note(np.flatnonzero(is_placeholder), "x and y are a placeholder, so the sample counts as lost")
    samples.readings[is_placeholder | ~np.isfinite(x) | ~np.isfinite(y)] = np.nan
    if np.isnan(x).all():
        raise InvalidInput("bad_table", f"{GAZE} has no row with both x and y.")


def _screen(preamble: bytes) -> tuple[int, int]:
    if not (screen := re.search(rb"(?i)display\W+resolution\W+([1-9]\d*)\W*x\W*([1-9]\d*)", preamble)):
        raise InvalidInput(
            "bad_table", f"{GAZE} is in pixels. Add a first line such as 'display resolution: 1920x1080'."
        )
    return int(screen[1]), int(screen[2])


def _check_range(samples: Samples, *, is_plain: bool) -> None:
    """Refuses points in another unit. A known tracker's unit is sure, so its points may be off the frame for long."""
    beyond = abs(samples.readings - 0.5).max(axis=1) - 0.5
    seen = np.isfinite(beyond).sum()
    off_frame = np.flatnonzero(beyond > _MARGIN)
    if (beyond > _FAR_OFF_FRAME).sum() > seen / 2 or (is_plain and len(off_frame) > _MAX_OFF_FRAME * seen):
        samples.source.refuse(
            off_frame,
            f"this and {len(off_frame) / seen:.0%} of all samples lie outside 0 to 1. Give x and y as fractions of the "
            "frame from its top left, not as pixels, percentages, degrees or from its centre. If the eye really was "
            "off the frame, leave those cells empty",
        )
    samples.source.note(off_frame, "the eye is off the frame, so the sample counts as lost")


def _count_from_pupil_start(samples: Samples, frames: Floats) -> None:
    """Counts time from the recording's start, by the head camera's frame numbers. The rows may start later."""
    first = np.nanmin(frames, initial=np.inf)
    span = np.nanmax(frames, initial=-np.inf) - first
    if first > 0 and span > 0:
        late_us = round(first * samples.times[-1] / span)
        samples.times[:] += late_us
        samples.notes.append(
            f"{GAZE}'s samples begin {late_us / 1e6:.2f} s into Pupil's recording, whose start is taken as the clip's."
        )
