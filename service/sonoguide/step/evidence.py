"""Collects what one frame says about the target, for guidance to use."""

import math
from statistics import fmean

from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Floats
from sonoguide.guidance.evidence import Evidence
from sonoguide.releases.contract import POSE_UNIT_DEG, Layout
from sonoguide.step.assessment import Assessment

_PIVOT_ABOVE_IMAGE = 0.05  # of its height
_MIN_QUALITY_TO_SEARCH = 0.05
_ROUNDNESS_POWER = 6  # a cut 20° off a trunk's section is only 6% longer


def evidence_of(target: Anatomy, assessment: Assessment, features: Floats, layout: Layout) -> Evidence:
    """Returns the evidence in a frame's assessment and in the encoder's `features`."""
    label = assessment.plane.label
    is_on_screen = label in target.measured_planes and target.outline.name in assessment.visible
    wanted = set(target.standard_plane.landmarks).intersection(layout.landmarks)
    is_complete = label in target.measured_planes and wanted <= assessment.visible

    width, height = assessment.cropped.crop.window.size
    x, y = features[layout["points"]][:2].tolist()
    elevation, nod = (POSE_UNIT_DEG * features[layout["pose"]]).tolist()
    visibility = dict(zip(layout.landmarks, features[layout["visibility"]].tolist(), strict=True))
    quality = _quality(target, assessment, visibility)
    # Far off the plane a label can be right by chance.
    is_promising = (is_on_screen or bool(wanted and wanted <= assessment.visible)) and quality >= _MIN_QUALITY_TO_SEARCH
    return Evidence(
        is_on_screen,
        is_complete,
        is_complete and label == target.standard_plane.label,
        quality,
        elevation,
        math.atan2(x * width, (y + 0.5 + _PIVOT_ABOVE_IMAGE) * height),
        nod,
        features[layout["facing"].start].item(),
        target.telling_tilts_deg,
        is_promising,
    )


def _quality(target: Anatomy, assessment: Assessment, visibility: dict[str, float]) -> float:
    """Scores how clear the label and the landmarks are, times a bone's length or an abdomen's roundness."""
    # An ellipse shows far from the plane too.
    inner = (each.name for each in target.landmarks if each.shape != "ellipse" and each.name in visibility)
    clarity = fmean(
        [assessment.plane.probabilities.get(target.standard_plane.label, 0), *map(visibility.__getitem__, inner)]
    )
    extent = assessment.extent if assessment.anatomy is target else None
    if extent is not None and target.outline.shape == "shaft":
        return clarity**2 * min(extent.length, 1)
    if extent is not None and target.level_within_deg is None:
        return clarity**2 * extent.roundness**_ROUNDNESS_POWER
    return clarity**2 * (assessment.anatomy is target)
