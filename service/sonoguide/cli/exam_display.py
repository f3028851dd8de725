"""Formats exams for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sonoguide.anatomy import MEASUREMENT_TITLES, UNKNOWN
from sonoguide.cli.display import SCALE_SOURCES
from sonoguide.cli.terms import in_flags
from sonoguide.messages import Exam, ExamFileResult, ExamMeasurement, ExamPlane, Fetus, IllustratedExam
from sonoguide.reports.exam.statements import withheld_by_reason
from sonoguide.reports.wording import (
    length_text,
    percentile_text,
    plane_title,
    quality_text,
    ratio_text,
    weeks_and_days,
)
from sonoguide.stores.files import quoted

_AGE_SOURCES = {"age": "as given", "lmp": "from the last period", "edd": "from the due date", "dicom": "from the files"}


def exam_text(exam: IllustratedExam, paths: Sequence[Path]) -> str:
    """Returns what each file was taken for, then each fetus's checklist, lengths and growth, and then the notes."""
    lines = [
        _file(file, paths[file.clip], len(exam.fetuses) > 1) for file in exam.files if file.status != "other_study"
    ]
    for fetus in exam.fetuses:
        lines += ["", f"Fetus {fetus.name}"] if len(exam.fetuses) > 1 else [""]
        width = max(len(plane_title(plane.label)) for plane in fetus.planes)
        lines += [line for plane in fetus.planes for line in _plane(plane, width, paths)]
        lines += ["", *map(_measurement, fetus.measurements), *_growth(fetus, exam)]
    flagged = {flag.text for flag in exam.flags}
    notes = [in_flags(note) for note in exam.notes if note not in flagged]
    return "\n".join([*lines, *([""] if notes else []), *notes])


def comparison(exams: Mapping[str, Exam], folders: Mapping[str, Path]) -> str:
    """Returns a table with one line for each fetus of each exam."""
    lengths = "".join(f"{name.upper():>7}" for name in MEASUREMENT_TITLES)
    lines = [f"{'':<10}  good  poor  missing{lengths}   CTR  {'age':<8}  weight  percentile  flags  folder"]
    for name, exam in exams.items():
        for fetus in exam.fetuses:
            title = f"{name} {fetus.name}" if len(exam.fetuses) > 1 else name
            statuses = [plane.status for plane in fetus.planes]
            counts = "".join(f"  {statuses.count(status):>{len(status)}}" for status in ("good", "poor", "missing"))
            measured = {each.name: f"{each.mm:.1f}" for each in fetus.measurements}
            lengths = "".join(f"{measured.get(each, '–'):>7}" for each in MEASUREMENT_TITLES)
            ratio = f"{fetus.cardiothoracic_ratio.value:.2f}" if fetus.cardiothoracic_ratio else "–"
            age = "–" if fetus.age_days is None else weeks_and_days(fetus.age_days)
            weight = "–" if fetus.weight_g is None else f"{fetus.weight_g:.0f} g"
            percentile = "–" if fetus.weight_percentile is None else percentile_text(fetus.weight_percentile)
            growth = f"{age:<8}  {weight:>6}  {percentile:>10}  {len(fetus.flags):>5}"
            lines.append(f"{title:<10}{counts}{lengths}{ratio:>6}  {growth}  {quoted(folders[name])}")
    conventions = {
        x.name.upper(): x.convention for exam in exams.values() for f in exam.fetuses for x in f.measurements
    }
    return "\n".join([*(f"{name} is {where}." for name, where in conventions.items() if where), *lines])


def _file(file: ExamFileResult, path: Path, has_several_fetuses: bool) -> str:
    labels = dict.fromkeys(picture.label for picture in file.pictures if picture.label != UNKNOWN)
    facts = [", ".join(plane_title(label).lower() for label in labels) or "no plane"] if file.pictures else []
    if file.scale:
        facts.append(f"{file.pixel_size_mm:.3g} mm a pixel, {SCALE_SOURCES[file.scale]}")
    elif file.pictures:
        facts.append("no scale")
    facts += [f"fetus {file.fetus}"] if has_several_fetuses and file.fetus else []
    facts += [file.status] if file.status in ("excluded", "unreadable") else []
    if changes := [change for change in file.corrected if change != "exclude" or file.status != "excluded"]:
        facts.append(f"corrected: {', '.join(changes)}")
    return f"File {file.clip + 1} (clip {file.clip}) {quoted(path)}: {'; '.join(facts)}"


def _plane(plane: ExamPlane, width: int, paths: Sequence[Path]) -> list[str]:
    line = f"{plane_title(plane.label):<{width}}  {plane.status}"
    if plane.best and plane.best.clip is not None:
        time = f" at {plane.best.time_us / 1e6:.1f} s" if plane.best.time_us else ""
        line += f"  {quality_text(plane.quality or 0)}  {quoted(paths[plane.best.clip])}{time}"
    return [line, *(f"    {remedy}" for remedy in plane.remedies)]


def _measurement(length: ExamMeasurement) -> str:
    percentile = _percentile(length.percentile, length.percentile_low, length.percentile_high)
    return f"{length_text(length)}{percentile}.{' Corrected by hand.' * length.corrected}"


def _growth(fetus: Fetus, exam: Exam) -> Iterator[str]:
    if fetus.cardiothoracic_ratio:
        yield f"{ratio_text(fetus.cardiothoracic_ratio)}."
    for reason, names in withheld_by_reason(fetus).items():
        yield f"Not measured: {names}. {in_flags(reason)}"
    if exam.given_age_days and exam.given_age_source:
        yield f"Age from dates: {weeks_and_days(exam.given_age_days)}, {_AGE_SOURCES[exam.given_age_source]}."
    if fetus.age_days and fetus.age_low_days and fetus.age_high_days:
        span = f"{weeks_and_days(fetus.age_low_days)} to {weeks_and_days(fetus.age_high_days)}"
        yield f"Age: {weeks_and_days(fetus.age_days)} ({span}), by {fetus.age_formula}."
    if fetus.weight_g is not None:
        interval = f"90% interval {fetus.weight_low_g:.0f}–{fetus.weight_high_g:.0f}"
        percentile = _percentile(fetus.weight_percentile, fetus.weight_percentile_low, fetus.weight_percentile_high)
        yield f"Weight: {fetus.weight_g:.0f} g ({interval}){percentile}, by {fetus.weight_formula}."
    yield from (f"Flag: {flag.text}" for flag in fetus.flags)


def _percentile(middle: float | None, low: float | None, high: float | None) -> str:
    if middle is None or low is None or high is None:
        return ""
    span = f" ({percentile_text(low)} to {percentile_text(high)})" * (percentile_text(low) != percentile_text(high))
    return f", percentile {percentile_text(middle)}{span}"
