"""Finds which side is which without an IMU, by asking for a tilt and seeing which way the image moves.

In a tilt, a hand that does the opposite looks just like an obedient one over a mirrored fetus. A rock has no mirror
image, so asking for one tells them apart. Until then, no cue claims to be better than a guess.
"""

import math

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.guidance import cues
from sonoguide.guidance.course import FASTEST_DEG
from sonoguide.guidance.evidence import Evidence, twist_of
from sonoguide.messages import Cue
from sonoguide.records import StateRecord

_MAX_CONFIDENCE = 0.85  # a person may follow a rock and still misread a tilt
_LARGEST_CHANGE_DEG = 3  # in a step; more is the pose's noise
_SMOOTHING = 0.5
_FACING_RATE = 0.15
_LEAK = 0.08  # of a score at each step of asking, so that a hand which stops loses it
_ENOUGH_DEG = 5.0  # three standard deviations of what a resting hand's tremor scores
_SURE_DEG = 10.0
_HINT_DEG = 0.7
_FAR_DEG = 15  # from where a hint is followed, since the wrong way leads to imagery that gets no advice
_ASKING_STEPS = 10  # each way
_ROCKING_STEPS = 6


class Asking(StateRecord, frozen=True):
    """What has been asked, and what the image did."""

    steps: int = 0
    rocks_asked: int = 0
    seen: tuple[float, ...] = ()  # the pose's tilt, the anatomy's bearing, the nod and the facing, all smoothed
    tilt_score_deg: float = 0  # how far the image has followed the tilts: as the pose reads, or negative if mirrored
    rock_score_deg: float = 0

    @property
    def side(self) -> int:
        """1 if the pose reads as it is, −1 if it reads mirrored, and 0 while the hand has not shown which."""
        return 0 if abs(self.tilt_score_deg) < _ENOUGH_DEG else int(math.copysign(1, self.tilt_score_deg))

    @property
    def confidence(self) -> float:
        """The confidence that `side` is right."""
        min_deg = min(abs(self.tilt_score_deg), 2 * self.rock_score_deg)
        return 0.5 if min_deg < _ENOUGH_DEG else 0.5 + (_MAX_CONFIDENCE - 0.5) * min(min_deg / _SURE_DEG, 1)

    @property
    def turn_deg(self) -> tuple[float, float, float]:
        """The turn to the target by the pose, if `side` is 1."""
        tilt_deg, bearing_deg, nod_deg, facing = self.seen
        return tilt_deg, bearing_deg, twist_of(nod_deg, facing)

    def question(self) -> Cue | None:
        """Returns the next trial movement, or None if none is needed. Each goes to and fro, to rule out drift."""
        if not self.side and abs(self.seen[0]) > _FAR_DEG and abs(self.tilt_score_deg) > _HINT_DEG:
            return cues.probing_cue("tilt", self.tilt_score_deg * self.seen[0] > 0)
        if not self.side:
            return cues.probing_cue("tilt", (self.steps + _ASKING_STEPS // 2) // _ASKING_STEPS % 2 == 1)
        if self.rocks_asked < 2 * _ROCKING_STEPS:
            return cues.probing_cue("rock", self.rocks_asked < _ROCKING_STEPS)
        return None

    def update(self, evidence: Evidence, expected_deg: Floats) -> "Asking":
        """Scores the frame's change against what was asked a moment ago."""
        now = np.array([evidence.tilt_deg, math.degrees(evidence.bearing), evidence.nod_deg, evidence.facing])
        before = np.array(self.seen or now)
        change = (now - before) * (_SMOOTHING, _SMOOTHING, _SMOOTHING, _FACING_RATE)
        efforts = expected_deg[:2] / FASTEST_DEG
        scores = np.multiply((self.tilt_score_deg, self.rock_score_deg), 1 - _LEAK * efforts**2)
        tilt_score, rock_score = (
            scores - efforts * change[:2].clip(-_LARGEST_CHANGE_DEG, _LARGEST_CHANGE_DEG)
        ).tolist()
        return self.replace(
            seen=tuple((before + change).tolist()),
            tilt_score_deg=tilt_score,
            rock_score_deg=rock_score,
        )

    def after_cue(self, cue: Cue) -> "Asking":
        """Counts a cue that was given."""
        return self.replace(steps=self.steps + 1, rocks_asked=self.rocks_asked + (cue.manoeuvre == "rock"))
