"""Says what the printed report and the structured report both state about an exam and its method."""

import datetime
import re

from sonoguide.anatomy.thorax import CARDIOTHORACIC_RATIO, THORAX
from sonoguide.messages import Exam, ExamFileResult, Fetus, FrameReference, IllustratedExam

DISCLAIMER = "Research software, not a medical device: not for diagnosis."

_METHOD = {
    "Calipers": (
        "HC, BPD and OFD are taken on the skull's outer edge. BPD is outer to outer, so it reads several percent "
        "more than a BPD that is taken to the far bone's inner edge. AC is taken on the skin's outer edge, and FL "
        "along the ossified shaft. Each length comes from one frame."
    ),
    "Known bias": (
        "In tests on real images, HC was 3% above one hospital's calipers, and level with those of two other sources."
    ),
    "Intervals": (
        "A length's 90% interval is for what a sonographer would measure. The range of a percentile runs from one "
        "end of the figure's interval to the other. The age's range holds only for a fetus that grows as usual."
    ),
    "Quality": (
        "It runs from 0 to 1, and 0.5 or more is good for every plane. It judges the picture, and does not say that "
        "the anatomy is normal."
    ),
}
_RATIO_METHOD = (
    "It is the area of an ellipse around the heart over that of one around the thorax, on one frame at any point of "
    "the heartbeat. A normal heart's is about 0.25 to 0.35. Its 90% interval is for a person's own ellipses."
)

LENGTH_CHARTS = "INTERGROWTH-21st (Papageorghiou et al. 2014)"

_TERM_DAYS = 280
_OPTIONS = {
    "age": "the age",
    "age_days": "the age",
    "lmp": "the last period",
    "edd": "the due date",
    "exam_date": "the day of the scan",
    "pixel_size_mm": "the pixel size",
    "corrections": "a correction",
    "upside_down": 'the option "upside down"',
}
_CHANGES = {
    "exclude": "what to leave out",
    "label": "the plane",
    "fetus": "the fetus",
    "scale": "the scale",
    "calipers": "the calipers",
    "frame": "the frame",
}


def method(exam: Exam) -> dict[str, str]:
    """Returns how the exam's figures were found, by topic."""
    has_ratio = any(fetus.cardiothoracic_ratio for fetus in exam.fetuses)
    return _METHOD | {"Cardiothoracic ratio": _RATIO_METHOD} if has_ratio else _METHOD


def ratio_frame(fetus: Fetus) -> FrameReference | None:
    """Returns the frame that the cardiothoracic ratio is taken from, if the fetus has one of the thorax."""
    return next((plane.best for plane in fetus.planes if plane.label in THORAX.measured_planes), None)


def due_date(exam: Exam) -> datetime.date | None:
    """Returns the due date that follows from the day of the scan and the age from dates, if both are known.

    A placeholder, such as a day in the year 9999, gives none.
    """
    if exam.exam_date is None or exam.given_age_days is None or not 1900 < exam.exam_date.year < 9999:
        return None
    return exam.exam_date + datetime.timedelta(days=_TERM_DAYS - exam.given_age_days)


def in_words(note: str) -> str:
    """Returns a note for someone who has only the report: an option that it names in backticks is put in words."""
    return re.sub(r"`(\w+)`", lambda name: _OPTIONS.get(name[1], name[1].replace("_", " ")), note)


def changes_text(file: ExamFileResult) -> str:
    """Returns a sentence that says what a person changed in a file, or an empty text if they changed nothing."""
    *others, last = [_CHANGES[change] for change in file.corrected] or [""]
    return f"A person chose {', '.join(others)}{' and ' * bool(others)}{last}." if last else ""


def general_notes(exam: IllustratedExam) -> list[str]:
    """Returns the exam's notes without those that only repeat one fetus's."""
    repeated = tuple(note for fetus in exam.fetuses for note in fetus.notes)
    return [note for note in exam.notes if not note.endswith(repeated)]


def own_notes(fetus: Fetus) -> list[str]:
    """Returns a fetus's notes without those that only repeat a flag."""
    return [note for note in fetus.notes if note not in (flag.text for flag in fetus.flags)]


def withheld_by_reason(fetus: Fetus) -> dict[str, str]:
    """Returns each reason why figures are absent, with the names of those figures, such as "HC, BPD, OFD".

    With no frame of the thorax, the ratio is left out: it is no part of growth, and the checklist says enough.
    """
    reasons = {each.name.upper(): each.reason for each in fetus.withheld}
    if fetus.cardiothoracic_ratio_withheld and ratio_frame(fetus):
        reasons[CARDIOTHORACIC_RATIO.title] = fetus.cardiothoracic_ratio_withheld
    return {reason: ", ".join(name for name in reasons if reasons[name] == reason) for reason in reasons.values()}
