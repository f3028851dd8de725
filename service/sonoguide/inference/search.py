"""Takes over from the pose where it cannot be trusted: before `hold` is said, and when there is no IMU."""

import math
from typing import NamedTuple

from sonoguide.arrays import Floats
from sonoguide.inference.asking import Asking
from sonoguide.inference.evidence import Evidence
from sonoguide.inference.records import StateRecord
from sonoguide.inference.survey import Fix, Survey

_UNMISTAKABLE = 0.92  # both landmarks' visibility, above which the pose is believed with no survey
_TRUSTED_STEPS = 30
_NEAR_DEG = 7  # by the pose, from where a survey is worth its time
_FAR_DEG = 24
_AGREEMENT_DEG = 7  # between the pose and a fix
_HOLD_WITHIN_DEG = 3.5
_HOLD_UNTIL_DEG = 5
_MEASURED_TWIST_DEG = 14
_RECKONED_TWIST_DEG = 6
_DOUBT_RATE = 0.4
_MOST_DOUBT = 0.7
_PATIENCE_STEPS = 18  # at a fix that does not show the plane


class Belief(NamedTuple):
    """What the pose says."""

    remaining_deg: float
    says_hold: bool


class Decision(NamedTuple):
    """With no field set, the pose's advice stands."""

    is_lost: bool = False  # the pose says hold, and nothing bears that out
    explore: int = 0  # tilt this way, to see more
    fix: Fix | None = None  # go there instead
    is_there: bool = False


class Search(StateRecord):
    survey: Survey | None = None
    asking: Asking | None = None  # once there has been no IMU for a while
    is_leading: bool = False
    heading: int = 0  # of the last tilt that was asked for in order to see more
    doubt: float = 1  # a running share of the frames that did not show the plane
    explored_at_deg: float | None = None  # the survey's twist then
    vain_steps: int = 0
    trusted_steps: int = 0  # for which the pose is still believed

    def having_seen(self, evidence: Evidence, orientation: Floats | None) -> "Search":
        """With no `orientation`, it is reckoned from what was asked."""
        search = self
        if (orientation is None) != (self.asking is not None):  # a survey cannot pass from one frame to the other
            search = Search(asking=Asking() if orientation is None else None, doubt=self.doubt)
        survey = search.survey
        asking = search.asking and search.asking.having_seen(evidence)
        if asking and search.asking and asking.tilt_score_deg * search.asking.tilt_score_deg <= 0:
            survey = None  # its tilts were the wrong way round
        orientation = asking.orientation if asking else orientation
        if evidence.sightings and orientation is not None:
            survey = survey or Survey(reference=tuple(orientation.tolist()))
            survey = survey.having_seen(orientation, evidence.sightings)
        doubt = search.doubt + _DOUBT_RATE * ((not evidence.is_complete) - search.doubt)
        is_plain = evidence.is_standard and all(each.level >= _UNMISTAKABLE for each in evidence.sightings)
        trusted_steps = _TRUSTED_STEPS if is_plain else max(search.trusted_steps - 1, 0)
        return search.replace(survey=survey, asking=asking, doubt=doubt, trusted_steps=trusted_steps)

    def decide(self, evidence: Evidence, belief: Belief, *, is_holding: bool) -> tuple[Decision, "Search"]:
        """The pose leads until the probe is near enough for it to be checked against the landmarks."""
        survey = self.survey
        # One poor frame does not end a hold, nor does a landmark that was unmistakable a moment ago.
        lingers = is_holding and (self.doubt < _MOST_DOUBT or (self.trusted_steps > 0 and evidence.is_on_screen))
        is_borne_out = belief.says_hold and (evidence.is_standard or lingers)
        if survey is None or self.trusted_steps:
            return Decision(is_lost=belief.says_hold and not is_borne_out), self.replace(is_leading=False)

        fix = survey.fix()
        if not self.is_leading:
            agrees = not self.asking and (math.hypot(*fix) <= _AGREEMENT_DEG if fix else lingers)
            if belief.remaining_deg > _NEAR_DEG or (agrees and is_borne_out == belief.says_hold):
                return Decision(), self
        if belief.remaining_deg > _FAR_DEG:  # any farther, and the imagery would be too unfamiliar to lead back from
            return Decision(), self.replace(is_leading=False)
        if fix is not None:
            return self._following(survey, fix, shows_plane=evidence.is_complete or lingers, is_holding=is_holding)
        if heading := survey.tilt_to_explore(self.heading if self.is_leading else 0):
            exploring = self.replace(is_leading=True, heading=heading, explored_at_deg=survey.twist_deg)
            return Decision(explore=heading), exploring
        if not survey.can_triangulate and survey.has_seen_both:  # nothing more can be learnt
            return Decision(is_lost=belief.says_hold and not is_borne_out), self.replace(is_leading=False)
        return Decision(is_lost=True), self._started_over(survey)

    def _following(self, survey: Survey, fix: Fix, *, shows_plane: bool, is_holding: bool) -> tuple[Decision, "Search"]:
        leading = self.replace(is_leading=True)
        if math.hypot(*fix) > (_HOLD_UNTIL_DEG if is_holding else _HOLD_WITHIN_DEG):
            return Decision(fix=fix), leading
        # A fix from far off falls short, and without an IMU how far a hand has twisted is only a guess.
        twisted_deg = 0 if self.explored_at_deg is None else abs(survey.twist_deg - self.explored_at_deg)
        if not is_holding and twisted_deg > (_RECKONED_TWIST_DEG if self.asking else _MEASURED_TWIST_DEG):
            return Decision(fix=fix), leading.replace(survey=survey.unexplored())
        if shows_plane:
            return Decision(fix=fix, is_there=True), leading.replace(vain_steps=0)
        if self.vain_steps < _PATIENCE_STEPS:
            return Decision(fix=fix), leading.replace(vain_steps=self.vain_steps + 1)
        return Decision(is_lost=True), self._started_over(survey)

    def _started_over(self, survey: Survey) -> "Search":
        return self.replace(survey=survey.unexplored(), is_leading=False, vain_steps=0)
