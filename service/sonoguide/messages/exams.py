"""The result of an exam: its checklist, measurements and growth, and what each file was taken for."""

import datetime
from typing import Literal

from sonoguide.messages.base import Message, Point, Problem
from sonoguide.messages.clips import Preview
from sonoguide.messages.steps import Fault, Measurement, Outline, Ratio, ScaleSource, Withheld

Change = Literal["exclude", "label", "fetus", "scale", "calipers", "frame"]
AgeSource = Literal["age", "lmp", "edd", "dicom"]


class FrameReference(Message):
    """A frame of an exam. The service stores none, so this says where the client has it."""

    clip: int | None = None
    """The file's position, from 0. It is null in a live scan."""
    time_us: int
    sequence: int
    """The packet's sequence, or the frame's number in its file, from 1."""
    pane: int = 0
    """Which image of a dual screen, largest first."""


class ExamPlane(Message):
    """One line of the checklist."""

    label: str
    status: Literal["good", "poor", "missing"]
    score: float | None = None
    """The skill model's score for the best frame. Each plane has its own pass mark, so show people `quality`."""
    quality: float | None = None
    """From 0 to 1, and the same for every plane: 0.5 or more is good, and less is poor."""
    faults: list[Fault] = []
    missing: list[str] = []
    """The landmarks that a good view of this plane shows, and its best frame does not."""
    remedies: list[str] = []
    best: FrameReference | None = None
    corrected: bool = False
    """A person chose this frame, or named its plane."""


class ExamMeasurement(Measurement):
    """A length, exactly as its calipers give it on its `frame`."""

    percentile: float | None = None
    """From 0 to 100, at the age from dates."""
    percentile_low: float | None = None
    """With `percentile_high`, the percentiles of `low_mm` and `high_mm`."""
    percentile_high: float | None = None
    frame: FrameReference
    frames: int
    """How many frames this one was chosen from."""
    pixel_size_mm: float | None = None
    scale: ScaleSource | None = None
    """Where the frame's pixel size came from."""
    corrected: bool = False
    """A person placed the calipers or set the scale."""


class Flag(Message):
    """A finding about growth that a clinician should look at."""

    name: str
    """`small_for_dates`, `large_for_dates`, `short_femur`, `small_head`, `large_head` or `dates_disagree`."""
    text: str


class Findings(Message):
    """What an exam found of one fetus."""

    planes: list[ExamPlane]
    """Every plane that the release knows."""
    measurements: list[ExamMeasurement]
    withheld: list[Withheld]
    cardiothoracic_ratio: Ratio | None = None
    """The heart's area over the thorax's, on the `best` frame of the plane `thorax`."""
    cardiothoracic_ratio_withheld: str | None = None
    """Why there is no ratio."""
    age_days: float | None = None
    """The age that the measurements suggest."""
    age_low_days: float | None = None
    """With `age_high_days`, a 90% range for the true age of a fetus that grows as usual."""
    age_high_days: float | None = None
    age_formula: str | None = None
    weight_g: float | None = None
    weight_low_g: float | None = None
    """With `weight_high_g`, a 90% interval."""
    weight_high_g: float | None = None
    weight_formula: str | None = None
    weight_percentile: float | None = None
    """From 0 to 100. It is null with no age from dates."""
    weight_percentile_low: float | None = None
    weight_percentile_high: float | None = None
    weight_chart: str | None = None
    """The name of the chart that the weight's percentile is read from."""
    flags: list[Flag] = []
    """Empty for a fetus of the usual size for its dates."""
    notes: list[str] = []


class Fetus(Findings):
    """One fetus of an exam. Its `notes` are about it alone, and the exam's `notes` repeat them."""

    name: str
    """A letter: "A", "B" and so on."""
    clips: list[int] = []
    """The positions of its files."""


class Exam(Findings):
    """An exam. With one fetus, its findings are that fetus's.

    With several, it has no measurements, ratio, age or weight of its own: read `fetuses`. Its `planes` are then the
    best of any fetus, and its `flags` and `notes` are those of them all.
    """

    release: str
    id: str = ""
    """Tells this exam from others, and says nothing of the patient. The same files give the same one."""
    exam_date: datetime.date | None = None
    """The day of the scan, if it was given or a DICOM study states it."""
    given_age_days: int | None = None
    """The age from dates, on the day of the scan."""
    given_age_source: AgeSource | None = None
    """The option that the age from dates came from, or `dicom` for the files' own tags."""
    fetuses: list[Fetus] = []
    """One for each fetus, and at least one."""


class ExamPicture(Message):
    """A frame that was kept, with its own outlines and measurements to draw on it."""

    preview: Preview | None
    """Null without `previews`, or if the echoes could not be told from what the scanner printed."""
    outlines: list[Outline]
    measurements: list[Measurement]
    frame: FrameReference | None = None
    label: str = "unknown"
    status: Literal["good", "poor"] | None = None
    """Null if the frame shows no plane."""
    quality: float | None = None
    remedies: list[str] = []
    withheld: list[Withheld] = []
    calipers: dict[str, list[Point]] = {}
    """By the measurement's name. They are given even where there is no scale, and so no length."""
    frame_size: tuple[int, int] | None = None
    """The frame's width and height, in the pixels that calipers and outlines are given in."""
    pixel_size_mm: float | None = None
    scale: ScaleSource | None = None
    corrected: list[str] = []
    """The names of the measurements whose calipers a person placed."""
    cardiothoracic_ratio: Ratio | None = None
    cardiothoracic_ratio_withheld: str | None = None
    """Why a frame of the thorax gives no ratio."""


class ExamFileResult(Message):
    """What one file was taken for."""

    clip: int
    upload: int = 0
    """The position of the form's part that it came from. It differs from `clip` after a zip of several files."""
    entry: int | None = None
    """Its position in its zip's own listing, if it came in one."""
    label: str
    """The plane of its first picture, or "unknown" if it shows none or cannot be read."""
    pixel_size_mm: float | None = None
    scale: ScaleSource | None = None
    """Where the pixel size came from. Both are null if there is none, or if it is in doubt."""
    status: Literal["used", "unused", "excluded", "unreadable", "other_study"] = "unused"
    """`used` if a plane's best frame or a measurement is from this file."""
    fetus: str | None = None
    """Null if the file belongs to no fetus, or if it cannot be told to which."""
    frame_size: tuple[int, int] | None = None
    """The width and height of its first picture's frame."""
    is_still: bool = True
    corrected: list[Change] = []
    """What a person changed."""
    notes: list[str] = []
    """Why it was not read, measured or used. The exam's `notes` repeat them."""
    pictures: list[ExamPicture] = []
    """Its frames that were kept, best first. A file that shows no plane still has one, unless it cannot be read."""


class LeftOut(Message):
    """A file that could not be read."""

    clip: int
    reason: str


class IllustratedExam(Exam):
    """An exam of files."""

    files: list[ExamFileResult] = []
    """One for each file, in order."""
    left_out: list[LeftOut] = []
    """The files that could not be read. The notes say the same."""
    pictures: dict[str, ExamPicture] = {}
    """With `previews`, the best frame of each of `planes`, by its label."""

    def picture_of(self, frame: FrameReference | None) -> ExamPicture | None:
        """Returns the picture of a plane's `best` frame, or of a measurement's `frame`."""
        return next((each for file in self.files for each in file.pictures if each.frame == frame), None)


class ExamEvent(Message):
    """One line of an exam's streamed result: its progress, then at last the exam with its documents, or an error."""

    progress: float | None = None
    exam: IllustratedExam | None = None
    html: str | None = None
    csv: str | None = None
    whole_frame: Preview | None = None
    """On request, one file's first picture with all that the scanner printed, which may name the patient."""
    error: Problem | None = None
