"""Estimates where the plane lies from a dip below it, where the pose can be trusted.

On an unseen fetus the pose reads zero over all that looks like the plane, which for a head is 20° of twist either way.
A little nearer the feet, the orbits and the cerebellum show the twist. So the probe dips there once.
"""

import math

from sonoguide.guidance.course import Course, Place
from sonoguide.guidance.evidence import Evidence, twist_of
from sonoguide.records import StateRecord

_ENOUGH_FRAMES = 4
_RATE = 0.3
_BLIND_RATE = 0.03  # for a reading that is nearer zero than expected
_BLIND_TILT_DEG = 4
_SPREAD_DEG = (2.2, 3.5)  # of the tilt and the twist
_DRIFT_DEG = 0.6  # in a step, of a resting hand's twist
_MAX_SPREAD_DEG = 6.0


class Sounding(StateRecord, frozen=True):
    """The plane's estimated place, and how many frames support it."""

    place: Place = 0j
    frames: int = 0  # that could tell the twist
    unfelt_steps: int = 0  # since the last of them, with no IMU to feel a drift

    @property
    def is_sure(self) -> bool:
        return self.frames >= _ENOUGH_FRAMES

    @property
    def spread_deg(self) -> tuple[float, float]:
        return _SPREAD_DEG[0], math.hypot(_SPREAD_DEG[1], _DRIFT_DEG * self.unfelt_steps**0.5)

    def after_pose(self, evidence: Evidence, side: int, course: Course) -> "Sounding":
        """Adds one frame's pose. `side` is 1 if the pose reads as it is, and −1 if it reads mirrored."""
        tilt = side * evidence.tilt_deg
        twist = side * twist_of(evidence.nod_deg, evidence.facing)
        known = course.turn_to(self.place)
        if is_telling(evidence):
            turn = known + max(1 / (self.frames + 1), _RATE) * (complex(tilt, twist) - known)
            return Sounding(place=course.place_after(turn), frames=self.frames + 1)
        if not self.frames or self.spread_deg[1] > _MAX_SPREAD_DEG:
            return Sounding()
        is_blind = abs(tilt) < _BLIND_TILT_DEG and not course.is_estimated
        turn = complex(
            _nudged(known.real, tilt) if is_blind else known.real + _RATE * (tilt - known.real),
            _nudged(known.imag, twist) if evidence.tilt_deg > -_BLIND_TILT_DEG else known.imag,
        )
        return self.replace(place=course.place_after(turn), unfelt_steps=self.unfelt_steps + course.is_estimated)


def is_telling(evidence: Evidence) -> bool:
    """Returns whether the frame is tilted enough to show twist. A large nod shows before the dip is complete."""
    least, most = evidence.telling_tilts_deg or (math.inf, math.inf)
    return least / (2 if abs(evidence.nod_deg) > least else 1) <= evidence.tilt_deg <= most


def _nudged(known: float, reading: float) -> float:
    """A pose that is blind reads too little, so one that reads more than was known is believed."""
    return known + (_RATE if abs(reading) > abs(known) else _BLIND_RATE) * (reading - known)
