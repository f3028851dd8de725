"""Collects what one frame says about the target, for guidance to use."""

import math

from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Floats
from sonoguide.guidance.belief import Evidence
from sonoguide.releases.contract import POSE_UNIT_DEG, Layout
from sonoguide.step.assessment import Assessment

_PIVOT_ABOVE_IMAGE = 0.05  # of its height
# Beyond these log odds, a reading says no more about the place.
_LANDMARK_ODDS = (-10, 5)
_LABEL_ODDS = (-5, 5)


def evidence_of(target: Anatomy, assessment: Assessment, features: Floats, layout: Layout) -> Evidence:
    """Returns the evidence in a frame's assessment and in the encoder's `features`.

    The numbers are rounded, so that engines which differ in their last digits lead to the same particles.
    """
    is_visible = assessment.anatomy is target and target.outline.name in assessment.visible
    is_on_screen = is_visible and assessment.plane.label in target.measured_planes

    width, height = assessment.cropped.crop.window.size
    x, y = features[layout["points"]][:2].tolist()
    across, down = features[layout["facing"]].tolist()
    elevation, nod = (POSE_UNIT_DEG * features[layout["pose"]]).tolist()
    bearing = math.atan2(x * width, (y + 0.5 + _PIVOT_ABOVE_IMAGE) * height)
    label = sum(assessment.plane.probabilities.get(name, 0) for name in target.measured_planes)
    wanted = target.standard_plane.landmarks[: 1 if assessment.is_early else None]
    visibility = assessment.visibility
    faintest = min((visibility[name] for name in wanted if name in visibility), default=label)
    twist = -nod * math.tanh(2.5 * across)  # it fades to zero where the fetus's front and back look alike
    readings = elevation, twist, _log_odds(faintest, *_LANDMARK_ODDS), _log_odds(label, *_LABEL_ODDS)
    return Evidence(
        is_visible,
        is_on_screen,
        assessment.is_good_for(target),
        is_on_screen and not assessment.lacks(assessment.plane.label) and bool(assessment.faults),
        tuple(round(reading, 1) for reading in readings),
        (round(math.degrees(bearing), 1), round(math.degrees(math.atan2(-down, across)), 1)),
        "doubtful" in assessment.faults,
    )


def _log_odds(chance: float, low: float, high: float) -> float:
    return max(low, min(high, math.log((chance + 1e-9) / (1 - min(chance, 1) + 1e-9))))
