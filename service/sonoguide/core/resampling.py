"""Brings frames and sensors, each at its own rate, onto steps of 6 Hz on the sender's clock.

Sensor samples are rows that start with their time in microseconds: then w, x, y, z for the IMU, and x, y for gaze.
"""

from typing import NamedTuple

import numpy as np

from sonoguide.core.state import Clock, Sampler
from sonoguide.vocabulary import STEP_US, Floats

IMU_COLUMNS, GAZE_COLUMNS = 5, 3

_LEAP_US, BREAK_US = 2 * STEP_US, 2_000_000
_FRESH_US, _STALE_US = 50_000, 250_000
_MOST_KEPT, _FURTHEST_AHEAD_US = 1024, 60_000_000


class Moment(NamedTuple):
    """The sensors at a step."""

    orientation: Floats | None
    gaze: Floats | None
    glances: Floats = np.empty((0, 2))  # every gaze sample of the step's length


class Tick(NamedTuple):
    """What a packet means for the scan's time."""

    sampler: Sampler
    moment: Moment | None = None  # unless its frame is a step
    leapt: bool = False  # the frame's time may be wild; the next frame will show
    after_break: bool = False  # it leapt so far that nothing before leads up to it
    unleapt: bool = False  # the frame before was wild, and should be forgotten


def advance(sampler: Sampler, frame_us: int | None, imu: Floats, gaze: Floats, *, dropped: bool = False) -> Tick:
    """Takes in one packet. A `dropped` frame is no step, but shows that time has passed without a break."""
    imu, gaze = _merged(sampler.imu, imu), _merged(sampler.gaze, gaze[on_image(gaze[:, 1:])])
    clock, before_leap = sampler.clock, sampler.before_leap
    steps = leapt = after_break = unleapt = False
    if frame_us is not None and not dropped:
        if unleapt := _follows(before_leap, frame_us) and not _follows(clock, frame_us):
            clock = before_leap
        after_break = clock is not None and abs(frame_us - clock.frame_us) > BREAK_US
        leapt = after_break or (clock is not None and frame_us - clock.frame_us > _LEAP_US)
        before_leap = clock if leapt else None
        clock, steps = _ticked(None if after_break else clock, frame_us)
    elif frame_us is not None and clock is not None and _follows(clock, frame_us):
        clock, before_leap = clock.but(frame_us=frame_us), None

    moment = None
    if steps and frame_us is not None:
        glances = gaze[(gaze[:, 0] > frame_us - STEP_US) & (gaze[:, 0] <= frame_us), 1:]
        moment = Moment(_reading_at(imu, frame_us), _reading_at(gaze, frame_us), glances)
    kept = Sampler(
        clock=clock, before_leap=before_leap, imu=_still_needed(imu, clock, 0), gaze=_still_needed(gaze, clock, STEP_US)
    )
    return Tick(kept, moment, leapt, after_break, unleapt)


def on_image(fractions: Floats) -> np.ndarray:
    return np.asarray(((fractions >= 0) & (fractions <= 1)).all(axis=-1))


def _follows(clock: Clock | None, time_us: int) -> bool:
    return clock is not None and 0 <= time_us - clock.frame_us <= BREAK_US


def _ticked(clock: Clock | None, time_us: int) -> tuple[Clock, bool]:
    """Decides whether the frame at `time_us` is a step."""
    if clock is None:
        return Clock(frame_us=time_us, due_us=time_us + STEP_US), True
    interval = min(time_us - clock.frame_us, STEP_US)
    if interval <= 0:
        return clock, False
    usual = clock.usual_interval_us + (0.2 if clock.usual_interval_us else 1) * (interval - clock.usual_interval_us)
    clock = clock.but(frame_us=time_us, usual_interval_us=usual)
    # A frame may be early by most of the sender's own interval: a 6 Hz sender with jitter then loses no step, and a
    # fast one still steps on the frame nearest to the beat.
    if time_us + max(min(0.75 * interval, STEP_US / 2), 0.85 * usual * (usual > 0.7 * STEP_US)) < clock.due_us:
        return clock, False
    beat = clock.due_us if time_us - clock.due_us < STEP_US / 2 else time_us
    return clock.but(due_us=beat + STEP_US), True


def _merged(kept: bytes, arrived: Floats) -> Floats:
    samples = np.concatenate([np.frombuffer(kept, dtype="<f8").reshape(-1, arrived.shape[1]), arrived])
    return samples[np.argsort(samples[:, 0], kind="stable")]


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


def _still_needed(samples: Floats, clock: Clock | None, back_us: float) -> bytes:
    """The samples that a later step may read. Those with a wild time ahead would otherwise crowd out the rest."""
    if clock is not None:
        bounds = [clock.frame_us - back_us, clock.frame_us + _FURTHEST_AHEAD_US]
        first, end = np.searchsorted(samples[:, 0], bounds, side="right")
        samples = samples[max(first - 1, 0) : end]
    return samples[-_MOST_KEPT:].astype("<f8").tobytes()
