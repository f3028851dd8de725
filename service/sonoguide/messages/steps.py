"""The answer that a scanner gets for each packet of a live scan."""

from typing import Literal

from sonoguide.messages.base import Binary, Message, Point, Quaternion
from sonoguide.messages.packets import Region

Matrix = list[list[float]]

ProbeStatus = Literal["ok", "frozen", "unfamiliar_imagery", "mirrored", "no_imu", "warming_up", "sweep_needed"]
GazeStatus = Literal["ok", "frozen", "unfamiliar_imagery", "no_gaze", "warming_up"]
Reset = Literal["gap", "new_target", "new_size", "new_setup", "new_release", "state_lost"]
Fault = Literal[
    "shadow",
    "blur",
    "too_bright",
    "too_dark",
    "too_small",
    "cut_off",
    "too_far_left",
    "too_far_right",
    "oblique",
    "doubtful",
]
ScaleSource = Literal["file", "ruler", "given"]
Manoeuvre = Literal["tilt", "rock", "twist", "hold", "sweep"]  # the last is only in earlier releases' replies
Direction = Literal["away", "towards", "right", "left", "clockwise", "anticlockwise"]


class Plane(Message):
    """The standard plane that a frame shows."""

    label: str
    probabilities: dict[str, float]


class Skill(Message):
    """How well the target's plane is shown."""

    score: float | None = None
    """From 0 to 1, over the last second. Null for a target that has no skill model."""
    missing: list[str] = []
    """The landmarks of the target's plane that this frame does not show."""
    faults: list[Fault] = []
    """What is wrong with this frame, worst first."""


class RotationDistribution(Message):
    """A Gaussian over the quaternion r of a turn in the probe frame: after it, the orientation is q · r."""

    mean: Quaternion
    covariance: Matrix
    """4 × 4, in the order w, x, y, z."""
    samples: list[Quaternion] = []


class Cue(Message):
    """One movement of the probe to ask of the operator."""

    manoeuvre: Manoeuvre
    direction: Direction | None = None
    degrees: float
    confidence: float | None = None
    """The chance that the direction leads towards the plane or, for `hold`, that the cut is a standard one."""
    source: Literal["guidenet", "search"] = "guidenet"
    """`search` if the imagery is unfamiliar or there is no IMU, so that GuideNet gives no `to_target`."""
    explores: bool = False
    """The way to the plane is not known yet, and this small turn is asked for in order to see more."""


class Probe(Message):
    """Advice on how to turn the probe."""

    status: ProbeStatus
    distance_deg: float | None = None
    """The angle to the target plane, estimated from this frame alone."""
    to_target: RotationDistribution | None = None
    next_step: RotationDistribution | None = None
    cue: Cue | None = None


class PointDistribution(Message):
    """A Gaussian over a position, in fractions of the frame."""

    mean: Point
    covariance: Matrix
    samples: list[Point] = []


class GazeCentre(PointDistribution):
    """One place where an expert would look, with its share of their gaze."""

    weight: float


class Gaze(Message):
    """Where the operator will look, and where an expert would."""

    status: GazeStatus
    next: PointDistribution | None = None
    """Where the tracked eye goes in the next step."""
    centres: list[GazeCentre] | None = None
    """Where an expert would look in the next five steps, likeliest first."""
    saliency: Binary | None = None
    """The centres' density as a grey PNG that covers the frame."""


class Outline(Message):
    """The outline of one landmark."""

    name: str
    points: list[Point]
    """A closed polygon in the frame's own pixels."""


class Measurement(Message):
    """A length, exactly as its calipers give it."""

    name: str
    """`hc`, `bpd`, `ofd`, `ac` or `fl`."""
    mm: float
    low_mm: float
    """With `high_mm`, a 90% interval for what a sonographer would measure."""
    high_mm: float
    calipers: list[Point]
    """In the frame's pixels: the two ends of a length, or those of both axes of an ellipse."""
    convention: str | None = None
    """Where the calipers go, for a length that clinics take in several ways. BPD's is "outer to outer"."""


class Withheld(Message):
    """A measurement that was not taken, and the reason."""

    name: str
    reason: str


class Ratio(Message):
    """One ellipse's area as a share of another's. It needs no scale."""

    value: float
    low: float
    """With `high`, a 90% interval for what a person's ellipses would give."""
    high: float


class Landmarks(Message):
    """The outlines and measurements of one frame."""

    outlines: list[Outline]
    """Of the anatomy on screen, whatever the target."""
    missing: list[str]
    """The same as `skill.missing`."""
    head_circumference_mm: float | None = None
    measurements: list[Measurement] = []
    withheld: list[Withheld] = []
    """Why each other measurement of that anatomy was not taken."""
    pixel_size_mm: float | None = None
    scale: ScaleSource | None = None
    """Where the pixel size came from. Both are null if there is none, or if it is in doubt."""
    cardiothoracic_ratio: Ratio | None = None
    """The heart's area over the thorax's."""
    cardiothoracic_ratio_withheld: str | None = None
    """Why there is no ratio. Both are null for another anatomy."""


class Step(Message):
    """The answer to one packet."""

    sequence: int
    time_us: int | None = None
    release: str
    skipped: bool = False
    """The packet fell between steps: its sensor samples were kept, and the fields below are null."""
    dropped: bool = False
    """It was skipped because the service had fallen behind, and a newer frame was waiting."""
    reset: Reset | None = None
    """Why the scan started over at this step."""
    plane: Plane | None = None
    skill: Skill | None = None
    probe: Probe | None = None
    gaze: Gaze | None = None
    landmarks: Landmarks | None = None
    capture: bool = False
    """This frame is the best so far of its plane, and good enough to keep."""
    region: Region | None = None
    """On request, the part of the frame that was taken for the image."""
    notes: list[str] = []
    """What the sender should fix, in words."""
