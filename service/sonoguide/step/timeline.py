"""Resamples frames and sensors, each at its own rate, onto steps of 6 Hz on the sender's clock."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import starmap
from operator import itemgetter
from struct import Struct
from typing import NamedTuple

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.records import StateRecord
from sonoguide.sensors.readings import GAZE_COLUMNS, IMU_COLUMNS, Sample, SensorReadings
from sonoguide.step.timestamps import SensorTimestamps, Timestamps
from sonoguide.timing import STEP_US

_IMU = Struct(f"<{IMU_COLUMNS}d")
_GAZE = Struct(f"<{GAZE_COLUMNS}d")
_TIME = itemgetter(0)
_JUMP_US = 2 * STEP_US
BREAK_US = 2_000_000
_FRESH_US = 50_000
_STALE_US = 250_000
_MAX_KEPT = 1024
_NEWEST_KEPT = 64
_FURTHEST_AHEAD_US = 240_000_000
# Each is twice the last, so thinning again keeps the same samples. The widest leaves every step one that is not stale.
_SPACINGS_US = 2.0 ** np.arange(7, 19)


class Clock(StateRecord, frozen=True):
    """The time of a scan's latest frame, and when its next step is due."""

    frame_us: int  # the latest frame, stepped or not
    due_us: float  # the next step
    usual_interval_us: float = 0


class Timeline(StateRecord, frozen=True):
    """A scan's clock, and the sensor samples that are waiting for a step."""

    clock: Clock | None = None
    before_jump: Clock | None = None  # to go back to if the latest frame's time turns out to be wrong
    imu: bytes = b""  # samples that a later step may need, as float64 rows
    gaze: bytes = b""
    timestamps: Timestamps = Timestamps()


class ClockUpdate(NamedTuple):
    """What one packet did to the scan's timeline."""

    timeline: Timeline
    readings: SensorReadings | None = None  # unless its frame is a step
    jumped: bool = False  # the frame's time may be wrong; the next frame will show
    after_break: bool = False  # it jumped so far that the scan must start again
    jump_undone: bool = False  # the previous frame's time was wrong, so that frame should be forgotten


def advance(
    timeline: Timeline,
    frame_us: int | None,
    imu: Sequence[Sample],
    gaze: Sequence[Sample],
    *,
    dropped: bool = False,
    live: bool = False,
) -> ClockUpdate:
    """Adds one packet to the timeline. A `dropped` frame is not a step, but shows that the scan went on.

    Only a `live` sender's timestamps are checked here, since a file's reader has checked its own.
    """
    seen = [sample for sample in gaze if on_image(sample[1], sample[2])]
    imu_samples = sorted([*_IMU.iter_unpack(timeline.imu), *imu], key=_TIME)
    all_gaze = sorted([*_GAZE.iter_unpack(timeline.gaze), *seen], key=_TIME)
    clock = timeline.clock
    before_jump = timeline.before_jump
    is_step = jumped = after_break = jump_undone = False
    if frame_us is not None and not dropped:
        if jump_undone := _follows(before_jump, frame_us) and not _follows(clock, frame_us):
            clock = before_jump
        after_break = clock is not None and abs(frame_us - clock.frame_us) > BREAK_US
        jumped = after_break or (clock is not None and frame_us - clock.frame_us > _JUMP_US)
        before_jump = clock if jumped else None
        clock, is_step = _tick(None if after_break else clock, frame_us)
    elif frame_us is not None and clock is not None and _follows(clock, frame_us):
        clock = clock.replace(frame_us=frame_us)
        before_jump = None

    readings = None
    if is_step and frame_us is not None:
        gaze_samples = all_gaze[_after(all_gaze, frame_us - STEP_US) : _after(all_gaze, frame_us)]
        readings = SensorReadings(_reading_at(imu_samples, frame_us), _reading_at(all_gaze, frame_us), gaze_samples)
    timestamps = timeline.timestamps
    if live:
        timestamps = timestamps.update(imu, seen, gaze)
        if frame_us is not None and not dropped:
            timestamps = timestamps.replace(frames=timestamps.frames.after(frame_us, after_break=after_break))
        if frame_us is not None and readings is not None:
            timestamps = timestamps.after_step(frame_us, readings.orientation is not None, readings.gaze is not None)
    # Until the next frame shows whether a jump was real, either clock may be the one that goes on.
    now_us = [each.frame_us for each in (clock, before_jump) if each is not None]
    kept = Timeline(
        clock=clock,
        before_jump=before_jump,
        imu=_packed(_IMU, _still_needed(imu_samples, now_us, 0, _ahead_us(timestamps.imu, frame_us))),
        gaze=_packed(_GAZE, _still_needed(all_gaze, now_us, STEP_US, _ahead_us(timestamps.gaze, frame_us))),
        timestamps=timestamps,
    )
    return ClockUpdate(kept, readings, jumped, after_break, jump_undone)


def on_image(x: float, y: float) -> bool:
    """Returns whether a gaze position, in fractions of the image, lies on it."""
    return 0 <= x <= 1 and 0 <= y <= 1


def _follows(clock: Clock | None, time_us: int) -> bool:
    return clock is not None and 0 <= time_us - clock.frame_us <= BREAK_US


def _tick(clock: Clock | None, time_us: int) -> tuple[Clock, bool]:
    """Returns the clock after a frame, and whether that frame is a step."""
    if clock is None:
        return Clock(frame_us=time_us, due_us=time_us + STEP_US), True
    interval = min(time_us - clock.frame_us, STEP_US)
    if interval <= 0:
        return clock, False
    usual = clock.usual_interval_us + (0.2 if clock.usual_interval_us else 1) * (interval - clock.usual_interval_us)
    # A frame may be early by most of the sender's own interval: a 6 Hz sender with jitter then loses no step, and a
    # fast one still steps on the frame nearest to the beat.
    if time_us + max(min(0.75 * interval, STEP_US / 2), 0.85 * usual * (usual > 0.7 * STEP_US)) < clock.due_us:
        return Clock(frame_us=time_us, due_us=clock.due_us, usual_interval_us=usual), False
    beat = clock.due_us if time_us - clock.due_us < STEP_US / 2 else time_us
    return Clock(frame_us=time_us, due_us=beat + STEP_US, usual_interval_us=usual), True


def _after(samples: Sequence[Sample], time_us: float) -> int:
    return bisect_right(samples, time_us, key=_TIME)


def _reading_at(samples: Sequence[Sample], time_us: int) -> Floats | None:
    """Returns a sensor's value at a step, from samples in order of time.

    A fresh sample from before the frame wins over a nearer one after it, so that the result does not depend on how
    the sender cut its samples into packets.
    """
    later = _after(samples, time_us)
    if later and time_us - samples[later - 1][0] <= _FRESH_US:
        return np.array(samples[later - 1][1:])
    nearest = min(samples[max(later - 1, 0) : later + 1], key=lambda sample: abs(sample[0] - time_us), default=None)
    return np.array(nearest[1:]) if nearest is not None and abs(nearest[0] - time_us) <= _STALE_US else None


def _ahead_us(timestamps: SensorTimestamps, frame_us: int | None) -> float:
    """Returns how far ahead a sample may be and still be kept. Samples from another clock must never be read."""
    if timestamps.note is not None:
        return BREAK_US
    return np.inf if frame_us is None else _FURTHEST_AHEAD_US  # with no frame, there is no telling what time it is


def _still_needed(samples: Sequence[Sample], now_us: list[int], back_us: float, ahead_us: float) -> Sequence[Sample]:
    """Returns the samples that a later step may read."""
    if not now_us:
        return samples
    return samples[max(_after(samples, min(now_us) - back_us) - 1, 0) : _after(samples, max(now_us) + ahead_us)]


def _packed(layout: Struct, samples: Sequence[Sample]) -> bytes:
    """Packs samples as bytes. If there are too many, it thins them evenly, so that every step still finds one."""
    if len(samples) > _MAX_KEPT:
        times = np.array(list(map(_TIME, samples)), dtype=float)
        for spacing_us in _SPACINGS_US:
            kept = np.flatnonzero(np.diff(np.ceil(times / spacing_us), append=np.inf))
            if len(kept) <= _MAX_KEPT:
                break
        # Past four minutes of samples with no frame, the frames will take up either the first or the newest.
        kept = np.delete(kept, slice(_MAX_KEPT - _NEWEST_KEPT, -_NEWEST_KEPT))
        samples = [samples[index] for index in kept.tolist()]
    return b"".join(starmap(layout.pack, samples))
