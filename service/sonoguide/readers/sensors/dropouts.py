"""Tells a dropout in a log of orientations from a clock that was set forward."""

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.readers.sensors import clocks
from sonoguide.sensors import quaternions

_WINDOW_US = 200_000
_MIN_TURN_DEG = 0.5


def check_gaps(imu: Floats, source: clocks.Source) -> None:
    """Notes each gap in an IMU log, or refuses the log if a gap comes from its clock being set.

    After a real gap, a moving probe points somewhere else. If it does not, no time has passed.
    """
    if not len(after := clocks.gaps(imu[:, 0])):
        return
    reach = max(4, round(_WINDOW_US / max(clocks.Rate.estimate(imu[:, 0]).period_us, 1)))
    poses = [imu[(after + step).clip(0, len(imu) - 1), 1:] for step in (-1 - reach, -1, 0, reach)]
    earlier, across, later = (
        np.linalg.norm(quaternions.to_degrees(turn), axis=1) for turn in map(quaternions.turn_between, poses, poses[1:])
    )
    around = np.minimum(earlier, later)
    source.refuse(
        after[(around > _MIN_TURN_DEG) & (across < around / 2)],
        "the time leaps ahead while the movement goes on unbroken, as when a clock is set. Fix the times from here",
    )
    source.note(after, "no sample came for over a second before this one")
