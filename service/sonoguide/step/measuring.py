"""The one rule for what may be measured in a frame, and the measurements. The scan's target plays no part in it."""

import math
from collections.abc import Collection
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from sonoguide.anatomy import records
from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Points
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.shapes import ELLIPSE_POINTS, fit_ellipse, fit_shaft
from sonoguide.messages import Measurement, Outline, Plane, Point, Withheld
from sonoguide.releases.manifest import Calibration, Scoring
from sonoguide.step.segmentation import Segmentation

PixelSize = tuple[float, float]  # width and height, in millimetres

NO_SCALE = "There is no scale. Give the pixel size."

_MAX_UNSEEN = 0.15  # of an ellipse, beyond the frame or the sector
_MAX_MISFIT = 0.04  # of an outline from its ellipse, as a share of the radius
_MIN_SLENDERNESS = 4.0
_STEEPEST_SHAFT_DEG = 55  # along the beam a bone looks shorter than it is
_SHALLOWEST_IMAGE_MM = 20  # the depth of the whole image
_INTERVAL_Z = NormalDist().inv_cdf(0.95)
_POINTS = TypeAdapter(list[Point])  # quicker than making each


class _Withholding(Exception):
    """Its text is the reason."""


class _Length(NamedTuple):
    mm: float
    calipers: Points  # in millimetres too


def outlines_of(anatomy: Anatomy, visible: Collection[str], segmentation: Segmentation) -> list[Outline]:
    """Of the landmarks that the frame shows. What should be an ellipse, and nearly is, is drawn as one."""
    outlines = []
    for landmark in (landmark for landmark in anatomy.landmarks if landmark.name in visible):
        if (points := segmentation.likeliest_outline(landmark)) is None:
            continue
        ellipse = fit_ellipse(points[segmentation.in_frame(points)]) if landmark.shape == "ellipse" else None
        if ellipse is not None and ellipse.misfit <= _MAX_MISFIT:
            points = ellipse.points
        thinned = points[:: max(len(points) // ELLIPSE_POINTS, 1)]
        outlines.append(Outline(name=landmark.name, points=_in_message(thinned, segmentation.crop)))
    return outlines


def measure(
    anatomy: Anatomy, plane: Plane, segmentation: Segmentation | None, pixel_size: PixelSize | None, scoring: Scoring
) -> tuple[list[Measurement], list[Withheld]]:
    """Each of the anatomy's measurements, or why none is given. With no `segmentation`, its outline is not visible."""
    try:
        _check_plane(anatomy, plane, scoring)
        if segmentation is None:
            raise _Withholding(f"The {anatomy.name} is not seen clearly.")
        lengths = _lengths(anatomy, segmentation, pixel_size or (1, 1))
        if pixel_size is None:
            raise _Withholding(NO_SCALE)
        return [
            _measurement(each, lengths[each.along], scoring.calibrations[each.name], segmentation.crop, pixel_size)
            for each in anatomy.measurements
        ], []
    except _Withholding as reason:
        return [], withheld(anatomy, str(reason))


def withheld(anatomy: Anatomy, reason: str) -> list[Withheld]:
    """All of its measurements, for one reason."""
    return [Withheld(name=each.name, reason=reason) for each in anatomy.measurements]


def raw_lengths(anatomy: Anatomy, segmentation: Segmentation) -> dict[str, float]:
    """In pixels and uncalibrated, whatever the plane; none if the outline would not be measured. For calibration."""
    try:
        lengths = _lengths(anatomy, segmentation, (1, 1))
    except _Withholding:
        return {}
    return {each.name: lengths[each.along].mm for each in anatomy.measurements}


def _lengths(anatomy: Anatomy, segmentation: Segmentation, pixel_size: PixelSize) -> dict[str, _Length]:
    if (outline := segmentation.outline(anatomy.outline)) is None:
        raise _Withholding(f"The outline of the {anatomy.name} is not clear.")
    read = _ellipse_lengths if anatomy.outline.shape == "ellipse" else _shaft_lengths
    return read(anatomy, outline, segmentation, pixel_size)


def _check_plane(anatomy: Anatomy, plane: Plane, scoring: Scoring) -> None:
    """A length from an oblique or glancing cut would be a wrong one."""
    if any(each.name not in scoring.calibrations for each in anatomy.measurements):
        raise _Withholding(f"This release does not measure the {anatomy.name}.")
    allowed = anatomy.measured_planes
    if plane.label not in allowed:
        raise _Withholding(f"It is measured only on the plane {' or '.join(allowed)}, and this is {plane.label}.")
    if sum(plane.probabilities.get(label, 0) for label in allowed) < scoring.min_to_measure:
        raise _Withholding(f"It is not sure enough that this is the plane {' or '.join(allowed)}.")


def _ellipse_lengths(
    anatomy: Anatomy, outline: Points, segmentation: Segmentation, pixel_size: PixelSize
) -> dict[str, _Length]:
    ellipse = fit_ellipse(outline[segmentation.in_frame(outline)] * pixel_size)
    if ellipse is None or ellipse.misfit > _MAX_MISFIT:
        raise _Withholding(f"The outline of the {anatomy.name} is not a closed ellipse.")
    if (~segmentation.in_sector(ellipse.points / pixel_size)).mean() > _MAX_UNSEEN:
        raise _Withholding(f"Part of the {anatomy.name} is cut off.")
    return {
        "perimeter": _Length(ellipse.perimeter, np.concatenate([ellipse.long_axis, ellipse.short_axis])),
        "long_axis": _between(ellipse.long_axis),
        "short_axis": _between(ellipse.short_axis),
    }


def _shaft_lengths(
    anatomy: Anatomy, outline: Points, segmentation: Segmentation, pixel_size: PixelSize
) -> dict[str, _Length]:
    shaft = fit_shaft(outline * pixel_size)
    if shaft.slenderness < _MIN_SLENDERNESS:
        raise _Withholding(f"The {anatomy.name} does not show as one long bone with two ends.")
    just_beyond = shaft.ends + 0.06 * (shaft.ends - shaft.ends[::-1])
    if not segmentation.in_sector(just_beyond / pixel_size).all():
        raise _Withholding(f"An end of the {anatomy.name} is cut off.")
    if shaft.slope_deg > _STEEPEST_SHAFT_DEG:
        raise _Withholding(f"The {anatomy.name} is too far from level.")
    return {"long_axis": _between(shaft.ends)}


def _measurement(
    kind: records.Measurement, length: _Length, calibration: Calibration, crop: Crop, pixel_size: PixelSize
) -> Measurement:
    mm = length.mm * calibration.scale
    depth_mm = crop.frame.height * pixel_size[1]
    if not (kind.plausible_mm[0] <= mm <= kind.plausible_mm[1] and depth_mm >= _SHALLOWEST_IMAGE_MM):
        raise _Withholding("No fetus has the size that this would give. Check the pixel size.")
    # The segmenter learnt one way of marking, so it agrees with a stranger no better than a colleague would.
    margin = mm * _INTERVAL_Z * max(math.hypot(calibration.error, kind.repeatability), kind.reproducibility)
    calipers = _in_message(length.calipers / pixel_size, crop)
    return Measurement(name=kind.name, mm=mm, low_mm=mm - margin, high_mm=mm + margin, calipers=calipers)


def _between(ends: Points) -> _Length:
    return _Length(float(np.linalg.norm(ends[1] - ends[0])), ends)


def _in_message(points: Points, crop: Crop) -> list[Point]:
    return _POINTS.validate_python([{"x": x, "y": y} for x, y in points.clip(0, crop.frame).round(1).tolist()])
