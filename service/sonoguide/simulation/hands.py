"""Virtual people: each turns a step's advice into the turn that they mean to make."""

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
_ASKEW_DEG = 8
_EAGERNESS = (0.35, 0.7)  # against one who follows `to_target`


def follow_to_target(probe: Probe) -> Floats | None:
    """At once, and about every axis together, as no person can."""
    return None if probe.to_target is None else quaternions.to_degrees(probe.to_target.mean.wxyz)


class Seeker:
    """Fans the probe to and fro, as one who looks for the anatomy does, whenever there is no cue to follow."""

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
    """One manoeuvre at a time, half a second late, a little askew and at a pace of their own."""

    def __init__(self, rng: Generator) -> None:
        self._heard: deque[Cue | None] = deque([None] * _REACTION_STEPS)
        self._askew = rotations.from_degrees(rng.normal(0, _ASKEW_DEG, 3))
        self._eagerness = rng.uniform(*_EAGERNESS)

    def __call__(self, probe: Probe) -> Floats | None:
        self._heard.append(probe.cue)
        cue = self._heard.popleft()
        if cue is None or cue.manoeuvre == "sweep":
            return None
        return self._eagerness * np.asarray(self._askew.apply(turn_of(cue)))
