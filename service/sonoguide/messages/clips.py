"""The options and the result of analysing one clip."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from sonoguide.anatomy import DEFAULT_TARGET, Target
from sonoguide.messages.base import Binary, Message, PixelSize, Problem, UnitQuaternion, from_text
from sonoguide.messages.packets import Region
from sonoguide.messages.steps import Landmarks, Step

Seconds = Annotated[float, Field(ge=-1e10, le=1e10)]


class BestFrame(Message):
    """The clip's best frame of the target, chosen as in an exam."""

    time_us: int
    head_circumference_mm: float | None = None
    landmarks: Landmarks | None = None


class SkillWindow(Message):
    """A stretch of time, with its skill score."""

    start_us: int
    end_us: int
    score: float


class ClipSkill(Message):
    """How well the whole clip shows the target."""

    score: float
    """The mean of the steps' scores."""
    best_windows: list[SkillWindow]
    """Up to five that do not overlap, best first."""


class ClipSummary(Message):
    """What is known of a clip once all its steps are done."""

    best: BestFrame | None
    skill: ClipSkill | None = None
    notes: list[str] = []
    """What a person should know about how the files were read."""


class Clip(ClipSummary):
    """The result of analysing a clip."""

    steps: list[Step]


class ClipOptions(Message):
    """How a clip and its side files are to be read."""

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
    mounting: Annotated[UnitQuaternion | None, BeforeValidator(from_text(*"wxyz"))] = None
    """As a session's, written `w,x,y,z`."""
    region: Annotated[Region | None, BeforeValidator(from_text("left", "top", "right", "bottom"))] = None
    """As a session's, written `left,top,right,bottom`."""
    flipped: bool = False
    upside_down: bool = False
    previews: bool = False
    """Gives each step its landmarks, and a picture to draw them on."""


class Preview(Message):
    """A picture of a frame, for a person to look at."""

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
