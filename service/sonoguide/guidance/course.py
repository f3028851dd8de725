"""Tracks how the probe has turned since a search began: from the IMU or, without one, from the cues given."""

import cmath
import math

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.guidance import cues
from sonoguide.messages import Cue
from sonoguide.records import StateRecord
from sonoguide.sensors import quaternions

Place = complex  # an image plane, as its tilt + i × its twist in degrees; a rock turns the one into the other

FASTEST_DEG = 2.0  # of a hand, in a step

_LAG_STEPS = slice(1, 5)  # a person answers a cue within a third to five sixths of a second
_FOLLOWED_PER_STEP = 0.125  # of the angle asked for


class Course(StateRecord, frozen=True):
    """The probe's present place in a search."""

    orientation: tuple[float, ...] | None = None  # the IMU's last; None if there is no IMU
    place: Place = 0j
    rock_deg: float = 0
    asked: tuple[tuple[float, ...], ...] = ()  # the turn that each of the last cues should make in a step, latest first

    @property
    def is_estimated(self) -> bool:
        """Whether the place comes from the cues, since there is no IMU."""
        return self.orientation is None

    @property
    def expected_deg(self) -> Floats:
        """The turn that a hand which follows has just made."""
        return np.reshape(self.asked[_LAG_STEPS], (-1, 3)).sum(0) / (_LAG_STEPS.stop - _LAG_STEPS.start)

    def moved(self, orientation: Floats | None) -> "Course":
        """Returns the course after one more step."""
        if orientation is None or self.orientation is None:
            turn = self.expected_deg
        else:
            turn = quaternions.to_degrees(quaternions.turn_between(self.orientation, orientation))
        tilt, rock, twist = turn.tolist()
        return self.replace(
            orientation=None if orientation is None else tuple(orientation.tolist()),
            place=self.place_after(complex(tilt, twist)),
            rock_deg=self.rock_deg + rock,
        )

    def after_cue(self, cue: Cue) -> "Course":
        """Remembers a cue, if the place must be estimated from cues."""
        if not self.is_estimated:
            return self
        turn = quaternions.at_most(_FOLLOWED_PER_STEP * cues.turn_of(cue), FASTEST_DEG)
        return self.replace(asked=(tuple(turn.round(2).tolist()), *self.asked)[: _LAG_STEPS.stop])

    def place_after(self, turn: complex) -> Place:
        """Returns the place that a turn from here would reach."""
        return self.place + turn / self._rocked

    def turn_to(self, place: Place) -> complex:
        """Returns the turn to a place, as tilt + i × twist in the probe's frame."""
        return (place - self.place) * self._rocked

    @property
    def _rocked(self) -> complex:
        return cmath.rect(1, math.radians(self.rock_deg))
