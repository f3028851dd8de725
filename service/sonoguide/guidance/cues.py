"""Reduces the turn to the target to one manoeuvre that a person can follow."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sonoguide.anatomy.records import Vector
from sonoguide.arrays import Floats
from sonoguide.messages import Cue, Direction, Manoeuvre
from sonoguide.sensors import quaternions

SWEEP = Cue(manoeuvre="sweep", degrees=5)
HOLD_WITHIN_DEG = 5.0  # of tilt and of twist, for a hold to be right

_AXES: tuple[Manoeuvre, ...] = ("tilt", "rock", "twist")
# For a positive and a negative turn: where the beam swings, seen on the screen, or the twist seen from the handle.
_DIRECTIONS: tuple[tuple[Direction, Direction], ...] = (
    ("away", "towards"),
    ("right", "left"),
    ("clockwise", "anticlockwise"),
)
_URGENCY = (1.0, 0.3, 1.0)  # rock only centres the anatomy; it does not change the plane
_HYSTERESIS = 2.0  # another axis must be this much more urgent to take over, so that the cue does not flicker
_PROBING_DEG = 12


class Turn(NamedTuple):
    """A Gaussian over a turn's quaternion."""

    mean: Floats
    covariance: Floats

    @classmethod
    def of_degrees(cls, tilt_rock_twist: ArrayLike, spreads_deg: ArrayLike) -> "Turn":
        """Returns the Gaussian that has this tilt, rock and twist, with these standard deviations."""
        mean = quaternions.of_degrees(tilt_rock_twist)
        variances = (np.radians(spreads_deg) / 2) ** 2
        return cls(mean, np.diag([mean[1:] ** 2 @ variances + variances @ variances / 2, *variances]))

    @property
    def off_plane_deg(self) -> float:
        """The size of the tilt and twist together. A rock does not change the plane."""
        tilt, _, twist = quaternions.to_degrees(self.mean).tolist()
        return math.hypot(tilt, twist)

    @property
    def in_degrees(self) -> list[NormalDist]:
        """The distributions of the tilt, the rock and the twist."""
        pairs = zip(quaternions.to_degrees(self.mean).tolist(), self.covariance.diagonal()[1:].tolist(), strict=True)
        return [NormalDist(degrees, math.degrees(2 * math.sqrt(variance))) for degrees, variance in pairs]


def turn_cue(turn: Turn, previous: Manoeuvre | None, instead_deg: Vector | None = None) -> Cue:
    """Returns a cue for the most urgent axis of the turn, or of the exploring turn `instead_deg` if one is given."""
    parts = turn.in_degrees
    wanted = instead_deg or [part.mean for part in parts]
    axis = max(range(3), key=lambda i: abs(wanted[i]) * _URGENCY[i] * (_HYSTERESIS if _AXES[i] == previous else 1))
    is_negative = wanted[axis] < 0
    negative = parts[axis].cdf(0)
    return Cue(
        manoeuvre=_AXES[axis],
        direction=_DIRECTIONS[axis][is_negative],
        degrees=abs(wanted[axis]),
        confidence=negative if is_negative else 1 - negative,
        explores=(negative if is_negative else 1 - negative) <= 0.5,
    )


def hold_cue(turn: Turn) -> Cue:
    """Returns the cue to hold still."""
    tilt, _, twist = (part.cdf(HOLD_WITHIN_DEG) - part.cdf(-HOLD_WITHIN_DEG) for part in turn.in_degrees)
    return Cue(manoeuvre="hold", degrees=0, confidence=tilt * twist)


def probing_cue(manoeuvre: Manoeuvre, is_positive: bool) -> Cue:
    """Returns a cue that only explores, and so is as likely to lead away from the plane as towards it."""
    direction = _DIRECTIONS[_AXES.index(manoeuvre)][not is_positive]
    return Cue(manoeuvre=manoeuvre, direction=direction, degrees=_PROBING_DEG, confidence=0.5, explores=True)


def turn_of(cue: Cue | None) -> Floats:
    """Returns the tilt, rock and twist that a cue asks for."""
    if cue is None or cue.direction is None:
        return np.zeros(3)
    axis = _AXES.index(cue.manoeuvre)
    return np.eye(3)[axis] * (cue.degrees if cue.direction == _DIRECTIONS[axis][0] else -cue.degrees)
