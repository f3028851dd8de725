"""Writes a clip's result as JSON, as a CSV table, or as an HTML report that needs no other file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sonoguide.exams.transcript import json_piece
from sonoguide.messages import ClipEvent, ClipSummary, Step
from sonoguide.reports import viewer
from sonoguide.reports.spreadsheets import csv_line

Write = Callable[[ClipEvent], object]


@contextmanager
def json_writer(path: Path) -> Iterator[Write]:
    """Writes the same JSON document as the REST API gives for a clip."""
    with path.open("wb") as file:
        yield lambda event: file.write(json_piece(event, is_first=not file.tell()))


@contextmanager
def csv_writer(path: Path) -> Iterator[Write]:
    """Writes one row for each step. The rows wait for the summary, which comes last."""
    rows: list[list[object]] = []

    def write(event: ClipEvent) -> None:
        if event.step:
            rows.append([_cell(event.step, column) for column in viewer.STEP_COLUMNS])
        if summary := event.summary:
            file.writelines(csv_line([*row, *_summary_cells(summary, time_us=row[0])]) for row in rows)

    with path.open("w", encoding="utf-8", newline="") as file:
        header = [*viewer.STEP_COLUMNS, "clip_skill_score", "best_frame", *map("_".join, viewer.LENGTH_COLUMNS)]
        file.write(csv_line(column.replace(".", "_") for column in [*header, *viewer.RATIO_COLUMNS]))
        yield write


@contextmanager
def html_writer(path: Path) -> Iterator[Write]:
    """Writes the viewer with the events inside it."""
    before, after = viewer.report_template().split("<!-- events -->")
    labels: set[str] = set()

    def write(event: ClipEvent) -> None:
        if event.step and event.step.plane:
            labels.update(event.step.plane.probabilities)
        file.write(viewer.safe_in_script(event.model_dump_json()) + "\n")

    with path.open("w", encoding="utf-8") as file:
        file.write(before)
        yield write
        file.write(after.replace("/* records.js */", viewer.records_script(sorted(labels))))


def _summary_cells(summary: ClipSummary, time_us: object) -> list[object]:
    best = summary.best if summary.best and summary.best.time_us == time_us else None
    measured = {each.name: each for each in best.landmarks.measurements} if best and best.landmarks else {}
    lengths = (getattr(measured.get(name), end, None) for name, end in viewer.LENGTH_COLUMNS)
    ratio = best.landmarks.cardiothoracic_ratio if best and best.landmarks else None
    ratios = (getattr(ratio, field, None) for field in viewer.RATIO_COLUMNS.values())
    return [summary.skill and summary.skill.score, int(best is not None), *lengths, *ratios]


def _cell(step: Step, column: str) -> object:
    value: object = step
    for name in column.split("."):
        value = getattr(value, name, None)
    return " ".join(value) if isinstance(value, list) else value
