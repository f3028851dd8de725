"""One cue from GuideNet's prediction and the search: what the probe is told, and why it may be told nothing."""

import math
from typing import NamedTuple

from sonoguide.inference import cues
from sonoguide.inference.asking import Asking
from sonoguide.inference.evidence import Evidence
from sonoguide.inference.search import Belief, Decision, Search
from sonoguide.messages import Cue, Manoeuvre
from sonoguide.releases.manifest import Guidance

_LEAST_NUDGE_DEG = 1.5
_SPREAD_DEG = (3.0, 3.0, 6.0)  # of the tilt, rock and twist that the search or a lone frame gives


class Advice(NamedTuple):
    cue: Cue
    turn: cues.Turn | None = None  # to the target, unless the side is still in doubt


class Pose(NamedTuple):
    """Where the target is by the pose."""

    turn: cues.Turn
    remaining_deg: float  # over the last few steps
    distance_deg: float  # by this frame alone
    knows_side: bool


def _by_pose(pose: Pose, settings: Guidance, last: Manoeuvre | None) -> Advice:
    near_deg = settings.hold_until_deg if last == "hold" else settings.hold_within_deg
    # The frame's own distance has a veto, at twice the bound because one frame is noisy.
    if pose.remaining_deg <= near_deg and pose.distance_deg <= 2 * near_deg:
        return Advice(cues.hold_cue(pose.turn), pose.turn)
    return Advice(cues.turn_cue(pose.turn, last), pose.turn) if pose.knows_side else Advice(cues.SWEEP)


def by_pose_and_search(
    search: Search, evidence: Evidence, pose: Pose, settings: Guidance, last: Manoeuvre | None
) -> tuple[Advice, Search]:
    """The pose's advice, unless the search overrules it."""
    advice = _by_pose(pose, settings, last)
    belief = Belief(pose.remaining_deg, advice.cue.manoeuvre == "hold")
    decision, search = search.decide(evidence, belief, is_holding=last == "hold")
    if decision.is_lost and pose.knows_side and pose.remaining_deg >= _LEAST_NUDGE_DEG:
        return Advice(cues.turn_cue(pose.turn, last), pose.turn), search
    return _decided(decision, advice, last), search


def without_imu(search: Search, evidence: Evidence, settings: Guidance, last: Manoeuvre | None) -> tuple[Cue, Search]:
    """Asks for a tilt until the side shows, and then steers as with an IMU, but never as surely."""
    asking = search.asking
    assert asking is not None
    pose = _asked_pose(asking, evidence)
    question = asking.question()
    cue = question or cues.SWEEP
    if question is None or _by_pose(pose, settings, last).cue.manoeuvre == "hold":
        (cue, _), search = by_pose_and_search(search, evidence, pose, settings, last)
    if question and cue.manoeuvre != "hold":
        cue = question
    elif cue.manoeuvre in ("tilt", "twist") and cue.confidence:
        cue = cue.model_copy(update={"confidence": 0.5 + 2 * (cue.confidence - 0.5) * (asking.confidence - 0.5)})
    cue = cue.model_copy(update={"source": "search"})
    return cue, search.replace(asking=asking.having_asked(cue))


def _asked_pose(asking: Asking, evidence: Evidence) -> Pose:
    tilt, rock, twist = asking.turn_deg
    turn = cues.Turn.of_degrees((asking.side * tilt, rock, asking.side * twist), _SPREAD_DEG)
    return Pose(turn, math.hypot(tilt, twist), math.hypot(evidence.tilt_deg, evidence.nod_deg), bool(asking.side))


def _decided(decision: Decision, advice: Advice, last: Manoeuvre | None) -> Advice:
    if decision.is_lost:
        return Advice(cues.SWEEP.model_copy(update={"source": "search"}))
    if decision.explore:
        return Advice(cues.probing_cue("tilt", decision.explore > 0), advice.turn)
    if decision.fix is None:
        return advice
    rock_deg = advice.turn.in_degrees[1].mean if advice.turn else 0
    turn = cues.Turn.of_degrees((decision.fix.tilt_deg, rock_deg, decision.fix.twist_deg), _SPREAD_DEG)
    cue = cues.hold_cue(turn) if decision.is_there else cues.turn_cue(turn, last)
    return Advice(cue.model_copy(update={"source": "search"}), turn)
