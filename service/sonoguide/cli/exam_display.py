"""Exams as a person reads them, on their own terminal."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

from sonoguide.anatomy import MEASUREMENT_TITLES
from sonoguide.messages import Exam, ExamMeasurement, ExamPlane
from sonoguide.reports.wording import length_text, percentile_text, plane_title, weeks_and_days
from sonoguide.stores.files import quoted


def checklist(exam: Exam, paths: Sequence[Path]) -> str:
    """Each plane with its remedies, then the measurements, the estimates and the notes."""
    width = max(len(plane.label) for plane in exam.planes)
    lines = [line for plane in exam.planes for line in _plane(plane, width, paths)]
    lines += ["", *map(_measurement, exam.measurements)]
    for reason, withheld in groupby(exam.withheld, lambda each: each.reason):
        lines.append(f"Not measured: {', '.join(each.name.upper() for each in withheld)}. {reason}")
    if exam.age_days is not None:
        lines.append(f"Age: {weeks_and_days(exam.age_days)}, by {exam.age_formula}.")
    if exam.weight_g is not None:
        lines.append(f"Weight: {exam.weight_g:.0f} g, by {exam.weight_formula}.")
    return "\n".join([*lines, *exam.notes])


def comparison(exams: Mapping[str, Exam], folders: Mapping[str, Path]) -> str:
    """A line for each exam."""
    lengths = "".join(f"{name.upper():>7}" for name in MEASUREMENT_TITLES)
    lines = [f"{'':<8}  good  poor  missing{lengths}  {'age':<8}  folder"]
    for name, exam in exams.items():
        statuses = [plane.status for plane in exam.planes]
        counts = "".join(f"  {statuses.count(status):>{len(status)}}" for status in ("good", "poor", "missing"))
        measured = {each.name: f"{each.mm:.1f}" for each in exam.measurements}
        lengths = "".join(f"{measured.get(each, '–'):>7}" for each in MEASUREMENT_TITLES)
        age = "–" if exam.age_days is None else weeks_and_days(exam.age_days)
        lines.append(f"{name:<8}{counts}{lengths}  {age:<8}  {quoted(folders[name])}")
    return "\n".join(lines)


def _plane(plane: ExamPlane, width: int, paths: Sequence[Path]) -> list[str]:
    line = f"{plane_title(plane.label):<{width}}  {plane.status}"
    if plane.best and plane.best.clip is not None:
        time = f" at {plane.best.time_us / 1e6:.1f} s" if plane.best.time_us else ""
        line += f"  {plane.score:.2f}  {quoted(paths[plane.best.clip])}{time}"
    return [line, *(f"    {remedy}" for remedy in plane.remedies)]


def _measurement(length: ExamMeasurement) -> str:
    percentile = "" if length.percentile is None else f", percentile {percentile_text(length.percentile)}"
    return f"{length_text(length)}{percentile}."
