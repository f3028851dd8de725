"""Finds what is wrong with a frame. A fault is named when its severity passes 1."""

import math
from typing import NamedTuple, cast

from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Floats
from sonoguide.imaging.frames import Size
from sonoguide.messages import Fault
from sonoguide.releases.manifest import Manifest

Severities = dict[Fault, float]

REMEDIES: dict[Fault, str] = {
    "shadow": "A shadow hides part of the image. Add gel, and slide the probe past whatever casts it.",
    "blur": "The image is blurred. Hold the probe still, and set the focus at the anatomy's depth.",
    "too_bright": "The image is too bright. Turn the gain down until fluid is black.",
    "too_dark": "The image is too dark. Turn the gain up.",
    "too_small": "The anatomy is too small. Zoom in, or lessen the depth, until it fills a third of the image.",
    "cut_off": "Part of the anatomy is outside the image. Zoom out, or bring it to the middle.",
    "too_far_left": "The anatomy lies to the left. Slide the probe towards the image's left to centre it.",
    "too_far_right": "The anatomy lies to the right. Slide the probe towards the image's right to centre it.",
    "oblique": "The midline or the bone slopes. Rock the probe, heel to toe, until it lies level.",
    "doubtful": "This may be another view, such as a spine, a forearm or the kidneys. Find the standard plane again.",
}

PLACEMENT: tuple[Fault, ...] = ("too_small", "too_far_left", "too_far_right", "oblique")
MOMENTS = 5  # for each target's outline: its centre's x and y, then its second moments xx, xy and yy

# As a share of the image's width. With the tissue around it, the anatomy then fills a third.
_MIN_SPAN = {"ellipse": 0.28, "shaft": 0.2, "region": 0.28}
_LENGTH_PER_SPREAD = {"ellipse": 4, "shaft": math.sqrt(12), "region": 4}
_MIN_ELONGATION = 1.15  # a rounder outline has no clear direction
_LEVEL_PER_SEVERITY = 0.25
_HARMLESS_SEVERITY = 0.3
_COST_PER_SEVERITY = 0.25


class Extent(NamedTuple):
    """Where an outline lies, from the middle of the image, and its shape. Lengths are in widths of the image."""

    x: float
    y: float  # this one in heights of the image
    length: float
    roundness: float  # its breadth over its length
    slope_deg: float


def image_faults(features: Floats, manifest: Manifest) -> Severities:
    """Returns the severities that the encoder gives, which do not depend on the anatomy."""
    contract = manifest.contract
    limits = manifest.scoring.fault_limits
    levels = zip(contract.faults, features[contract["faults"]].tolist(), strict=True)
    return {cast(Fault, name): _severity(level, limits[name]) for name, level in levels if name in limits}


def extent_of(features: Floats, manifest: Manifest, anatomy: Anatomy, window: Size) -> Extent | None:
    """Returns a visible anatomy's extent, or None if the release's encoder does not give its outline's moments."""
    start = MOMENTS * manifest.contract.targets.index(anatomy.name)
    if not (moments := features[manifest.contract["outlines"]][start : start + MOMENTS].tolist()):
        return None
    x, y, xx, xy, yy = moments
    flatness = window.height / window.width
    xy *= flatness
    yy *= flatness**2
    unevenness = math.hypot((xx - yy) / 2, xy)
    long_spread, short_spread = (math.sqrt(max((xx + yy) / 2 + sign * unevenness, 1e-9)) for sign in (1, -1))
    slope_deg = abs(math.degrees(math.atan2(2 * xy, xx - yy))) / 2
    length = _LENGTH_PER_SPREAD[anatomy.outline.shape] * long_spread
    return Extent(x, y, length, short_spread / long_spread, slope_deg)


def placement_faults(extent: Extent, anatomy: Anatomy) -> Severities:
    """Returns the severities that follow from the anatomy's size, position and slope."""
    severities: Severities = {
        "too_small": (_MIN_SPAN[anatomy.outline.shape] / extent.length) ** 2,
        "too_far_left" if extent.x < 0 else "too_far_right": abs(extent.x) / anatomy.max_off_centre,
    }
    if anatomy.level_within_deg is not None and _MIN_ELONGATION * extent.roundness < 1:
        severities["oblique"] = extent.slope_deg / anatomy.level_within_deg
    return severities


def named(severities: Severities) -> list[Fault]:
    """Returns the faults that are severe enough to name, worst first."""
    return sorted((name for name, level in severities.items() if level > 1), key=lambda name: -severities[name])


def quality_factor(severities: Severities) -> float:
    """Returns the factor, from 0 to 1, by which its faults lower a frame's score."""
    return math.exp(
        -_COST_PER_SEVERITY * sum(max(level - _HARMLESS_SEVERITY, 0) ** 1.5 for level in severities.values())
    )


def _severity(level: float, limit: float) -> float:
    """Scales a level so that its limit is 1. Above the limit, all faults grow at the same rate."""
    return level / limit if level <= limit else 1 + (level - limit) / _LEVEL_PER_SEVERITY
