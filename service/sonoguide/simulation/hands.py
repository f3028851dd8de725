"""Virtual operators. Each turns a step's advice into the turn that it tries to make."""

from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from sonoguide.arrays import Floats
from sonoguide.guidance.cues import turn_of
from sonoguide.messages import Cue, Probe
from sonoguide.sensors import quaternions, rotations

Follower = Callable[[Probe], Floats | None]  # tilt, rock and twist in degrees, or None to wander

_REACTION_STEPS = 3
_FAN_STEPS = 28  # from one side to the other
_FAN_DEG = 8
_AXIS_ERROR_DEG = 8
_GAIN = (0.35, 0.7)  # the share of the cue's angle that an operator tries to turn


def follow_to_target(probe: Probe) -> Floats | None:
    """Follows `to_target` at once and about every axis together, which no person can."""
    return None if probe.to_target is None else quaternions.to_degrees(probe.to_target.mean.wxyz)


class Seeker:
    """Follows another operator, but fans the probe to and fro to find the anatomy whenever there is no cue."""

    def __init__(self, follow: Follower) -> None:
        self._follow = follow
        self._steps = 0

    def __call__(self, probe: Probe) -> Floats | None:
        turn = self._follow(probe)
        self._steps = self._steps + 1 if turn is None else 0
        if turn is not None:
            return turn
        return np.array([(-1) ** ((self._steps + _FAN_STEPS // 2) // _FAN_STEPS) * _FAN_DEG, 0, 0])


class CueFollower:
    """Follows the cue as a person would: one manoeuvre at a time, half a second late, and not quite on its axis."""

    def __init__(self, rng: Generator) -> None:
        self._pending_cues: deque[Cue | None] = deque([None] * _REACTION_STEPS)
        self._axis_error = rotations.from_degrees(rng.normal(0, _AXIS_ERROR_DEG, 3))
        self._gain = rng.uniform(*_GAIN)

    def __call__(self, probe: Probe) -> Floats | None:
        self._pending_cues.append(probe.cue)
        cue = self._pending_cues.popleft()
        if cue is None:
            return None
        return self._gain * np.asarray(self._axis_error.apply(turn_of(cue)))
