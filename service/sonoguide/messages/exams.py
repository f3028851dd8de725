"""An exam's options and result."""

from typing import Annotated, Literal

from pydantic import Field

from sonoguide.messages.base import Message, Problem
from sonoguide.messages.clips import Preview
from sonoguide.messages.steps import Fault, Measurement, Outline, Withheld

AgeDays = Annotated[int, Field(ge=42, le=315, description="The gestational age, from dates or an early scan.")]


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
