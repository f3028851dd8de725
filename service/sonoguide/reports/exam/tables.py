"""Exams as CSV."""

from collections.abc import Mapping

from sonoguide.messages import Exam, FrameReference, IllustratedExam
from sonoguide.reports.spreadsheets import to_csv

_COLUMNS = "kind name status value unit low high percentile frames clip time_us detail".split()  # noqa: SIM905


def exam_csv(exam: IllustratedExam) -> str:
    """A row for each plane, measurement, estimate and note."""
    rows: list[dict[str, object]] = []
    for plane in exam.planes:
        detail = " ".join([*plane.faults, *(f"no_{name}" for name in plane.missing)])
        where = _where(plane.best)
        rows.append(
            {"kind": "plane", "name": plane.label, "status": plane.status, "value": plane.score, "detail": detail}
            | where
        )
        for length in exam.pictures[plane.label].measurements if plane.label in exam.pictures else ():
            rows.append({"kind": "best_frame", "name": length.name, "value": length.mm, "unit": "mm"} | where)
    for each in exam.measurements:
        figures = {"value": each.mm, "unit": "mm", "low": each.low_mm, "high": each.high_mm, "frames": each.frames}
        rows.append(
            {"kind": "measurement", "name": each.name, "percentile": each.percentile} | figures | _where(each.frame)
        )
    rows += [{"kind": "measurement", "name": x.name, "status": "withheld", "detail": x.reason} for x in exam.withheld]
    for name, value, unit, formula in (
        ("age", exam.age_days, "days", exam.age_formula),
        ("weight", exam.weight_g, "g", exam.weight_formula),
        ("given_age", exam.given_age_days, "days", None),
    ):
        rows.append({"kind": "estimate", "name": name, "value": value, "unit": unit, "detail": formula})
    rows += [{"kind": "note", "detail": note} for note in exam.notes]
    return to_csv(_COLUMNS, rows)


def comparison_csv(exams: Mapping[str, Exam]) -> str:
    """A row for each exam, under the name that its results have."""
    rows = []
    for name, exam in exams.items():
        row: dict[str, object] = {"exam": name, "good": sum(plane.status == "good" for plane in exam.planes)}
        row |= {plane.label: plane.status for plane in exam.planes}
        row |= {f"{plane.label}_score": plane.score for plane in exam.planes}
        lengths: dict[str, object] = {each.name: None for each in exam.withheld}
        lengths |= {each.name: each.mm for each in exam.measurements}
        row |= {f"{each}_mm": lengths[each] for each in sorted(lengths)}
        rows.append(row | {"age_days": exam.age_days, "weight_g": exam.weight_g})
    return to_csv(rows[0], rows)


def _where(frame: FrameReference | None) -> dict[str, object]:
    return {"clip": frame.clip, "time_us": frame.time_us} if frame else {}
