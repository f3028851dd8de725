"""What a client may say about an exam: the pregnancy's dates, and a person's corrections."""

import datetime
import json
import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from sonoguide.messages.base import Message, PixelSize, Point, TimeUs, from_text
from sonoguide.messages.packets import Region

MIN_AGE_DAYS = 42
MAX_AGE_DAYS = 315

AgeDays = Annotated[
    int, Field(ge=MIN_AGE_DAYS, le=MAX_AGE_DAYS, description="The gestational age, from dates or an early scan.")
]

_AGE = re.compile(
    r"""
    (?P<weeks>\d{1,2})
    (?: [ ]? (?:w|wks?|weeks?) \.? | (?= [ ]?\+ | [ ]\d/7 ) )  # a number with no unit needs "+3" or "3/7" after it
    [ ,]* (?:\+|and)? [ ]?
    (?: (?P<days>[0-6]) [ ]? (?:d|days?|/7)? )?
    """,
    re.IGNORECASE | re.VERBOSE,
)


def days_in(age: str) -> int:
    """Returns the days in an age such as "32w3d", "32+3" or "32w". Raises `ValueError` for any other text."""
    match = _AGE.fullmatch(" ".join(age.split()))
    if match is None:
        raise ValueError("write it as weeks and days, such as 32w3d, 32+3 or 32w")
    days = 7 * int(match["weeks"]) + int(match["days"] or 0)
    if not MIN_AGE_DAYS <= days <= MAX_AGE_DAYS:
        raise ValueError(f"it must be from {MIN_AGE_DAYS // 7} to {MAX_AGE_DAYS // 7} weeks")
    return days


def _checked_age(value: object) -> object:
    days_in(str(value))
    return value


def _iso_date(value: object) -> object:
    """Pydantic would also take a number, as seconds since 1970."""
    try:
        return value if isinstance(value, datetime.date) else datetime.date.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError("write it as year, month and day, such as 2025-03-31") from None


def _from_json(value: object) -> object:
    """Parses a list that comes as JSON text. It is parsed as bytes, since those may start with a byte order mark."""
    if not isinstance(value, str | bytes):
        return value
    try:
        return json.loads(value.encode() if isinstance(value, str) else value)
    except (ValueError, RecursionError) as error:
        place = f". See line {error.lineno}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        raise ValueError(f"it is not valid JSON{place}") from None


IsoDate = Annotated[datetime.date, BeforeValidator(_iso_date)]


class Dates(Message):
    """How far on the pregnancy is. Give one of `age_days`, `age`, `lmp` and `edd`, or several that agree."""

    age_days: AgeDays | None = None
    age: Annotated[str, BeforeValidator(_checked_age)] | None = None
    """The gestational age in weeks and days: "32w3d", "32+3" or "32w"."""
    lmp: IsoDate | None = None
    """The first day of the last menstrual period."""
    edd: IsoDate | None = None
    """The estimated due date."""
    exam_date: IsoDate | None = None
    """The day of the scan. By default it is a DICOM study's date, or today in a live scan."""


class Correction(Message):
    """A person's change to one file of an exam. It may make several changes, and a later one overrides an earlier."""

    clip: int = Field(ge=0)
    """The file's position, from 0."""
    time_us: TimeUs | None = None
    """Picks a video's frame, by itself or for `label` and `calipers`. `exclude` and the scale apply to its view."""
    pane: int | None = Field(default=None, ge=0)
    """Picks one image of a dual screen, as the result's `frame.pane` counts them."""
    exclude: bool | None = None
    """Leaves the file out. With `time_us` or `pane`, it leaves out only that view."""
    label: str | None = Field(default=None, max_length=100)
    """The plane that it shows, or "unknown" for none."""
    fetus: Annotated[str, StringConstraints(pattern="^[A-Ha-h]$", to_upper=True)] | None = None
    """The fetus that the file is of: "A", "B" and so on."""
    pixel_size_mm: PixelSize | None = None
    """The file's scale. It overrides every other source."""
    name: str | None = Field(default=None, max_length=100)
    """The measurement that `calipers` are for. The models need not have found it in this file."""
    calipers: list[Point] | None = Field(default=None, min_length=2, max_length=4)
    """In the frame's pixels: the two ends of a length, or the ends of one axis of an ellipse and then of the other."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.name is None) != (self.calipers is None):
            raise ValueError("give `name` and `calipers` together")
        if not self.model_dump(exclude_none=True).keys() - {"clip", "pane"}:
            raise ValueError("it changes nothing")
        return self


class ExamOptions(Dates):
    """The options of an exam of files."""

    corrections: Annotated[list[Correction], Field(max_length=5000), BeforeValidator(_from_json)] = []
    join_studies: bool = False
    """Takes files of several DICOM studies as one exam, as when an anonymiser gave each file its own study."""
    study: int | None = Field(default=None, ge=0)
    """Of several DICOM studies, the one to examine, from 0. The error `several_studies` lists them."""
    region: Annotated[Region | None, BeforeValidator(from_text("left", "top", "right", "bottom"))] = None
    """Where the ultrasound image is on the screen in every file, written `left,top,right,bottom`."""
    upside_down: bool = False
    """The images are mirrored top to bottom: the probe is at their lower edge."""
    previews: bool = False
    """Adds a picture of each file's frames."""
    whole_frame: int | None = Field(default=None, ge=0)
    """A file's position. The last line of a streamed result then has its whole frame, to read its ruler from."""


class CaptureReview(Message):
    """A person's decision on the frame that a live scan has captured of a plane."""

    label: str = Field(max_length=100)
    action: Literal["discard", "keep"]
    """`discard` forgets the frame. `keep` stops any later frame from replacing it."""
    sequence: int | None = Field(default=None, ge=0, lt=2**63)
    """The captured frame's. With it, a call that is late or is sent twice cannot affect another frame."""
    pixel_size_mm: PixelSize | None = None
    """With `keep`, the frame's scale. It overrides every other source."""
