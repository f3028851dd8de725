"""Reads a table that gives the dates of many exams, with one row for each exam's folder."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import BinaryIO

from pydantic import ValidationError

from sonoguide.messages import Dates
from sonoguide.readers.tables import Row, read_table, to_name, to_number

_FOLDER_TITLES = ("folder", "subfolder", "exam", "patient", "name", "id")
_TITLES = {
    "age": ("age", "ga", "gestational age", "gestational_age"),
    "age_days": ("age_days", "age days", "age-days", "age (days)"),
    "lmp": ("lmp", "last period", "last menstrual period"),
    "edd": ("edd", "due date", "due_date"),
    "exam_date": ("exam_date", "exam date", "exam-date", "scan date", "scan_date", "study date", "date"),
}
_AGE_TITLES = [title for field in ("age", "age_days", "lmp", "edd") for title in _TITLES[field]]
_DATE_FIELDS = ("lmp", "edd", "exam_date")
_BLANKS = ("", "-", "na", "n/a", "#n/a", "null", "none", "nan", "unknown")

_TIME = re.compile(r"[ T]\d\d?:\d\d.*")
_NUMBERS_ONLY = re.compile(r"(\d\d?) (\d\d?) (\d{4}|\d\d)")
_CLEAR_FORMS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y")


def read_date_table(file: BinaryIO) -> dict[str, Dates]:
    """Returns each row's dates, by the `folder_key` of the folder that it names."""
    headers = [(folder, age) for folder in _FOLDER_TITLES for age in _AGE_TITLES]
    wanted = "'folder' and one of 'age', 'age_days', 'lmp' and 'edd'"
    rows = [row for row in read_table(file, "The table", *headers, wanted=wanted) if any(_cells(row).values())]
    is_day_first = _is_day_first(rows)
    table: dict[str, Dates] = {}
    for row in rows:
        if not (key := folder_key(row.cells.get(row.header[0], ""))):
            raise row.problem("it names no folder")
        dates = _dates(row, is_day_first)
        if table.setdefault(key, dates) != dates:
            raise row.problem("an earlier row gives other dates for the same folder")
    return table


def folder_key(name: str) -> str:
    """Returns a folder's name without what a spreadsheet may change: letter case, and zeros before a number."""
    key = to_name(re.split(r"[/\\]", name.rstrip("/\\"))[-1]).removesuffix(".zip")
    key = unicodedata.normalize("NFC", key)  # macOS stores a file name's accents apart from their letters
    return (key.lstrip("0") or "0") if key.isdigit() else key


def _cells(row: Row) -> dict[str, str]:
    cells = {field: next((row.cells[x] for x in titles if x in row.cells), "") for field, titles in _TITLES.items()}
    return {field: cell for field, cell in cells.items() if cell.lower() not in _BLANKS}


def _dates(row: Row, is_day_first: bool | None) -> Dates:
    fields: dict[str, object] = {}
    for field, cell in _cells(row).items():
        fields[field] = _date(row, field, cell, is_day_first) if field in _DATE_FIELDS else cell
        if field == "age_days":
            with suppress(ValueError):
                fields[field] = to_number(cell)
    try:
        return Dates.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise row.problem(f"for '{first['loc'][0]}', {first['msg'].removeprefix('Value error, ').lower()}") from None


def _words(cell: str) -> str:
    """Returns a date's three parts with spaces between, without any time of day. A month's name gets three letters."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", _TIME.sub("", cell))
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    return " ".join(part if part.isdigit() else part[:3] for part in parts)


def _is_day_first(rows: Sequence[Row]) -> bool | None:
    """Tells the order of day and month from a number over 12, or from dots, which only go with the day first."""
    orders = set()
    for cell in (cell for row in rows for field, cell in _cells(row).items() if field in _DATE_FIELDS):
        if parts := _NUMBERS_ONLY.fullmatch(_words(cell)):
            orders |= {True} if int(parts[1]) > 12 or "." in cell[:3] else {False} if int(parts[2]) > 12 else set()
    return orders.pop() if len(orders) == 1 else None


def _date(row: Row, field: str, cell: str, is_day_first: bool | None) -> date:
    words = _words(cell)
    forms: Sequence[str] = _CLEAR_FORMS
    if parts := _NUMBERS_ONLY.fullmatch(words):
        if is_day_first is None and int(parts[1]) != int(parts[2]):
            raise row.problem(
                f"the '{field}' date, {cell}, may have its day or its month first. Write it as 2025-03-31"
            )
        forms = [f"{'%d %m' if is_day_first else '%m %d'} {'%Y' if len(parts[3]) == 4 else '%y'}"]
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(words, form).date()
    raise row.problem(f"the '{field}' cell is not a date. Write it as 2025-03-31")
