"""Places calipers on a frame's outline, and turns calipers into lengths. A ratio of areas needs no calipers.

Calipers are in pixels, so a length can follow a scale that comes later or is corrected.
"""

import math
from collections.abc import Collection
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike
from pydantic import TypeAdapter

from sonoguide.anatomy import UNKNOWN, plane_in_words, records
from sonoguide.anatomy.records import Anatomy, AreaRatio
from sonoguide.arrays import Points
from sonoguide.imaging.shapes import ELLIPSE_POINTS, Ellipse, fit_ellipse
from sonoguide.messages import Measurement, Outline, Plane, Point, Ratio, Withheld
from sonoguide.records import StateRecord
from sonoguide.releases.manifest import Scoring
from sonoguide.step.fitting import NotMeasurable, whole_ellipse, whole_shaft
from sonoguide.step.segmentation import Segmentation

NO_SCALE = "There is no scale. Give the pixel size."
IMPOSSIBLE = "No fetus has the size that this would give. Check the pixel size."
INTERVAL_Z = NormalDist().inv_cdf(0.95)  # half of a 90% interval, in standard deviations

_NOT_IN_RELEASE = "This release does not measure the {}."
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
    """The calipers or the ratio of one frame, or the reason why there are none."""

    calipers: tuple[Calipers, ...] = ()
    reason: str | None = None
    frame_height: int | None = None
    ratio: float | None = None  # of the anatomy's two areas, calibrated

    @property
    def is_measured(self) -> bool:
        """Whether it has calipers or a ratio."""
        return bool(self.calipers or self.ratio)

    def find(self, name: str) -> Calipers | None:
        """Returns the calipers of one measurement, if the frame has them."""
        return next((each for each in self.calipers if each.name == name), None)


def outlines_of(anatomy: Anatomy, visible: Collection[str], segmentation: Segmentation) -> list[Outline]:
    """Returns the outlines of the visible landmarks. One that should be an ellipse, and nearly is, is drawn as one."""
    outlines = []
    for landmark in (landmark for landmark in anatomy.landmarks if landmark.name in visible):
        if (points := segmentation.likeliest_outline(landmark)) is None:
            continue
        ellipse = fit_ellipse(points[segmentation.in_frame(points)]) if landmark.shape == "ellipse" else None
        if ellipse is not None and ellipse.misfit <= landmark.max_misfit:
            points = ellipse.points
        thinned = points[:: max(len(points) // ELLIPSE_POINTS, 1)].clip(0, segmentation.crop.frame)
        outlines.append(Outline(name=landmark.name, points=to_points(thinned.round(1))))
    return outlines


def mark(anatomy: Anatomy, plane: Plane, segmentation: Segmentation | None, scoring: Scoring) -> Marking:
    """Places the anatomy's calipers, and takes its ratio. With no `segmentation`, its outline is not visible."""
    try:
        _check_plane(anatomy, plane, scoring)
        if segmentation is None:
            raise NotMeasurable(f"The {anatomy.name} is not seen clearly.")
        ends = _ends(anatomy, segmentation) if anatomy.measurements else {}
        ratio = None
        if anatomy.ratio:
            ratio = round(
                _ratio(anatomy, anatomy.ratio, segmentation) * scoring.calibrations[anatomy.ratio.name].scale, 5
            )
    except NotMeasurable as reason:
        return Marking(reason=str(reason))
    calipers = []
    for kind in anatomy.measurements:
        # The calibration moves the calipers, so that a length is always just what its calipers show.
        centre = ends[kind.along].mean(axis=0)
        calipers.append(
            Calipers.at(kind.name, centre + (ends[kind.along] - centre) * scoring.calibrations[kind.name].scale)
        )
    return Marking(tuple(calipers), frame_height=segmentation.crop.frame.height, ratio=ratio)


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


def ratio_of(anatomy: Anatomy, marking: Marking, scoring: Scoring) -> tuple[Ratio | None, str | None]:
    """Returns the anatomy's ratio, or the reason why it is absent. Both are None for an anatomy that has no ratio."""
    if anatomy.ratio is None:
        return None, None
    if (calibration := scoring.calibrations.get(anatomy.ratio.name)) is None:
        return None, _NOT_IN_RELEASE.format(anatomy.name)
    if marking.ratio is None:
        return None, marking.reason
    margin = marking.ratio * INTERVAL_Z * calibration.error
    return Ratio(value=marking.ratio, low=max(marking.ratio - margin, 0), high=marking.ratio + margin), None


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
    except NotMeasurable:
        return {}
    return {kind.name: Calipers.at(kind.name, ends[kind.along]).pixels for kind in anatomy.measurements}


def raw_ratio(anatomy: Anatomy, segmentation: Segmentation) -> float | None:
    """Returns the uncalibrated ratio, whatever the plane, or None if the outlines give none."""
    try:
        return _ratio(anatomy, anatomy.ratio, segmentation) if anatomy.ratio else None
    except NotMeasurable:
        return None


def ellipse_ends(ellipse: Ellipse) -> dict[str, Points]:
    """Returns the calipers of each thing that can be measured along an ellipse."""
    both = np.concatenate([ellipse.long_axis, ellipse.short_axis])
    return {"perimeter": both, "long_axis": ellipse.long_axis, "short_axis": ellipse.short_axis}


def to_points(points: ArrayLike) -> list[Point]:
    """Returns pairs of x and y as the points of a message."""
    return _POINTS.validate_python([{"x": x, "y": y} for x, y in np.asarray(points).tolist()])


def _check_plane(anatomy: Anatomy, plane: Plane, scoring: Scoring) -> None:
    """Refuses any plane but the measured ones, since an oblique or glancing cut gives a wrong length."""
    if any(each.name not in scoring.calibrations for each in anatomy.figures):
        raise NotMeasurable(_NOT_IN_RELEASE.format(anatomy.name))
    allowed = " or ".join(map(plane_in_words, anatomy.measured_planes))
    if plane.label not in anatomy.measured_planes:
        shown = "no plane" if plane.label == UNKNOWN else f"the {plane_in_words(plane.label)} plane"
        raise NotMeasurable(f"It is measured only on the {allowed} plane, and this frame shows {shown}.")
    if sum(plane.probabilities.get(label, 0) for label in anatomy.measured_planes) < scoring.min_to_measure:
        raise NotMeasurable(f"It is not sure enough that this is the {allowed} plane.")


def _ends(anatomy: Anatomy, segmentation: Segmentation) -> dict[str, Points]:
    if anatomy.outline.shape == "ellipse":
        return ellipse_ends(whole_ellipse(anatomy.outline, segmentation))
    return {"long_axis": whole_shaft(anatomy.outline, segmentation)}


def _ratio(anatomy: Anatomy, kind: AreaRatio, segmentation: Segmentation) -> float:
    outer, inner = (whole_ellipse(landmark, segmentation) for landmark in (anatomy.outline, kind.inner))
    if not outer.contains(inner):
        raise NotMeasurable(f"The outline of the {kind.inner.name} does not lie inside that of the {anatomy.name}.")
    return inner.area / outer.area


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
