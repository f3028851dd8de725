"""What one frame says of the target, as learnt from hundreds of real patients, beside a pose learnt from a few."""

import math
from typing import NamedTuple

from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Floats
from sonoguide.inference.assessment import Assessment
from sonoguide.releases.contract import POSE_UNIT_DEG, Layout

_PIVOT_ABOVE_IMAGE = 0.05  # of its height


class Sighting(NamedTuple):
    """Of a landmark that lies in the standard plane."""

    level: float  # its visibility, from 0 to 1
    bearing: float  # in radians from the beam's axis, positive to the right; known even where it does not show


class Evidence(NamedTuple):
    is_on_screen: bool  # a plane of the target that can be measured
    is_complete: bool  # that, with every landmark of the standard plane
    is_standard: bool  # that, and labelled as the standard plane
    sightings: tuple[Sighting, ...] = ()  # two, or none if the target has no such pair
    tilt_deg: float = 0  # to the target by the pose, if the fetus's feet lie towards the probe's +y
    bearing: float = 0  # of the anatomy's centre
    nod_deg: float = 0
    facing: float = 0  # positive if the fetus's back is to the right


def evidence_of(target: Anatomy, assessment: Assessment, features: Floats, layout: Layout) -> Evidence:
    """Reads the encoder's `features`. The second and third of its points are the phantom's `gaze_points`."""
    label = assessment.plane.label
    is_on_screen = label in target.measured_planes and target.outline.name in assessment.visible
    wanted = set(target.standard_plane.landmarks).intersection(layout.landmarks)
    is_complete = label in target.measured_planes and wanted <= assessment.visible

    width, height = assessment.cropped.crop.window.size
    visibility = dict(zip(layout.landmarks, features[layout["visibility"]].tolist(), strict=True))
    points = features[layout["points"]].reshape(-1, 2).tolist()
    centre, *bearings = (math.atan2(x * width, (y + 0.5 + _PIVOT_ABOVE_IMAGE) * height) for x, y in points)
    sightings = tuple(
        Sighting(visibility[part.landmark], bearing)
        for part, bearing in zip(target.phantom.gaze_points, bearings, strict=True)
        if part.landmark in visibility
    )
    elevation, nod = (POSE_UNIT_DEG * features[layout["pose"]]).tolist()
    return Evidence(
        is_on_screen,
        is_complete,
        is_complete and label == target.standard_plane.label,
        sightings if len(sightings) == 2 else (),
        elevation,
        centre,
        nod,
        features[layout["facing"].start].item(),
    )
