"""Chooses the cue: with a pose and an IMU, with no IMU, or with no pose."""

import math
from typing import NamedTuple

from sonoguide.guidance import cues
from sonoguide.guidance.asking import Asking
from sonoguide.guidance.climbing import Climb
from sonoguide.guidance.evidence import Evidence
from sonoguide.guidance.search import Pose, Search
from sonoguide.messages import Cue, Manoeuvre
from sonoguide.releases.manifest import Guidance

_MIN_NUDGE_DEG = 1.5
_SPREAD_DEG = (3.0, 3.0, 6.0)  # of the tilt, rock and twist that a lone frame gives


class Advice(NamedTuple):
    """A cue, and the whole turn that it is a part of."""

    cue: Cue
    turn: cues.Turn | None = None  # to the target, unless the side is still in doubt


def by_pose_and_search(
    search: Search, evidence: Evidence, pose: Pose, settings: Guidance, last: Manoeuvre | None
) -> tuple[Advice, Search]:
    """Follows the pose until it is near the plane, and then the place that the search has found."""
    search = search.after_pose(evidence, pose)
    shows_plane = search.shows_plane(evidence, is_holding=last == "hold")
    if fix := search.fix(evidence, pose):
        turn, first = fix
        is_there = _is_near(turn.off_plane_deg, settings, last)
        cue = cues.hold_cue(turn) if is_there and shows_plane else cues.turn_cue(turn, last, first)
        return Advice(_of_search(cue), turn), search.after_waiting(in_vain=is_there and not shows_plane)

    says_hold = _says_hold(pose, settings, last)
    known = pose.turn if pose.knows_side or says_hold else None
    if (dip_deg := search.dip_deg(evidence, pose)) is not None:
        cue = _of_search(cues.turn_cue(pose.turn, None, (dip_deg, 0, 0)))
        return Advice(cue, known), search.replace(dipping_steps=search.dipping_steps + 1)
    if says_hold and shows_plane:
        return Advice(cues.hold_cue(pose.turn), known), search
    if pose.knows_side and (not says_hold or pose.remaining_deg >= _MIN_NUDGE_DEG):
        return Advice(cues.turn_cue(pose.turn, last), known), search
    return Advice(_of_search(cues.SWEEP) if says_hold else cues.SWEEP), search


def without_imu(search: Search, evidence: Evidence, settings: Guidance, last: Manoeuvre | None) -> tuple[Cue, Search]:
    """Asks for tilts until it is clear which side is which. Then steers as with an IMU, with less confidence."""
    asking = search.asking
    assert asking is not None
    pose = _asked_pose(asking, evidence)
    question = asking.question()
    cue = question or cues.SWEEP
    if question is None or _says_hold(pose, settings, last):
        (cue, _), search = by_pose_and_search(search, evidence, pose, settings, last)
    if question and cue.manoeuvre != "hold":
        cue = question
    elif cue.manoeuvre in ("tilt", "twist") and cue.confidence:
        cue = cue.model_copy(update={"confidence": 0.5 + 2 * (cue.confidence - 0.5) * (asking.confidence - 0.5)})
    return _of_search(cue), search.replace(asking=asking.after_cue(cue), course=search.course.after_cue(cue))


def without_pose(climb: Climb, evidence: Evidence, settings: Guidance, last: Manoeuvre | None) -> tuple[Cue, Climb]:
    """Explores until the best place is clear, and then leads there. With no IMU either, every cue is a guess."""
    summit = climb.summit()
    climb = climb.with_errand(summit)
    way = climb.course.turn_to(summit.place)
    turn = cues.Turn.of_degrees((way.real, 0, way.imag), (summit.spread_deg[0], 1, summit.spread_deg[1]))
    if climb.errand is not None:
        errand = climb.course.turn_to(climb.errand)
        cue = cues.turn_cue(turn, last, (errand.real, 0, errand.imag))
    elif _is_near(abs(way), settings, last) and evidence.is_complete:
        cue = cues.hold_cue(turn)
    else:
        cue = cues.turn_cue(turn, last)
    if climb.course.is_estimated:
        cue = cue.model_copy(update={"confidence": 0.5 if cue.direction else min(cue.confidence or 0, 0.5)})
    return _of_search(cue), climb.replace(course=climb.course.after_cue(cue))


def _is_near(degrees: float, settings: Guidance, last: Manoeuvre | None) -> bool:
    return degrees <= (settings.hold_until_deg if last == "hold" else settings.hold_within_deg)


def _says_hold(pose: Pose, settings: Guidance, last: Manoeuvre | None) -> bool:
    """The frame's own distance has a veto, at twice the bound because one frame is noisy."""
    return _is_near(max(pose.remaining_deg, pose.distance_deg / 2), settings, last)


def _asked_pose(asking: Asking, evidence: Evidence) -> Pose:
    tilt, rock, twist = asking.turn_deg
    turn = cues.Turn.of_degrees((asking.side * tilt, rock, asking.side * twist), _SPREAD_DEG)
    return Pose(turn, math.hypot(tilt, twist), math.hypot(evidence.tilt_deg, evidence.nod_deg), bool(asking.side))


def _of_search(cue: Cue) -> Cue:
    return cue.model_copy(update={"source": "search"})
