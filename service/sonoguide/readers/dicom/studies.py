"""Whose DICOM files are. These tags are patient data: they group files, and enter only a structured report."""

from typing import BinaryIO

import pydicom
from pydicom.dataset import Dataset

from sonoguide.errors import InvalidInput
from sonoguide.readers.dicom import reader
from sonoguide.readers.dicom.pixels import refusing_damage

_PATIENT = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")
_STUDY = ("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName")
_INSTANCE = ("SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")


def study_of(file: BinaryIO) -> tuple[str, str] | None:
    """The same for all of one patient's study. None for a file that names neither."""
    tags = identifiers(file)
    study = (str(tags.PatientID or ""), str(tags.StudyInstanceUID or "")) if tags else ("", "")
    return study if any(study) else None


def identifiers(file: BinaryIO) -> Dataset | None:
    """A DICOM file's patient, study and instance, each blank if it is not stated. None for any other file."""
    start = file.read(1024)
    file.seek(0)
    if not reader.recognises(start) or reader.is_deflated(start):
        return None
    keywords = [*_PATIENT, *_STUDY, *_INSTANCE]
    try:
        with refusing_damage():
            tags = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=keywords)
            for keyword in keywords:
                setattr(tags, keyword, tags.get(keyword))
    except InvalidInput:  # it is refused, with the reason, when its frames are read
        return None
    finally:
        file.seek(0)
    return tags
