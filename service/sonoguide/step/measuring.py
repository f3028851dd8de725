"""Places calipers on a frame's outline, and turns calipers into lengths.

Calipers are in pixels, so a length can follow a scale that comes later or is corrected.
"""

import math
from collections.abc import Collection
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike
from pydantic import TypeAdapter

from sonoguide.anatomy import UNKNOWN, plane_in_words, records
from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Points
from sonoguide.imaging.shapes import ELLIPSE_POINTS, Ellipse, fit_ellipse, fit_shaft
from sonoguide.messages import Measurement, Outline, Plane, Point, Withheld
from sonoguide.records import StateRecord
from sonoguide.releases.manifest import Scoring
from sonoguide.step.segmentation import Segmentation

NO_SCALE = "There is no scale. Give the pixel size."
IMPOSSIBLE = "No fetus has the size that this would give. Check the pixel size."
INTERVAL_Z = NormalDist().inv_cdf(0.95)  # half of a 90% interval, in standard deviations

_MAX_UNSEEN = 0.15  # the share of an ellipse that may lie outside the frame or the sector
_MAX_MISFIT = 0.04  # an outline's distance from its ellipse, as a share of the radius
_MIN_SLENDERNESS = 4.0
_MAX_SHAFT_SLOPE_DEG = 55  # a bone that lies along the beam looks shorter than it is
_MIN_IMAGE_DEPTH_MM = 20
_POINTS = TypeAdapter(list[Point])  # quicker than making each point


class Calipers(StateRecord, frozen=True, array_like=True):
    """The two ends of a length, or the ends of both axes of an ellipse, in the frame's pixels."""

    name: str
    points: tuple[tuple[float, float], ...]
    by_hand: bool = False

    @classmethod
    def at(cls, name: str, points: ArrayLike, *, by_hand: bool = False) -> "Calipers":
        """Returns calipers at these points, rounded as a client is given them."""
        return cls(name, tuple((x, y) for x, y in np.asarray(points).round(2).tolist()), by_hand)

    @property
    def pixels(self) -> float:
        """The length, or the ellipse's perimeter."""
        return math.dist(*self.points) if len(self.points) == 2 else Ellipse.on_axes(np.array(self.points)).perimeter


class Marking(StateRecord, frozen=True, omit_defaults=True):
    """The calipers on one frame, or the reason why there are none."""

    calipers: tuple[Calipers, ...] = ()
    reason: str | None = None
    frame_height: int | None = None

    def find(self, name: str) -> Calipers | None:
        """Returns the calipers of one measurement, if the frame has them."""
        return next((each for each in self.calipers if each.name == name), None)


class _NotMeasurable(Exception):
    """The frame cannot be measured. The exception's text is the reason."""


def outlines_of(anatomy: Anatomy, visible: Collection[str], segmentation: Segmentation) -> list[Outline]:
    """Returns the outlines of the visible landmarks. One that should be an ellipse, and nearly is, is drawn as one."""
    outlines = []
    for landmark in (landmark for landmark in anatomy.landmarks if landmark.name in visible):
        if (points := segmentation.likeliest_outline(landmark)) is None:
            continue
        ellipse = fit_ellipse(points[segmentation.in_frame(points)]) if landmark.shape == "ellipse" else None
        if ellipse is not None and ellipse.misfit <= _MAX_MISFIT:
            points = ellipse.points
        thinned = points[:: max(len(points) // ELLIPSE_POINTS, 1)].clip(0, segmentation.crop.frame)
        outlines.append(Outline(name=landmark.name, points=to_points(thinned.round(1))))
    return outlines


def mark(anatomy: Anatomy, plane: Plane, segmentation: Segmentation | None, scoring: Scoring) -> Marking:
    """Places the calipers of each of the anatomy's measurements. With no `segmentation`, its outline is not visible."""
    try:
        _check_plane(anatomy, plane, scoring)
        if segmentation is None:
            raise _NotMeasurable(f"The {anatomy.name} is not seen clearly.")
        ends = _ends(anatomy, segmentation)
    except _NotMeasurable as reason:
        return Marking(reason=str(reason))
    calipers = []
    for kind in anatomy.measurements:
        # The calibration moves the calipers, so that a length is always just what its calipers show.
        centre = ends[kind.along].mean(axis=0)
        calipers.append(
            Calipers.at(kind.name, centre + (ends[kind.along] - centre) * scoring.calibrations[kind.name].scale)
        )
    return Marking(tuple(calipers), frame_height=segmentation.crop.frame.height)


def measure(
    anatomy: Anatomy, marking: Marking, pixel_size_mm: float | None, scoring: Scoring, no_scale: str | None = None
) -> tuple[list[Measurement], list[Withheld]]:
    """Returns the anatomy's lengths, and the reason for each that is absent. `no_scale` says why there is no scale."""
    if not marking.calipers or pixel_size_mm is None:
        return [], withheld(anatomy, (no_scale or NO_SCALE) if marking.calipers else str(marking.reason))
    if not is_possible(anatomy, marking, pixel_size_mm):
        return [], withheld(anatomy, IMPOSSIBLE)
    marked = [(kind, marking.find(kind.name)) for kind in anatomy.measurements]
    return (
        [_measurement(kind, calipers, pixel_size_mm, scoring) for kind, calipers in marked if calipers],
        [Withheld(name=kind.name, reason=str(marking.reason)) for kind, calipers in marked if not calipers],
    )


def is_possible(anatomy: Anatomy, marking: Marking, pixel_size_mm: float) -> bool:
    """Returns whether a fetus, and a scanner's image, could have the sizes that this scale gives."""
    if marking.frame_height and marking.frame_height * pixel_size_mm < _MIN_IMAGE_DEPTH_MM:
        return False
    limits = {kind.name: kind.plausible_mm for kind in anatomy.measurements}
    return all(limits[each.name][0] <= each.pixels * pixel_size_mm <= limits[each.name][1] for each in marking.calipers)


def withheld(anatomy: Anatomy, reason: str) -> list[Withheld]:
    """Withholds all of an anatomy's measurements for one reason."""
    return [Withheld(name=each.name, reason=reason) for each in anatomy.measurements]


def raw_lengths(anatomy: Anatomy, segmentation: Segmentation) -> dict[str, float]:
    """Returns the uncalibrated lengths in pixels, whatever the plane, or none if the outline cannot be measured."""
    try:
        ends = _ends(anatomy, segmentation)
    except _NotMeasurable:
        return {}
    return {kind.name: Calipers.at(kind.name, ends[kind.along]).pixels for kind in anatomy.measurements}


def ellipse_ends(ellipse: Ellipse) -> dict[str, Points]:
    """Returns the calipers of each thing that can be measured along an ellipse."""
    both = np.concatenate([ellipse.long_axis, ellipse.short_axis])
    return {"perimeter": both, "long_axis": ellipse.long_axis, "short_axis": ellipse.short_axis}


def to_points(points: ArrayLike) -> list[Point]:
    """Returns pairs of x and y as the points of a message."""
    return _POINTS.validate_python([{"x": x, "y": y} for x, y in np.asarray(points).tolist()])


def _check_plane(anatomy: Anatomy, plane: Plane, scoring: Scoring) -> None:
    """Refuses any plane but the measured ones, since an oblique or glancing cut gives a wrong length."""
    if any(each.name not in scoring.calibrations for each in anatomy.measurements):
        raise _NotMeasurable(f"This release does not measure the {anatomy.name}.")
    allowed = " or ".join(map(plane_in_words, anatomy.measured_planes))
    if plane.label not in anatomy.measured_planes:
        shown = "no plane" if plane.label == UNKNOWN else f"the {plane_in_words(plane.label)} plane"
        raise _NotMeasurable(f"It is measured only on the {allowed} plane, and this frame shows {shown}.")
    if sum(plane.probabilities.get(label, 0) for label in anatomy.measured_planes) < scoring.min_to_measure:
        raise _NotMeasurable(f"It is not sure enough that this is the {allowed} plane.")


def _ends(anatomy: Anatomy, segmentation: Segmentation) -> dict[str, Points]:
    if (outline := segmentation.outline(anatomy.outline)) is None:
        raise _NotMeasurable(f"The outline of the {anatomy.name} is not clear.")
    if anatomy.outline.shape == "ellipse":
        return ellipse_ends(_whole_ellipse(anatomy, outline, segmentation))
    return {"long_axis": _whole_shaft(anatomy, outline, segmentation)}


def _whole_ellipse(anatomy: Anatomy, outline: Points, segmentation: Segmentation) -> Ellipse:
    ellipse = fit_ellipse(outline[segmentation.in_frame(outline)])
    if ellipse is None or ellipse.misfit > _MAX_MISFIT:
        raise _NotMeasurable(f"The outline of the {anatomy.name} is not a closed ellipse.")
    if (~segmentation.in_sector(ellipse.points)).mean() > _MAX_UNSEEN:
        raise _NotMeasurable(f"Part of the {anatomy.name} is cut off.")
    return ellipse


def _whole_shaft(anatomy: Anatomy, outline: Points, segmentation: Segmentation) -> Points:
    shaft = fit_shaft(outline)
    if shaft.slenderness < _MIN_SLENDERNESS:
        raise _NotMeasurable(f"The {anatomy.name} does not show as one long bone with two ends.")
    just_beyond = shaft.ends + 0.06 * (shaft.ends - shaft.ends[::-1])
    if not segmentation.in_sector(just_beyond).all():
        raise _NotMeasurable(f"An end of the {anatomy.name} is cut off.")
    if shaft.slope_deg > _MAX_SHAFT_SLOPE_DEG:
        raise _NotMeasurable(f"The {anatomy.name} is too far from level.")
    return shaft.ends


def _measurement(kind: records.Measurement, calipers: Calipers, pixel_size_mm: float, scoring: Scoring) -> Measurement:
    mm = calipers.pixels * pixel_size_mm
    calibration = None if calipers.by_hand else scoring.calibrations.get(kind.name)
    # The segmenter learnt one way of marking, so it agrees with a stranger no better than a colleague would.
    error = max(math.hypot(calibration.error if calibration else 0, kind.repeatability), kind.reproducibility)
    margin = mm * INTERVAL_Z * error
    return Measurement(
        name=kind.name,
        mm=mm,
        low_mm=mm - margin,
        high_mm=mm + margin,
        calipers=to_points(calipers.points),
        convention=kind.convention,
    )
