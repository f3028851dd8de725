"""Writes an exam, or a comparison of several, as CSV. A new column goes last, so that the others keep their place."""

from collections.abc import Iterator, Mapping

from sonoguide.anatomy import MEASUREMENT_TITLES
from sonoguide.anatomy.thorax import CARDIOTHORACIC_RATIO
from sonoguide.messages import ExamPlane, Fetus, FrameReference, IllustratedExam, Measurement
from sonoguide.reports.exam.statements import DISCLAIMER, ratio_frame
from sonoguide.reports.spreadsheets import to_csv

Row = dict[str, object]

_COLUMNS = (  # noqa: SIM905
    "kind name status value unit low high percentile frames clip time_us detail "
    "fetus percentile_low percentile_high chart convention quality remedies pane pixel_size_mm scale corrected"
).split()


def exam_csv(exam: IllustratedExam) -> str:
    """Returns a table with a row for each plane, figure and flag of each fetus, and for each note and file."""
    rows = [{"fetus": fetus.name} | row for fetus in exam.fetuses for row in _fetus_rows(exam, fetus)]
    rows += [{"kind": "note", "detail": note} for note in exam.notes]
    rows += [
        {"kind": "file", "name": file.label, "detail": " ".join(file.notes), "corrected": " ".join(file.corrected)}
        | file.model_dump(include={"status", "clip", "fetus", "pixel_size_mm", "scale"})
        for file in exam.files
    ]
    facts = {"id": exam.id, "date": exam.exam_date, "release": exam.release, "disclaimer": DISCLAIMER}
    rows += [{"kind": "exam", "name": name, "detail": value} for name, value in facts.items()]
    return to_csv(_COLUMNS, rows)


def comparison_csv(exams: Mapping[str, IllustratedExam]) -> str:
    """Returns a table with a row for each fetus of each exam, under the name that the exam's own results have."""
    rows = [_comparison_row(name, exam, fetus) for name, exam in exams.items() for fetus in exam.fetuses]
    return to_csv(rows[0], rows)


def _fetus_rows(exam: IllustratedExam, fetus: Fetus) -> Iterator[Row]:
    for plane in fetus.planes:
        yield _plane_row(plane)
        if picture := exam.picture_of(plane.best):
            for length in picture.measurements:
                yield {"kind": "best_frame"} | _length_cells(length) | _frame_cells(plane.best)
    for each in fetus.measurements:
        yield (
            {"kind": "measurement", "low": each.low_mm, "high": each.high_mm, "corrected": "yes" * each.corrected}
            | each.model_dump(include={"percentile", "percentile_low", "percentile_high", "frames"})
            | each.model_dump(include={"pixel_size_mm", "scale"})
            | _length_cells(each)
            | _frame_cells(each.frame)
        )
    for absent in fetus.withheld:
        yield {"kind": "measurement", "name": absent.name, "status": "withheld", "detail": absent.reason}
    yield _estimate_row("age", fetus.age_days, "days", fetus.age_formula) | {
        "low": fetus.age_low_days,
        "high": fetus.age_high_days,
    }
    yield _estimate_row("weight", fetus.weight_g, "g", fetus.weight_formula) | {
        "low": fetus.weight_low_g,
        "high": fetus.weight_high_g,
        "percentile": fetus.weight_percentile,
        "percentile_low": fetus.weight_percentile_low,
        "percentile_high": fetus.weight_percentile_high,
        "chart": fetus.weight_chart,
    }
    yield _estimate_row("given_age", exam.given_age_days, "days", exam.given_age_source)
    for flag in fetus.flags:
        yield {"kind": "flag", "name": flag.name, "detail": flag.text}
    ratio = fetus.cardiothoracic_ratio
    cells = ratio.model_dump() if ratio else {"status": "withheld", "detail": fetus.cardiothoracic_ratio_withheld}
    yield {"kind": "ratio", "name": CARDIOTHORACIC_RATIO.name} | cells | _frame_cells(ratio_frame(fetus))


def _plane_row(plane: ExamPlane) -> Row:
    return {
        "kind": "plane",
        "name": plane.label,
        "status": plane.status,
        "value": plane.score,
        "detail": " ".join([*plane.faults, *(f"no_{name}" for name in plane.missing)]),
        "quality": plane.quality,
        "remedies": " ".join(plane.remedies),
        "corrected": "yes" * plane.corrected,
    } | _frame_cells(plane.best)


def _estimate_row(name: str, value: float | None, unit: str, source: str | None) -> Row:
    return {"kind": "estimate", "name": name, "value": value, "unit": unit, "detail": source}


def _length_cells(length: Measurement) -> Row:
    return {"name": length.name, "value": length.mm, "unit": "mm", "convention": length.convention}


def _frame_cells(frame: FrameReference | None) -> Row:
    return frame.model_dump(include={"clip", "time_us", "pane"}) if frame else {}


def _comparison_row(name: str, exam: IllustratedExam, fetus: Fetus) -> Row:
    measured = {each.name: each for each in fetus.measurements}
    row: Row = {"exam": name, "good": sum(plane.status == "good" for plane in fetus.planes)}
    row |= {plane.label: plane.status for plane in fetus.planes}
    row |= {f"{plane.label}_score": plane.score for plane in fetus.planes}
    row |= {f"{each}_mm": measured[each].mm if each in measured else None for each in sorted(MEASUREMENT_TITLES)}
    return row | {
        "age_days": fetus.age_days,
        "weight_g": fetus.weight_g,
        "fetus": fetus.name,
        "id": exam.id,
        "exam_date": exam.exam_date,
        "given_age_days": exam.given_age_days,
        "weight_low_g": fetus.weight_low_g,
        "weight_high_g": fetus.weight_high_g,
        "weight_percentile": fetus.weight_percentile,
        "flags": " ".join(flag.name for flag in fetus.flags),
        "bpd_convention": measured["bpd"].convention if "bpd" in measured else None,
        "corrected": "yes" * any(file.corrected for file in exam.files),
        **{f"{plane.label}_quality": plane.quality for plane in fetus.planes},
        CARDIOTHORACIC_RATIO.name: fetus.cardiothoracic_ratio and fetus.cardiothoracic_ratio.value,
    }
