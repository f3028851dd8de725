"""Checks the pose before the cue says `hold`, against the plane's label and landmarks and a dip below the plane."""

import math
from statistics import fmean
from typing import NamedTuple

from sonoguide.anatomy.records import Vector
from sonoguide.arrays import Floats
from sonoguide.guidance import cues
from sonoguide.guidance.asking import Asking
from sonoguide.guidance.course import Course
from sonoguide.guidance.evidence import Evidence
from sonoguide.guidance.sounding import Sounding, is_telling
from sonoguide.records import StateRecord

_NEAR_DEG = 7  # by the pose, from where the probe is asked to dip
_FAR_DEG = 20  # and beyond which it is led back, before the imagery is too unfamiliar for that
_MIN_DIP_DEG = 8
_DIPPING_STEPS = 24  # after which a hand that has not dipped is left alone
_TWIST_FIRST_DEG = 5  # is undone while it still shows
_DOUBT_RATE = 0.4
_MAX_DOUBT = 0.7
_SIDE_RATE = 0.15
_PLAIN_TILT_DEG = 5
_PATIENCE_STEPS = 12  # at a place that does not show the plane


class Pose(NamedTuple):
    """Where the pose says that the target is."""

    turn: cues.Turn
    remaining_deg: float  # over the last few steps
    distance_deg: float  # by this frame alone
    knows_side: bool


class Search(StateRecord, frozen=True):
    """The state of the search while the imagery is familiar."""

    course: Course = Course()
    sounding: Sounding = Sounding()
    asking: Asking | None = None  # once there has been no IMU for a while
    side_score: float = 0  # positive if the pose reads as it is, and negative if it reads mirrored
    doubt: float = 1  # a running share of the frames that did not show the plane
    dipping_steps: int = 0
    vain_steps: int = 0

    def update(self, evidence: Evidence, orientation: Floats | None) -> "Search":
        """Adds a frame and the probe's orientation."""
        search = self
        if (orientation is None) != (self.asking is not None):  # a measured course cannot continue an estimated one
            search = Search(asking=Asking() if orientation is None else None, doubt=self.doubt)
        return search.replace(
            course=search.course.moved(orientation),
            asking=search.asking and search.asking.update(evidence, search.course.expected_deg),
            doubt=search.doubt + _DOUBT_RATE * ((not evidence.is_complete) - search.doubt),
        )

    def after_pose(self, evidence: Evidence, pose: Pose) -> "Search":
        """Adds the frame's pose to the estimate of the plane, once it is known whether the pose is mirrored."""
        if evidence.telling_tilts_deg is None:
            return self
        score = self.side_score
        if pose.knows_side and abs(evidence.tilt_deg) > _PLAIN_TILT_DEG:
            score += _SIDE_RATE * (math.copysign(1, pose.turn.in_degrees[0].mean * evidence.tilt_deg) - score)
        if score * self.side_score <= 0:
            return self.replace(side_score=score, sounding=Sounding())
        sounding = self.sounding.after_pose(evidence, self._side, self.course)
        return self.replace(
            side_score=score, sounding=sounding, dipping_steps=self.dipping_steps * (not sounding.is_sure)
        )

    def shows_plane(self, evidence: Evidence, *, is_holding: bool) -> bool:
        """Returns whether the label and landmarks confirm the plane. One poor frame does not end a hold."""
        is_shown = evidence.is_complete if self.sounding.is_sure else evidence.is_standard
        return is_shown or (is_holding and self.doubt < _MAX_DOUBT)

    def dip_deg(self, evidence: Evidence, pose: Pose) -> float | None:
        """Returns the tilt to where the twist can be seen, if that is still needed."""
        if evidence.telling_tilts_deg is None or self.sounding.is_sure or self.dipping_steps >= _DIPPING_STEPS:
            return None
        if max(pose.remaining_deg, pose.distance_deg / 2) > (_FAR_DEG if self.dipping_steps else _NEAR_DEG):
            return None
        further_deg = fmean(evidence.telling_tilts_deg) - evidence.tilt_deg
        return -self._side * (
            further_deg if is_telling(evidence) else math.copysign(max(abs(further_deg), _MIN_DIP_DEG), further_deg)
        )

    def fix(self, evidence: Evidence, pose: Pose) -> tuple[cues.Turn, Vector | None] | None:
        """Returns the turn to the plane that the dip has found, and the part of it to make first."""
        if not self.sounding.is_sure:
            return None
        turn = self.course.turn_to(self.sounding.place)
        tilt_spread, twist_spread = self.sounding.spread_deg
        rock = pose.turn.in_degrees[1]
        whole = cues.Turn.of_degrees((turn.real, rock.mean, turn.imag), (tilt_spread, rock.stdev, twist_spread))
        is_twisted = is_telling(evidence) and abs(turn.imag) > _TWIST_FIRST_DEG
        return whole, (0, 0, turn.imag) if is_twisted else None

    def after_waiting(self, *, in_vain: bool) -> "Search":
        """Counts steps at the estimated place. If the plane is not there, the probe has slid or the fetus has moved."""
        if self.vain_steps >= _PATIENCE_STEPS:
            return self.replace(sounding=Sounding(), vain_steps=0)
        return self.replace(vain_steps=self.vain_steps + 1 if in_vain else 0)

    @property
    def _side(self) -> int:
        return -1 if self.side_score < 0 else 1
