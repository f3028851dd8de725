"""Reduces the turn to the target to one manoeuvre that a person can follow."""

import numpy as np
from scipy.special import ndtr

from sonoguide import geometry
from sonoguide.messages import Cue, Direction, Manoeuvre
from sonoguide.vocabulary import Floats

SWEEP = Cue(manoeuvre="sweep", degrees=5)

_AXES: tuple[Manoeuvre, ...] = ("tilt", "rock", "twist")
# For a positive and a negative turn: where the beam swings, seen on the screen, or the twist seen from the handle.
_DIRECTIONS: tuple[tuple[Direction, Direction], ...] = (
    ("away", "towards"),
    ("right", "left"),
    ("clockwise", "anticlockwise"),
)
_URGENCY = np.array([1.0, 0.4, 1.0])  # rock only centres the anatomy; it does not change the plane
_LOYALTY = 2.0  # another axis must be this much more urgent to take over, so that the cue does not flicker
_HOLD_WITHIN_DEG = 5.0


def turn_cue(mean: Floats, covariance: Floats, previous: Manoeuvre | None) -> Cue:
    degrees, spread = _in_degrees(mean, covariance)
    axis = int(np.argmax(np.abs(degrees) * _URGENCY * [_LOYALTY if name == previous else 1 for name in _AXES]))
    return Cue(
        manoeuvre=_AXES[axis],
        direction=_DIRECTIONS[axis][int(degrees[axis] < 0)],
        degrees=abs(degrees[axis]),
        confidence=ndtr(abs(degrees[axis]) / spread[axis]),
    )


def hold_cue(mean: Floats, covariance: Floats) -> Cue:
    degrees, spread = _in_degrees(mean, covariance)
    tilt, _, twist = ndtr((_HOLD_WITHIN_DEG - degrees) / spread) - ndtr((-_HOLD_WITHIN_DEG - degrees) / spread)
    return Cue(manoeuvre="hold", degrees=0, confidence=tilt * twist)


def _in_degrees(mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    return geometry.to_degrees(mean), np.degrees(2 * np.sqrt(np.diag(covariance)[1:]))
