"""JSON, CSV and a self-contained page."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sonoguide.anatomy import ANATOMIES
from sonoguide.exams.transcript import json_piece
from sonoguide.messages import ClipEvent, ClipSummary, Step
from sonoguide.transports import page

Write = Callable[[ClipEvent], object]

# The page's download has the same columns.
_COLUMNS = (
    "time_us",
    "plane.label",
    "skill.score",
    "skill.missing",
    "probe.status",
    "probe.distance_deg",
    "probe.cue.manoeuvre",
    "probe.cue.direction",
    "probe.cue.degrees",
    "probe.cue.confidence",
    "skill.faults",
)
_LENGTH_COLUMNS = [
    (length.name, end)
    for anatomy in ANATOMIES.values()
    for length in anatomy.measurements
    for end in ("mm", "low_mm", "high_mm")
]


@contextmanager
def json_writer(path: Path) -> Iterator[Write]:
    with path.open("wb") as file:
        yield lambda event: file.write(json_piece(event, is_first=not file.tell()))


@contextmanager
def csv_writer(path: Path) -> Iterator[Write]:
    """One row for each step. The rows wait for the summary, which comes last."""
    rows: list[list[object]] = []

    def write(event: ClipEvent) -> None:
        if event.step:
            rows.append([_cell(event.step, column) for column in _COLUMNS])
        if summary := event.summary:
            table.writerows([*row, *_summary_cells(summary, time_us=row[0])] for row in rows)

    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        header = [*_COLUMNS, "clip_skill_score", "best_frame", *map("_".join, _LENGTH_COLUMNS)]
        table.writerow(column.replace(".", "_") for column in header)
        yield write


@contextmanager
def html_writer(path: Path) -> Iterator[Write]:
    template = (page.FOLDER / "report.html").read_text("utf-8")
    for name in ("style.css", "stage.js", "viewer.js"):
        template = template.replace(f"/* {name} */", (page.FOLDER / name).read_text("utf-8"))
    before, after = template.split("<!-- events -->")
    with path.open("w", encoding="utf-8") as file:
        file.write(before)
        yield lambda event: file.write(event.model_dump_json().replace("<", "\\u003c") + "\n")
        file.write(after)


def _summary_cells(summary: ClipSummary, time_us: object) -> list[object]:
    best = summary.best if summary.best and summary.best.time_us == time_us else None
    measured = {each.name: each for each in best.landmarks.measurements} if best and best.landmarks else {}
    lengths = (getattr(measured.get(name), end, None) for name, end in _LENGTH_COLUMNS)
    return [summary.skill and summary.skill.score, int(best is not None), *lengths]


def _cell(step: Step, column: str) -> object:
    value: object = step
    for name in column.split("."):
        value = getattr(value, name, None)
    if isinstance(value, list):
        return " ".join(value)
    # A spreadsheet would run a label that starts like a formula.
    return f"'{value}" if isinstance(value, str) and not value[:1].isalnum() else value
