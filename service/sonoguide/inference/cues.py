"""Reduces the turn to the target to one manoeuvre that a person can follow."""

import math
from statistics import NormalDist

from sonoguide.arrays import Floats
from sonoguide.messages import Cue, Direction, Manoeuvre
from sonoguide.sensors import quaternions

SWEEP = Cue(manoeuvre="sweep", degrees=5)

_AXES: tuple[Manoeuvre, ...] = ("tilt", "rock", "twist")
# For a positive and a negative turn: where the beam swings, seen on the screen, or the twist seen from the handle.
_DIRECTIONS: tuple[tuple[Direction, Direction], ...] = (
    ("away", "towards"),
    ("right", "left"),
    ("clockwise", "anticlockwise"),
)
_URGENCY = (1.0, 0.4, 1.0)  # rock only centres the anatomy; it does not change the plane
_LOYALTY = 2.0  # another axis must be this much more urgent to take over, so that the cue does not flicker
_HOLD_WITHIN_DEG = 5.0


def turn_cue(mean: Floats, covariance: Floats, previous: Manoeuvre | None) -> Cue:
    turns = _in_degrees(mean, covariance)
    axis = max(range(3), key=lambda i: abs(turns[i].mean) * _URGENCY[i] * (_LOYALTY if _AXES[i] == previous else 1))
    degrees = turns[axis].mean
    negative = turns[axis].cdf(0)
    return Cue(
        manoeuvre=_AXES[axis],
        direction=_DIRECTIONS[axis][degrees < 0],
        degrees=abs(degrees),
        confidence=max(negative, 1 - negative),
    )


def hold_cue(mean: Floats, covariance: Floats) -> Cue:
    tilt, _, twist = (
        turn.cdf(_HOLD_WITHIN_DEG) - turn.cdf(-_HOLD_WITHIN_DEG) for turn in _in_degrees(mean, covariance)
    )
    return Cue(manoeuvre="hold", degrees=0, confidence=tilt * twist)


def _in_degrees(mean: Floats, covariance: Floats) -> list[NormalDist]:
    pairs = zip(quaternions.to_degrees(mean).tolist(), covariance.diagonal()[1:].tolist(), strict=True)
    return [NormalDist(degrees, math.degrees(2 * math.sqrt(variance))) for degrees, variance in pairs]
