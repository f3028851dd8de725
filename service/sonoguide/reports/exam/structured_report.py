"""An exam as a DICOM structured report: TID 5000, OB-GYN Ultrasound Procedure Report."""

import io
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from highdicom import UID, sr
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from sonoguide.anatomy import ANATOMIES
from sonoguide.errors import InvalidInput
from sonoguide.exams.files import Opener
from sonoguide.messages import Exam, ExamMeasurement
from sonoguide.readers.dicom.studies import identifiers

_NAME = "Sonoguide"
_CONTAINS = sr.RelationshipTypeValues.CONTAINS
_SECTIONS = {"ellipse": (codes.DCM.FetalBiometry, "5005"), "shaft": (codes.DCM.FetalLongBones, "5006")}
_UNITS = {"mm": "mm", "d": "days", "g": "g", "{percentile}": "percentile"}


def write_structured_report(exam: Exam, files: Sequence[Opener], path: Path) -> None:
    """Writes the structured report to a file."""
    path.write_bytes(structured_report(exam, files))


def structured_report(exam: Exam, files: Sequence[Opener]) -> bytes:
    """Returns a DICOM file that joins the study of the exam's DICOM `files`. It is marked unverified."""
    if not (evidence := list(_evidence(files))):
        raise InvalidInput("bad_request", "A structured report belongs to a DICOM study, and no file is of one.")
    content: list[sr.ContentItem] = [*_observer(exam.release)]
    if summary := _summary(exam):
        content.append(_container(codes.DCM.Summary, [_container(codes.DCM.FetusSummary, summary, "5003")], "5002"))
    for shape, (section, template) in _SECTIONS.items():
        kinds = {x.name: x for each in ANATOMIES.values() if each.outline.shape == shape for x in each.measurements}
        groups = [
            _group(x, Code(kinds[x.name].loinc, "LN", kinds[x.name].title))
            for x in exam.measurements
            if x.name in kinds
        ]
        content += [_container(section, groups, template)] if groups else []
    root = sr.ContainerContentItem(
        codes.DCM.OBGYNUltrasoundProcedureReport, is_content_continuous=False, template_id="5000"
    )
    root.ContentSequence = sr.ContentSequence(content)
    report = sr.ComprehensiveSR(
        evidence=evidence,
        content=root,
        series_instance_uid=UID(),
        series_number=9000,
        sop_instance_uid=UID(),
        instance_number=1,
        manufacturer=_NAME,
        software_versions=version("sonoguide"),
        specific_character_set="ISO_IR 192",
    )
    report.save_as(file := io.BytesIO())
    return file.getvalue()


def _evidence(files: Sequence[Opener]) -> Iterator[Dataset]:
    for opener in files:
        with opener() as file:
            tags = identifiers(file)
        if tags and tags.StudyInstanceUID and tags.SeriesInstanceUID and tags.SOPInstanceUID and tags.SOPClassUID:
            yield tags


def _observer(release: str) -> sr.ObserverContext:
    device = sr.DeviceObserverIdentifyingAttributes(uid=generate_uid(entropy_srcs=[_NAME, release]), name=_NAME)
    return sr.ObserverContext(codes.DCM.Device, device)


def _summary(exam: Exam) -> list[sr.ContentItem]:
    figures = (
        (Code("18185-9", "LN", "Gestational Age"), exam.given_age_days, "d"),
        (Code("11888-5", "LN", "Composite Ultrasound Age"), exam.age_days, "d"),
        (Code("11727-5", "LN", "Estimated Weight"), exam.weight_g, "g"),
    )
    comments = [*exam.notes, *filter(None, (exam.age_formula, exam.weight_formula))]
    return [
        *(_number(name, value, unit) for name, value, unit in figures if value is not None),
        *(sr.TextContentItem(codes.DCM.Comment, comment, _CONTAINS) for comment in comments),
    ]


def _group(length: ExamMeasurement, name: Code) -> sr.ContentItem:
    items = [_number(name, length.mm, "mm")]
    if length.percentile is not None:
        items.append(_number(codes.DCM.GrowthPercentileRank, length.percentile, "{percentile}"))
    return _container(codes.DCM.BiometryGroup, items, "5008")


def _number(name: Code, value: float, unit: str) -> sr.ContentItem:
    return sr.NumContentItem(name, round(value, 1), Code(unit, "UCUM", _UNITS[unit]), relationship_type=_CONTAINS)


def _container(name: Code, items: Sequence[sr.ContentItem], template: str) -> sr.ContentItem:
    container = sr.ContainerContentItem(name, False, template, _CONTAINS)
    container.ContentSequence = sr.ContentSequence(items)
    return container
