"""JSON, CSV and a self-contained page."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sonoguide.exams.transcript import json_piece
from sonoguide.messages import ClipEvent, Step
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
)


@contextmanager
def json_writer(path: Path) -> Iterator[Write]:
    with path.open("wb") as file:
        yield lambda event: file.write(json_piece(event, is_first=not file.tell()))


@contextmanager
def csv_writer(path: Path) -> Iterator[Write]:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(column.replace(".", "_") for column in _COLUMNS)
        yield lambda event: event.step and table.writerow(_cell(event.step, column) for column in _COLUMNS)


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


def _cell(step: Step, column: str) -> object:
    value: object = step
    for name in column.split("."):
        value = getattr(value, name, None)
    if isinstance(value, list):
        return " ".join(value)
    # A spreadsheet would run a label that starts like a formula.
    return f"'{value}" if isinstance(value, str) and not value[:1].isalnum() else value
