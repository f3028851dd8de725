"""Writes an exam as a DICOM structured report, and files it under the patient and the study of the exam's images."""

import io
from collections.abc import Sequence
from importlib.metadata import version

from highdicom import UID, sr
from pydicom.dataset import Dataset

from sonoguide.errors import InvalidInput
from sonoguide.messages import IllustratedExam
from sonoguide.readers.archives import Opener
from sonoguide.readers.dicom.studies import identifiers
from sonoguide.reports.exam.dicom_content import PRODUCT, content_tree

_COPIED = (
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
)
_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")


def structured_report(exam: IllustratedExam, files: Sequence[Opener]) -> bytes:
    """Returns a DICOM file that is marked unverified. `files` has an opener for each of the exam's files, in order."""
    sources = _dicom_sources(exam, files)
    if not sources:
        message = "A structured report belongs to a DICOM study, and no file that the exam kept is of one."
        raise InvalidInput("bad_request", message)
    # An anonymiser may have left an image without the UIDs that a reference to it needs.
    images = {clip: tags for clip, tags in sources.items() if all(tags.get(uid) for uid in _UIDS)}
    first = next(iter((images or sources).values()))
    report = sr.ComprehensiveSR(
        evidence=[_without_patient(tags) for tags in list(images.values()) or [first]],
        content=content_tree(exam, images),
        series_instance_uid=UID(),
        series_number=9000,
        series_description=f"{PRODUCT} fetal biometry",
        sop_instance_uid=UID(),
        instance_number=1,
        manufacturer=PRODUCT,
        software_versions=[version("sonoguide"), f"release {exam.release}"[:64]],
        content_qualification="RESEARCH",
        specific_character_set="ISO_IR 192",
    )
    if not images:
        del report.CurrentRequestedProcedureEvidenceSequence
    for keyword in _COPIED:
        setattr(report, keyword, str(first.get(keyword) or ""))
    report.save_as(file := io.BytesIO())
    return file.getvalue()


def _dicom_sources(exam: IllustratedExam, files: Sequence[Opener]) -> dict[int, Dataset]:
    """Returns the tags of the DICOM files by position. An excluded file is left out: it may be another patient's."""
    sources = {}
    for file in exam.files:
        if file.status in ("used", "unused"):
            with files[file.clip]() as opened:
                if tags := identifiers(opened):
                    sources[file.clip] = tags
    return sources


def _without_patient(tags: Dataset) -> Dataset:
    """Returns an image's UIDs alone. highdicom raises or logs on a name or a date that it dislikes, and quotes it."""
    image = Dataset()
    for keyword in (*_COPIED, *_UIDS):
        setattr(image, keyword, (tags.get(keyword) or UID()) if keyword in _UIDS else None)
    return image
