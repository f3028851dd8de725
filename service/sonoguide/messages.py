"""What clients send and receive. REST serves these as JSON, and the gRPC messages mirror them."""

import base64
import math
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, model_validator

from sonoguide import limits
from sonoguide.vocabulary import Target

TimeUs = Annotated[int, Field(ge=-(2**53), le=2**53, description="Microseconds on the sender's clock.")]
PixelSize = Annotated[float, Field(gt=0, le=10, description="The side of one square pixel, in millimetres.")]
# Pydantic's own base64 is the URL-safe kind, which a browser's atob() refuses.
Binary = Annotated[bytes, PlainSerializer(lambda data: base64.b64encode(data).decode(), str, when_used="json")]
Matrix = list[list[float]]

ProbeStatus = Literal["ok", "frozen", "unfamiliar_imagery", "no_imu", "warming_up", "sweep_needed"]
GazeStatus = Literal["ok", "frozen", "unfamiliar_imagery", "no_gaze", "warming_up"]
Manoeuvre = Literal["tilt", "rock", "twist", "hold", "sweep"]
Direction = Literal["away", "towards", "right", "left", "clockwise", "anticlockwise"]


class Message(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        val_json_bytes="base64",
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


class Quaternion(Message):
    w: float
    x: float
    y: float
    z: float


class Point(Message):
    x: float
    y: float


class RawImage(Message):
    width: int = Field(gt=0)
    height: int = Field(gt=0)
    pixels: Binary
    """8-bit grey, row by row from the top left."""

    @model_validator(mode="after")
    def _fills_its_size(self) -> Self:
        if len(self.pixels) != self.width * self.height:
            raise ValueError("pixels must hold width × height bytes")
        return self


class Frame(Message):
    time_us: TimeUs
    encoded: Binary | None = None
    """A PNG or JPEG."""
    raw: RawImage | None = None
    frozen: bool = False
    """The scanner is in freeze mode."""

    @model_validator(mode="after")
    def _has_one_image(self) -> Self:
        if (self.encoded is None) == (self.raw is None):
            raise ValueError("give either encoded or raw")
        return self


class ImuSample(Message):
    time_us: TimeUs
    orientation: Quaternion
    """Maps the probe frame to any fixed world frame."""

    @model_validator(mode="after")
    def _is_a_rotation(self) -> Self:
        q = self.orientation
        if abs(math.hypot(q.w, q.x, q.y, q.z) - 1) > limits.QUATERNION_NORM_ERROR:
            raise ValueError("orientation must have unit length")
        return self


class GazeSample(Message):
    """Fractions of the frame from its top left. A sample that is null, NaN or off the image counts as lost."""

    time_us: TimeUs
    x: float | None = Field(allow_inf_nan=True)
    y: float | None = Field(allow_inf_nan=True)


class Include(Message):
    """Extras to put in the step."""

    samples: int = Field(default=0, ge=0, le=limits.DRAWS_PER_STEP)
    """How many samples to draw from each distribution."""
    seed: int = Field(default=0, ge=0, lt=2**64)
    saliency: bool = False
    landmarks: bool = False
    pixel_size_mm: PixelSize | None = None


class Packet(Message):
    sequence: int = Field(ge=0, lt=2**63)
    """Increases from packet to packet, and may skip."""
    frame: Frame | None = None
    imu: list[ImuSample] = Field(default=[], max_length=limits.SENSOR_SAMPLES_PER_PACKET)
    gaze: list[GazeSample] = Field(default=[], max_length=limits.SENSOR_SAMPLES_PER_PACKET)
    include: Include = Include()


class Plane(Message):
    label: str
    probabilities: dict[str, float]


class Skill(Message):
    score: float | None = None
    """From 0 to 1, over the last second. Null for a target that has no skill model."""


class RotationDistribution(Message):
    """A Gaussian over the quaternion r of a turn in the probe frame: after it, the orientation is q · r."""

    mean: Quaternion
    covariance: Matrix
    """4 × 4, in the order w, x, y, z."""
    samples: list[Quaternion] = []


class Cue(Message):
    manoeuvre: Manoeuvre
    direction: Direction | None = None
    degrees: float
    confidence: float | None = None
    """The chance that the direction is right or, for `hold`, that tilt and twist are each within 5°."""


class Probe(Message):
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
    weight: float


class Gaze(Message):
    status: GazeStatus
    next: PointDistribution | None = None
    """Where the tracked eye goes in the next step."""
    centres: list[GazeCentre] | None = None
    """Where an expert would look in the next five steps, likeliest first."""
    saliency: Binary | None = None
    """The centres' density as a grey PNG that covers the frame."""


class Outline(Message):
    name: str
    points: list[Point]
    """A closed polygon in the frame's own pixels."""


class Landmarks(Message):
    outlines: list[Outline]
    missing: list[str]
    head_circumference_mm: float | None = None


class Step(Message):
    sequence: int
    time_us: int | None = None
    release: str
    skipped: bool = False
    """The packet fell between steps: its sensor samples were kept, and the fields below are null."""
    plane: Plane | None = None
    skill: Skill | None = None
    probe: Probe | None = None
    gaze: Gaze | None = None
    landmarks: Landmarks | None = None


class BestFrame(Message):
    time_us: int
    head_circumference_mm: float | None = None
    landmarks: Landmarks | None = None


class Clip(Message):
    steps: list[Step]
    best: BestFrame | None


class NewSession(Message):
    target: Target = "head"


class Session(Message):
    session_id: str


class Problem(Message):
    code: str
    """Stable, for programs."""
    message: str
