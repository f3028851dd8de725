"""Reads whose a DICOM file is and when it was taken. These tags are patient data, and must never reach a log."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from typing import BinaryIO, NamedTuple

import pydicom
from pydicom.datadict import dictionary_VR
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.uid import RE_VALID_UID

from sonoguide.errors import InvalidInput
from sonoguide.readers.dicom import reader
from sonoguide.readers.dicom.pixels import refusing_damage
from sonoguide.readers.footage import start_of

_PATIENT = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")
_STUDY = ("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName")
_INSTANCE = ("SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID", "Rows", "Columns", "NumberOfFrames")
_SCAN_DATES = ("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate", "AcquisitionDateTime")
_DESCRIPTIONS = ("ImageComments", "SeriesDescription")  # not the study's, which all its fetuses share

# Such as "TWIN A", "Fetus 2" or "baby #b", but not "twin A/B", "fetus 2D" or "fetus 3 vessel cord".
_FETUS = re.compile(
    r"\b(?:twin|triplet|fo?etus|feto|baby|zwilling|jumeau|gemelo)[ #:-]*([A-D]|[1-4]|II?)\b"
    r"(?![.,]\d|[ -]*(?:vessel|chamber)|\s*(?:[/&+]|and|or)\s*(?:[A-D]|I+)\b|\s*(?:[&+]|and|or)\s*\d)",
    re.IGNORECASE,
)
_FETUS_LETTERS = {"1": "A", "2": "B", "3": "C", "4": "D", "I": "A", "II": "B"}

# LOINC's codes in a scanner's own report. A due date from the scan's own lengths is no use for judging growth.
_LMP_CODES = ("11955-2", "8665-2")
_EDD_CODES = ("11778-8", "11779-6", "11780-4")

_DATE = re.compile(r"(\d{4})([-./]?)(\d\d)\2(\d\d)")
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?")
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}
_MAX_LENGTHS = {"SH": 16, "LO": 64, "PN": 64, "UI": 64}
_SCAN_YEARS = range(1971, 2100)  # anonymisers write dates such as 0001, 1900, 1970 and 9999


class Dates(NamedTuple):
    """The dates that give a gestational age: of the scan, of the last menstrual period, and the due date."""

    study: date | None = None
    lmp: date | None = None
    edd: date | None = None


def study_of(file: BinaryIO) -> tuple[str, str] | None:
    """Returns a key that is the same for all the files of one patient's study, or None if the file names neither."""
    keywords = ("PatientID", "StudyInstanceUID")
    tags = _read(file, keywords) or Dataset()
    patient, study = (_text(tags, keyword) for keyword in keywords)
    return (patient, study) if patient or study else None


def identifiers(file: BinaryIO) -> Dataset | None:
    """Returns a DICOM file's patient, study, instance and size, or None for any other file.

    Anonymisers leave values that the standard forbids. Each value here is valid, or else blank.
    """
    keywords = (*_PATIENT, *_STUDY, *_INSTANCE)
    if (tags := _read(file, keywords)) is None:
        return None
    valid = Dataset()
    for keyword in keywords:
        setattr(valid, keyword, _valid_value(_text(tags, keyword), dictionary_VR(keyword)))
    return valid


def dates_of(file: BinaryIO) -> Dates:
    """Returns the dates that a DICOM image, or a scanner's structured report, states. Placeholders count as none."""
    tags = _read(file, (*_SCAN_DATES, "LastMenstrualDate", "ContentSequence")) or Dataset()
    reported: dict[str, str] = {}
    with suppress(InvalidInput), refusing_damage():
        for item in (item for element in tags.iterall() if element.VR == "SQ" for item in element.value):
            if "Date" in item and item.get("ConceptNameCodeSequence"):
                reported.setdefault(_text(item.ConceptNameCodeSequence[0], "CodeValue"), _text(item, "Date"))
    return Dates(
        study=_first_date(_text(tags, keyword) for keyword in _SCAN_DATES),
        lmp=_first_date([_text(tags, "LastMenstrualDate"), *(reported.get(code, "") for code in _LMP_CODES)]),
        edd=_first_date(reported.get(code, "") for code in _EDD_CODES),
    )


def fetus_of(file: BinaryIO) -> str | None:
    """Returns the fetus that a DICOM file's comments name, as a letter, or None unless they name exactly one."""
    tags = _read(file, _DESCRIPTIONS) or Dataset()
    for keyword in _DESCRIPTIONS:
        names = {name.upper() for name in _FETUS.findall(_text(tags, keyword).replace("_", " "))}
        if letters := {_FETUS_LETTERS.get(name, name) for name in names}:
            return letters.pop() if len(letters) == 1 else None
    return None


def _read(file: BinaryIO, keywords: Iterable[str]) -> Dataset | None:
    try:
        start = start_of(file)
        if not reader.recognises(start) or reader.is_deflated(start):
            return None
        with refusing_damage():
            return pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=list(keywords))
    except InvalidInput:  # the file is refused, with the reason, when its frames are read
        return None
    finally:
        file.seek(0)


def _text(tags: Dataset, keyword: str) -> str:
    """Returns a tag's value as printable text, whichever type the file gave it. A damaged value is empty."""
    with suppress(InvalidInput), refusing_damage():
        value = tags.get(keyword)
        parts = value if isinstance(value, MultiValue) else [value or ""]
        text = " ".join(part.decode("latin-1") if isinstance(part, bytes) else str(part) for part in parts)
        return "".join(letter if letter.isprintable() and letter != "\\" else " " for letter in text).strip()
    return ""


def _valid_value(text: str, kind: str) -> str | int | None:
    """Returns the text as DICOM requires a value of this kind (its VR) to be written, or blank if it cannot be."""
    match kind:
        case "DA":
            day = _date(text)
            return f"{day:%Y%m%d}" if day and day.year >= 1000 else ""
        case "TM":
            time = text.replace(":", "")
            return time if _TIME.fullmatch(time) else ""
        case "CS":
            return _SEXES.get(text.upper(), "")
        case "UI":
            return text if RE_VALID_UID.match(text) and len(text) <= _MAX_LENGTHS[kind] else ""
        case "US" | "IS":
            return int(text) if re.fullmatch(r"[0-9]{1,9}", text) and (kind == "IS" or int(text) < 2**16) else None
        case "PN":
            groups = ("^".join(group.split("^")[:5]) for group in text.split("=")[:3])
            return "=".join(_shortened(group, _MAX_LENGTHS[kind]) for group in groups)
        case _:  # an identifier that was cut short could be someone else's
            return text if len(text) <= _MAX_LENGTHS[kind] else ""


def _shortened(text: str, max_bytes: int) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")


def _date(text: str) -> date | None:
    """Reads a date that starts with its year. In any other order, the day cannot be told from the month."""
    if match := _DATE.match(text):
        with suppress(ValueError):
            return date(int(match[1]), int(match[3]), int(match[4]))
    return None


def _first_date(texts: Iterable[str]) -> date | None:
    return next((day for day in map(_date, texts) if day and day.year in _SCAN_YEARS), None)
