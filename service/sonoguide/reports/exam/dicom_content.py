"""Builds the content of an exam's structured report: TID 5000, OB-GYN Ultrasound Procedure Report."""

from collections.abc import Iterator, Mapping

import numpy as np
from highdicom import sr
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from sonoguide.anatomy import ANATOMIES
from sonoguide.anatomy.thorax import CARDIOTHORACIC_RATIO
from sonoguide.arrays import Points
from sonoguide.exams import growth
from sonoguide.messages import ExamMeasurement, Fetus, IllustratedExam
from sonoguide.reports.exam import dicom_items as items
from sonoguide.reports.exam import statements
from sonoguide.reports.exam.dicom_items import CONTEXT, INFERRED_FROM, MODIFIER, PROPERTY, Item
from sonoguide.reports.wording import plane_title

PRODUCT = "Sonoguide"

Images = Mapping[int, Dataset]  # the tags of each file that can be referred to, by its position

_FETUS_ID = Code("11951-1", "LN", "Fetus ID")  # from TID 1008; pydicom does not list it
_RATIO = Code(CARDIOTHORACIC_RATIO.loinc, "LN", CARDIOTHORACIC_RATIO.title)
_SECTIONS = {"ellipse": (codes.DCM.FetalBiometry, "5005"), "shaft": (codes.DCM.FetalLongBones, "5006")}
_LENGTHS = {
    each.name: (anatomy.outline.shape, Code(each.loinc, "LN", each.title))
    for anatomy in ANATOMIES.values()
    for each in anatomy.measurements
}
# DICOM has no codes for the formulas and charts of INTERGROWTH-21st, so those are cited in words.
_SOURCE_CODES = {
    growth.HADLOCK_WEIGHT: codes.LN.EFWByACFLHCHadlock1985,
    growth.HADLOCK_CHART: codes.DCM.FWPByGAHadlock1991,
}


def content_tree(exam: IllustratedExam, images: Images) -> Item:
    """Returns the report's root: who made it, the summary, then each fetus's ratio, biometry and long bones."""
    device = sr.DeviceObserverIdentifyingAttributes(generate_uid(entropy_srcs=[PRODUCT, exam.release]), PRODUCT)
    content = [
        *sr.ObserverContext(codes.DCM.Device, device),
        items.text(codes.DCM.AlgorithmName, PRODUCT, CONTEXT),
        items.text(codes.DCM.AlgorithmVersion, exam.release, CONTEXT),
        items.container(codes.DCM.Summary, _summary(exam), "5002"),
    ]
    for fetus in exam.fetuses:
        if ratio := fetus.cardiothoracic_ratio:
            interval = items.uncertainty(ratio.value, ratio.low, ratio.high, items.RATIO)
            section = [*_subject(exam, fetus), items.number(_RATIO, ratio.value, items.RATIO, interval)]
            content.append(items.container(codes.DCM.FetalBiometryRatios, section, "5004"))
    for shape, (name, template) in _SECTIONS.items():
        for fetus in exam.fetuses:
            if groups := [_group(exam, x, images) for x in fetus.measurements if _LENGTHS[x.name][0] == shape]:
                content.append(items.container(name, [*_subject(exam, fetus), *groups], template))
    return items.container(codes.DCM.OBGYNUltrasoundProcedureReport, content, "5000", relation=None)


def _summary(exam: IllustratedExam) -> Iterator[Item]:
    if due := statements.due_date(exam):
        yield items.date(codes.LN.EDD, due)
    comments = [
        statements.DISCLAIMER,
        f"Exam {exam.id}, assessed by {PRODUCT}, release {exam.release}.",
        *statements.general_notes(exam),
        *(f"File {file.clip + 1}: {statements.changes_text(file)}" for file in exam.files if file.corrected),
        *(f"{topic}: {text}" for topic, text in statements.method(exam).items()),
    ]
    yield from map(_comment, comments)
    for fetus in exam.fetuses:
        yield items.container(codes.DCM.FetusSummary, _fetus_summary(exam, fetus), "5003")


def _comment(text: str) -> Item:
    return items.text(codes.DCM.Comment, statements.in_words(text))


def _subject(exam: IllustratedExam, fetus: Fetus) -> list[Item]:
    """Names the fetus, if there are several. TID 1008 allows either code, and readers differ in which they know."""
    names = (codes.DCM.SubjectID, _FETUS_ID) if len(exam.fetuses) > 1 else ()
    return [items.text(name, fetus.name, CONTEXT) for name in names]


def _fetus_summary(exam: IllustratedExam, fetus: Fetus) -> Iterator[Item]:
    yield from _subject(exam, fetus)
    comments = [
        *(flag.text for flag in fetus.flags),
        *statements.own_notes(fetus),
        *(f"Not measured: {names}. {reason}" for reason, names in statements.withheld_by_reason(fetus).items()),
        *(" ".join([f"View of {plane_title(x.label).lower()}: {x.status}.", *x.remedies]) for x in fetus.planes),
    ]
    yield from map(_comment, comments)
    if exam.given_age_days is not None:
        yield items.number(codes.LN.GestationalAge, exam.given_age_days, "d")
    if (age := fetus.age_days) is not None:
        details = [*items.uncertainty(age, fetus.age_low_days, fetus.age_high_days, "d"), _source(fetus.age_formula)]
        yield items.number(codes.LN.CompositeUltrasoundAge, age, "d", details)
    if (weight := fetus.weight_g) is not None:
        interval = items.uncertainty(weight, fetus.weight_low_g, fetus.weight_high_g, "g")
        yield items.number(codes.LN.EstimatedWeight, weight, "g", [*interval, _source(fetus.weight_formula)])
    if (rank := fetus.weight_percentile) is not None:
        ends = (fetus.weight_percentile_low, fetus.weight_percentile_high)
        yield _percentile(codes.LN.EFWPercentileRank, rank, ends, fetus.weight_chart)


def _group(exam: IllustratedExam, length: ExamMeasurement, images: Images) -> Item:
    """Returns one length with its interval, its calipers and its percentile (TID 5008)."""
    details = [items.text(codes.SCT.MeasurementMethod, length.convention, MODIFIER)] if length.convention else []
    details += items.uncertainty(length.mm, length.low_mm, length.high_mm, "mm")
    if length.corrected:
        details.append(items.text(codes.DCM.Comment, "A person placed the calipers or set the scale.", PROPERTY))
    picture = exam.picture_of(length.frame)
    if length.frame.clip is not None and length.frame.clip in images and picture and picture.frame_size:
        details.append(_calipers(length, images[length.frame.clip], picture.frame_size))
    group = [items.number(_LENGTHS[length.name][1], length.mm, "mm", details)]
    if length.percentile is not None:
        ends = (length.percentile_low, length.percentile_high)
        group.append(_percentile(codes.DCM.GrowthPercentileRank, length.percentile, ends, statements.LENGTH_CHARTS))
    return items.container(codes.DCM.BiometryGroup, group, "5008")


def _percentile(name: Code, rank: float, ends: tuple[float | None, float | None], chart: str | None) -> Item:
    unit = "{percentile}"
    details = [*items.uncertainty(rank, *ends, unit), _source(chart, codes.DCM.TableOfValuesCitation)]
    return items.number(name, rank, unit, details)


def _source(name: str | None, citation: Code = codes.DCM.EquationCitation) -> Item:
    """Returns the formula or the chart that a number was worked out with (TID 315)."""
    assert name
    if name in _SOURCE_CODES:
        return items.coded(codes.DCM.Equation, _SOURCE_CODES[name], INFERRED_FROM)
    return items.text(citation, name, INFERRED_FROM)


def _calipers(length: ExamMeasurement, image: Dataset, frame_size: tuple[int, int]) -> Item:
    """Returns the calipers in the image's stored pixels, with a reference to the image and its frame (TID 320)."""
    frame = length.frame.sequence if length.frame.sequence > 1 or (image.get("NumberOfFrames") or 1) > 1 else None
    reference = (codes.DCM.SourceOfMeasurement, image.SOPClassUID, image.SOPInstanceUID, frame)
    width, height = frame_size
    if height != image.Rows:  # the file holds a video of another size than it states, so no position can be trusted
        return sr.ImageContentItem(*reference, relationship_type=INFERRED_FROM)
    # Pixels that are not square were stretched sideways before they were measured.
    points = np.array([(point.x * image.Columns / width, point.y) for point in length.calipers])
    shape = "POLYLINE"
    if len(points) == 4:
        shape, points = "ELLIPSE", _long_axis_first(points) if width == image.Columns else _true_axes(points)
    calipers = sr.ScoordContentItem(codes.DCM.SourceOfMeasurement, shape, points, relationship_type=INFERRED_FROM)
    return items.with_children(calipers, [sr.ImageContentItem(*reference, relationship_type="SELECTED FROM")])


def _long_axis_first(ends: Points) -> Points:
    first, second = np.linalg.norm(ends[::2] - ends[1::2], axis=1)
    return ends if first >= second else np.roll(ends, 2, axis=0)


def _true_axes(ends: Points) -> Points:
    """Returns the ends of a stretched ellipse's axes. Its old axes are no longer at right angles, as DICOM needs."""
    _, radii, directions = np.linalg.svd((ends[1::2] - ends[::2]) / 2)
    long, short = radii[:, None] * directions
    axes: Points = ends.mean(axis=0) + np.array([-long, long, -short, short])
    return axes
