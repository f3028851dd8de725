"""What one frame says of the target, as learnt from hundreds of real patients, beside a pose learnt from a few."""

import math
from statistics import fmean
from typing import NamedTuple

from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Floats
from sonoguide.inference.assessment import Assessment
from sonoguide.releases.contract import POSE_UNIT_DEG, Layout

_PIVOT_ABOVE_IMAGE = 0.05  # of its height
_LEAST_PROMISE = 0.05
_ROUNDNESS_POWER = 6  # a cut 20° off a trunk's section is only 6% longer


class Evidence(NamedTuple):
    is_on_screen: bool  # a plane of the target that can be measured
    is_complete: bool  # that, with every landmark of the standard plane
    is_standard: bool  # that, and labelled as the standard plane
    quality: float = 0  # from 0 to 1, and highest on the plane; the pose plays no part in it
    tilt_deg: float = 0  # to the target by the pose, if the fetus's feet lie towards the probe's +y
    bearing: float = 0  # of the anatomy's centre, in radians from the beam's axis, positive to the right
    nod_deg: float = 0
    facing: float = 0  # positive if the fetus's back is to the right
    telling_tilts_deg: tuple[float, float] | None = None  # the target's, if the pose may be blind to twist elsewhere
    is_promising: bool = False  # near enough the plane to search from


def twist_of(nod_deg: float, facing: float) -> float:
    """To the target, if the fetus's feet lie towards the probe's +y. It fades where front and back look alike."""
    return -nod_deg * math.tanh(2.5 * facing)


def evidence_of(target: Anatomy, assessment: Assessment, features: Floats, layout: Layout) -> Evidence:
    """Reads the encoder's `features`."""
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
    is_promising = (is_on_screen or bool(wanted and wanted <= assessment.visible)) and quality >= _LEAST_PROMISE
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
    """How plain the label and the landmarks are, and how long a bone is, or how round a section that has no axis."""
    # An ellipse shows far from the plane too.
    telling = (each.name for each in target.landmarks if each.shape != "ellipse" and each.name in visibility)
    plainness = fmean(
        [assessment.plane.probabilities.get(target.standard_plane.label, 0), *map(visibility.__getitem__, telling)]
    )
    extent = assessment.extent if assessment.anatomy is target else None
    if extent is not None and target.outline.shape == "shaft":
        return plainness**2 * min(extent.length, 1)
    if extent is not None and target.level_within_deg is None:
        return plainness**2 * extent.roundness**_ROUNDNESS_POWER
    return plainness**2 * (assessment.anatomy is target)
