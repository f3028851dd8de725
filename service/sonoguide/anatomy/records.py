"""The records that describe an anatomy: its planes, landmarks, measurements and phantom."""

from typing import Literal, NamedTuple

Vector = tuple[float, float, float]

FLUID = 0.03  # the brightness of fluid in the phantom


class Landmark(NamedTuple):
    """A structure that the models outline."""

    name: str
    shape: Literal["ellipse", "shaft", "region"]
    min_area: float  # as a share of the crop; anything smaller is noise
    aliases: str = ""  # a pattern for what else annotators call it, in lower case
    abbreviation: str | None = None  # as it is written in a sentence, if its name is one
    is_plural: bool = False
    max_misfit: float = 0.04  # how far its outline may lie from an ellipse, as a share of the radius


class PlanePose(NamedTuple):
    """Where a plane lies from the one that guidance leads to. Model-labelled from textbook geometry."""

    elevation_deg: float = 0
    nod_deg: float = 0
    slack_deg: float = 0


class Plane(NamedTuple):
    """A standard view of an anatomy."""

    label: str
    landmarks: tuple[str, ...]  # those that a good view of it shows
    measured: bool = True
    pose: PlanePose = PlanePose()


class Measurement(NamedTuple):
    """A length that is read off the anatomy's outline."""

    name: str
    title: str
    loinc: str  # its code in a DICOM structured report
    along: Literal["perimeter", "long_axis", "short_axis"]
    plausible_mm: tuple[float, float]  # from the 9th week to past term
    repeatability: float  # the standard deviation of one sonographer's repeats, as a share of the length
    reproducibility: float  # the same, of the difference between two sonographers
    convention: str | None = None  # where the calipers go, if clinics differ on that


class AreaRatio(NamedTuple):
    """The area of an inner landmark's ellipse, as a share of the area of the anatomy's own."""

    name: str
    title: str
    loinc: str
    inner: Landmark


class Part(NamedTuple):
    """An ellipsoid of the phantom, in half-lengths of the anatomy.

    x runs front to back, y towards the feet and z from side to side. The standard plane is y = 0.
    """

    centre: Vector
    radii: Vector
    echo: float
    wall: float = 0.0  # thickness of a bright outline
    paired: bool = False  # has a twin across the midline
    landmark: str | None = None  # the one whose mask it is


class Phantom(NamedTuple):
    """A simulated anatomy of ellipsoids. Some just touch the plane from each side, so that a slight twist shows."""

    radii: Vector
    gaze_points: tuple[Part, Part]  # where an expert looks
    parts: tuple[Part, ...]  # painted in order


class Anatomy(NamedTuple):
    """Everything that Sonoguide knows of one part of the fetus."""

    name: str
    planes: tuple[Plane, ...]  # guidance leads to the first
    landmarks: tuple[Landmark, ...]  # the first is the anatomy's own outline
    measurements: tuple[Measurement, ...]
    level_within_deg: float | None  # how far its long axis may slope, if it has one
    has_midline: bool  # a bright line through its first inner landmark, and the only thing that shows above the plane
    phantom: Phantom
    evidence: tuple[str, ...] = ()  # the landmarks without which it is not measured, as the section may be wrong
    ratio: AreaRatio | None = None
    max_off_centre: float = 0.16  # as a share of the image's width; 99% of experts' stills lie within it

    def plane(self, label: str) -> Plane:
        """Returns its plane of this label, or its standard plane if it has none."""
        return next((plane for plane in self.planes if plane.label == label), self.standard_plane)

    @property
    def standard_plane(self) -> Plane:
        """The plane that guidance leads to."""
        return self.planes[0]

    @property
    def outline(self) -> Landmark:
        """The landmark that is measured."""
        return self.landmarks[0]

    @property
    def main_length(self) -> Measurement | None:
        """The length that stands for its size, if it has any."""
        return self.measurements[0] if self.measurements else None

    @property
    def figures(self) -> tuple[Measurement | AreaRatio, ...]:
        """All that is measured of it: its lengths, and its ratio."""
        return (*self.measurements, self.ratio) if self.ratio else self.measurements

    @property
    def measured_planes(self) -> tuple[str, ...]:
        """The labels of the planes on which it may be measured."""
        return tuple(plane.label for plane in self.planes if plane.measured)
