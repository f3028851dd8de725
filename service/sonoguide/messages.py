"""What clients send and receive. REST serves these as JSON, and the gRPC messages mirror them."""

import base64
import math
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

from sonoguide import limits
from sonoguide.anatomy import DEFAULT_TARGET, Target

TimeUs = Annotated[int, Field(ge=-(2**53), le=2**53, description="Microseconds on the sender's clock.")]
Seconds = Annotated[float, Field(ge=-1e10, le=1e10)]
PixelSize = Annotated[float, Field(gt=0, le=10, description="The side of one square pixel, in millimetres.")]
AgeDays = Annotated[int, Field(ge=42, le=315, description="The gestational age, from dates or an early scan.")]
# Pydantic's own base64 is the URL-safe kind, which a browser's atob() refuses.
Binary = Annotated[bytes, PlainSerializer(lambda data: base64.b64encode(data).decode(), str, when_used="json")]
Matrix = list[list[float]]

ProbeStatus = Literal["ok", "frozen", "unfamiliar_imagery", "no_imu", "warming_up", "sweep_needed"]
GazeStatus = Literal["ok", "frozen", "unfamiliar_imagery", "no_gaze", "warming_up"]
Reset = Literal["gap", "new_target", "new_size", "new_setup", "new_release", "state_lost"]
Fault = Literal[
    "shadow", "blur", "too_bright", "too_dark", "too_small", "cut_off", "too_far_left", "too_far_right", "oblique"
]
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

    @property
    def wxyz(self) -> tuple[float, float, float, float]:
        return self.w, self.x, self.y, self.z


def _of_unit_length(quaternion: Quaternion) -> Quaternion:
    if abs(math.hypot(*quaternion.wxyz) - 1) > limits.QUATERNION_NORM_ERROR:
        raise ValueError("it must have unit length")
    return quaternion


def _from_text(*names: str) -> Callable[[object], object]:
    """A form or a command line gives the fields as one text, with commas between."""

    def split(value: object) -> object:
        parts = value.split(",") if isinstance(value, str) else []
        return dict(zip(names, parts, strict=True)) if len(parts) == len(names) else value

    return split


UnitQuaternion = Annotated[Quaternion, AfterValidator(_of_unit_length)]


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
    orientation: UnitQuaternion
    """Maps the IMU's frame, which is the probe's unless the session says otherwise, to any fixed world frame."""


class GazeSample(Message):
    """Fractions of the frame from its top left. A sample that is null, NaN in gRPC, or off the image counts as lost."""

    time_us: TimeUs
    x: float | None = Field(allow_inf_nan=True)
    y: float | None = Field(allow_inf_nan=True)


class Region(Message):
    """A rectangle, in fractions of the frame from its top left."""

    left: float = Field(ge=0, le=1)
    top: float = Field(ge=0, le=1)
    right: float = Field(ge=0, le=1)
    bottom: float = Field(ge=0, le=1)

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.left, self.top, self.right, self.bottom

    @model_validator(mode="after")
    def _has_an_area(self) -> Self:
        if self.right <= self.left or self.bottom <= self.top:
            raise ValueError("right and bottom must be greater than left and top")
        return self


class Setup(Message):
    """How a scanner's sensors and screen are arranged."""

    imu_offset_us: TimeUs = 0
    """Added to the IMU's times, to bring them onto the frames' clock."""
    gaze_offset_us: TimeUs = 0
    mounting: UnitQuaternion | None = None
    """Maps the probe frame to the IMU's. `sonoguide mounting` estimates it."""
    region: Region | None = None
    """Where the ultrasound image is on the screen. Without it, the service looks for it."""
    flipped: bool = False
    """The image is mirrored left to right from how it was when the mounting was measured."""
    upside_down: bool = False
    """The image is mirrored top to bottom: the probe is at its lower edge."""
    pixel_size_mm: PixelSize | None = None
    """With it, landmarks and captured frames are measured."""


class Include(Message):
    """Extras to put in the step."""

    samples: int = Field(default=0, ge=0, le=limits.DRAWS_PER_STEP)
    """How many samples to draw from each distribution."""
    seed: int = Field(default=0, ge=0, lt=2**64)
    saliency: bool = False
    landmarks: bool = False
    pixel_size_mm: PixelSize | None = None
    """For this frame, in place of the setup's."""
    region: bool = False


class Packet(Message):
    sequence: int = Field(ge=0, lt=2**63)
    """Increases from packet to packet, and may skip."""
    frame: Frame | None = None
    imu: list[ImuSample] = Field(default=[], max_length=limits.SENSOR_SAMPLES_PER_PACKET)
    gaze: list[GazeSample] = Field(default=[], max_length=limits.SENSOR_SAMPLES_PER_PACKET)
    include: Include = Include()
    target: Target | None = None
    """Changes the session's target from this packet on."""
    setup: Setup | None = None
    """Replaces the session's whole setup from this packet on."""
    acknowledged: int | None = Field(default=None, ge=0, lt=2**63)
    """The latest sequence that the sender has a step for. If the session does not remember it, state was lost."""


class Plane(Message):
    label: str
    probabilities: dict[str, float]


class Skill(Message):
    score: float | None = None
    """From 0 to 1, over the last second. Null for a target that has no skill model."""
    missing: list[str] = []
    """The target's landmarks that this frame does not show."""
    faults: list[Fault] = []
    """What is wrong with this frame, worst first."""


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
    source: Literal["guidenet", "search"] = "guidenet"
    """The search checks GuideNet's pose against the landmarks near the plane, and gives every cue without an IMU."""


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


class Measurement(Message):
    name: str
    """`hc`, `bpd`, `ofd`, `ac` or `fl`."""
    mm: float
    low_mm: float
    """With `high_mm`, a 90% interval for what a sonographer would measure."""
    high_mm: float
    calipers: list[Point]
    """In the frame's pixels: the two ends of a length, or those of both axes of an ellipse."""


class Withheld(Message):
    name: str
    reason: str


class Landmarks(Message):
    outlines: list[Outline]
    """Of the anatomy on screen, whatever the target."""
    missing: list[str]
    """The same as `skill.missing`."""
    head_circumference_mm: float | None = None
    measurements: list[Measurement] = []
    withheld: list[Withheld] = []
    """Why each other measurement of that anatomy was not taken."""


class Step(Message):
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
    """What the sender should mend, in words."""


class BestFrame(Message):
    time_us: int
    head_circumference_mm: float | None = None
    landmarks: Landmarks | None = None


class SkillWindow(Message):
    start_us: int
    end_us: int
    score: float


class ClipSkill(Message):
    score: float
    """The mean of the steps' scores."""
    best_windows: list[SkillWindow]
    """Up to five that do not overlap, best first."""


class ClipSummary(Message):
    best: BestFrame | None
    skill: ClipSkill | None = None
    notes: list[str] = []
    """What a person should know about how the files were read."""


class Clip(ClipSummary):
    steps: list[Step]


class NewSession(Message):
    target: Target = DEFAULT_TARGET
    setup: Setup = Setup()


class ClipOptions(Message):
    target: Target = DEFAULT_TARGET
    pixel_size_mm: PixelSize | None = None
    """Of the picture as it is displayed, at its stored height. Overrides a DICOM file's own scale."""
    frame_rate: float | None = Field(default=None, ge=0.5, le=1000)
    """For a cine that has no timing of its own."""
    imu_offset_s: Seconds = 0
    """Added to the IMU's times: how long after the clip's first frame its log starts."""
    gaze_offset_s: Seconds = 0
    imu_convention: Annotated[
        Literal["sensor_to_world", "world_to_sensor"] | None, BeforeValidator(lambda value: value or None)
    ] = None
    """Which way the IMU log's quaternions turn, where its header does not tell."""
    mounting: Annotated[UnitQuaternion | None, BeforeValidator(_from_text(*"wxyz"))] = None
    """As a session's, written `w,x,y,z`."""
    region: Annotated[Region | None, BeforeValidator(_from_text("left", "top", "right", "bottom"))] = None
    """As a session's, written `left,top,right,bottom`."""
    flipped: bool = False
    upside_down: bool = False
    previews: bool = False
    """Gives each step its landmarks, and a picture to draw them on."""


class Session(Message):
    session_id: str


class Problem(Message):
    code: str
    """Stable, for programs."""
    message: str


class Preview(Message):
    jpeg: Binary
    """The echoes alone, without what the scanner printed around them."""
    frame: tuple[int, int]
    """The whole frame's width and height."""
    window: tuple[int, int, int, int]
    """The picture's left, top, right and bottom, in the frame's pixels."""


class ClipEvent(Message):
    """One line of a clip's streamed result: a step, then at last the summary or an error."""

    progress: float | None = None
    """From 0 to 1, if the file says how long it is."""
    step: Step | None = None
    preview: Preview | None = None
    summary: ClipSummary | None = None
    error: Problem | None = None


class FrameReference(Message):
    """A frame of an exam. The service stores none, so this says where the client has it."""

    clip: int | None = None
    """The file's position, from 0. Null in a live scan."""
    time_us: int
    sequence: int
    """The packet's, or the frame's number in its file, from 1."""


class ExamPlane(Message):
    label: str
    status: Literal["good", "poor", "missing"]
    score: float | None = None
    """Of the best frame, judged as this plane."""
    faults: list[Fault] = []
    missing: list[str] = []
    """The landmarks that a good view of this plane shows, and its best frame does not."""
    remedies: list[str] = []
    best: FrameReference | None = None


class ExamPicture(Message):
    """A plane's best frame, with its own outlines and measurements to draw on it."""

    preview: Preview | None
    """Null if the echoes could not be told from what the scanner printed."""
    outlines: list[Outline]
    measurements: list[Measurement]


class ExamMeasurement(Measurement):
    """The mean over the best frames. The calipers are those of the best one."""

    percentile: float | None = None
    """From 0 to 100, at the age that was given. HC, AC and FL have charts."""
    frame: FrameReference
    frames: int


class Exam(Message):
    release: str
    planes: list[ExamPlane]
    """Every plane that the release knows."""
    measurements: list[ExamMeasurement]
    withheld: list[Withheld]
    age_days: float | None = None
    """As the measurements suggest."""
    age_formula: str | None = None
    weight_g: float | None = None
    weight_formula: str | None = None
    given_age_days: int | None = None
    notes: list[str] = []


class LeftOut(Message):
    clip: int
    reason: str


class IllustratedExam(Exam):
    """An exam of files."""

    left_out: list[LeftOut] = []
    """The files that could not be read. The notes say the same."""
    pictures: dict[str, ExamPicture] = {}
    """With `previews`, by the plane's label."""


class ExamOptions(Message):
    age_days: AgeDays | None = None
    previews: bool = False


class ExamEvent(Message):
    """One line of an exam's streamed result: its progress, then at last the exam with its documents, or an error."""

    progress: float | None = None
    exam: IllustratedExam | None = None
    html: str | None = None
    csv: str | None = None
    error: Problem | None = None
