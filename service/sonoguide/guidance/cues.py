"""Converts between a cue and the turn that it asks for."""

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.messages import Cue, Direction, Manoeuvre

_AXES: tuple[Manoeuvre, ...] = ("tilt", "rock", "twist")
TILT_AND_TWIST = slice(0, 3, 2)  # the parts of a turn that change the cut
# For a positive and a negative turn: where the beam swings, seen on the screen, or the twist seen from the handle.
DIRECTIONS: tuple[tuple[Direction, ...], ...] = (("away", "towards"), ("right", "left"), ("clockwise", "anticlockwise"))


def turn_cue(axis: int, degrees: float, confidence: float, *, explores: bool) -> Cue:
    """Returns the cue for a signed turn about the probe's x, y or z."""
    way = DIRECTIONS[axis][degrees < 0]
    return Cue(manoeuvre=_AXES[axis], direction=way, degrees=abs(degrees), confidence=confidence, explores=explores)


def turn_of(cue: Cue | None) -> Floats:
    """Returns the tilt, rock and twist that a cue asks for."""
    turn = np.zeros(3)
    if cue is not None and cue.direction is not None:
        axis = _AXES.index(cue.manoeuvre)
        turn[axis] = cue.degrees if cue.direction == DIRECTIONS[axis][0] else -cue.degrees
    return turn
