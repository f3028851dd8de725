"""Brings frames and sensors, each at its own rate, onto steps of 6 Hz on the sender's clock.

Sensor samples are rows that start with their time in microseconds: then w, x, y, z for the IMU, and x, y for gaze.
"""

from typing import NamedTuple

import numpy as np

from sonoguide.core.state import Clock, Sampler
from sonoguide.vocabulary import STEP_US, Floats

IMU_COLUMNS, GAZE_COLUMNS = 5, 3

_BREAK_US = 2_000_000
_FRESH_US, _STALE_US = 50_000, 250_000
_MOST_KEPT = 1024


class Moment(NamedTuple):
    """The sensors at a step."""

    orientation: Floats | None
    gaze: Floats | None
    after_break: bool  # the clock jumped, so nothing before this step leads up to it


def advance(sampler: Sampler, frame_us: int | None, imu: Floats, gaze: Floats) -> tuple[Sampler, Moment | None]:
    """Takes in one packet. The moment is None unless its frame is a step."""
    imu, gaze = _merged(sampler.imu, imu), _merged(sampler.gaze, _on_image(gaze))
    clock, moment = sampler.clock, None
    if frame_us is not None:
        clock, steps, after_break = _tick(clock, frame_us)
        if steps:
            moment = Moment(_reading_at(imu, frame_us), _reading_at(gaze, frame_us), after_break)
    return Sampler(clock=clock, imu=_still_needed(imu, clock), gaze=_still_needed(gaze, clock)), moment


class _Tick(NamedTuple):
    clock: Clock
    steps: bool
    after_break: bool = False


def _tick(clock: Clock | None, time_us: int) -> _Tick:
    """Decides whether the frame at `time_us` is a step."""
    if clock is None or abs(time_us - clock.frame_us) > _BREAK_US:
        return _Tick(Clock(frame_us=time_us, due_us=time_us + STEP_US), steps=True, after_break=True)
    interval = time_us - clock.frame_us
    if interval <= 0:
        return _Tick(clock, steps=False)
    # A frame may be early by most of the sender's own interval: a 6 Hz sender with jitter then loses no step, and a
    # fast one still steps on the frame nearest to the beat.
    if time_us + min(0.75 * interval, STEP_US / 2) < clock.due_us:
        return _Tick(clock.but(frame_us=time_us), steps=False)
    beat = clock.due_us if time_us - clock.due_us < STEP_US / 2 else time_us
    return _Tick(Clock(frame_us=time_us, due_us=beat + STEP_US), steps=True)


def _merged(kept: bytes, arrived: Floats) -> Floats:
    samples = np.concatenate([np.frombuffer(kept, dtype="<f8").reshape(-1, arrived.shape[1]), arrived])
    return samples[np.argsort(samples[:, 0], kind="stable")]


def _on_image(gaze: Floats) -> Floats:
    return gaze[((gaze[:, 1:] >= 0) & (gaze[:, 1:] <= 1)).all(axis=1)]


def _reading_at(samples: Floats, time_us: int) -> Floats | None:
    """The sensor's value at a step, from samples in order of time.

    A fresh sample from before the frame wins over a nearer one after it, so that the result does not depend on how
    the sender cut its samples into packets.
    """
    later = int(np.searchsorted(samples[:, 0], time_us, side="right"))
    if later and time_us - samples[later - 1, 0] <= _FRESH_US:
        return samples[later - 1, 1:]
    neighbours = samples[max(later - 1, 0) : later + 1]
    gaps = np.abs(neighbours[:, 0] - time_us)
    return neighbours[gaps.argmin(), 1:] if len(gaps) and gaps.min() <= _STALE_US else None


def _still_needed(samples: Floats, clock: Clock | None) -> bytes:
    """The samples that a later step may read."""
    if clock is not None:
        samples = samples[max(int(np.searchsorted(samples[:, 0], clock.frame_us, side="right")) - 1, 0) :]
    return samples[-_MOST_KEPT:].astype("<f8").tobytes()
