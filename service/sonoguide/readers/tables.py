"""Delimited text as devices and spreadsheets save it: any separator, letter case, title rows and empty rows."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

from sonoguide.errors import InvalidInput

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 100
_SPELLINGS = str.maketrans("[]µμ", "()uu")  # of a unit


@dataclass(frozen=True, slots=True)
class Row:
    table: str
    line: int
    header: Sequence[str]  # the one that was found
    cells: dict[str, str]

    def number(self, column: str) -> float:
        """A decimal comma is a decimal point, and an empty cell is NaN."""
        text = self.cells.get(column)
        try:
            return float(text.replace(",", ".").replace("−", "-")) if text else math.nan
        except ValueError:
            raise self.problem(f"the '{column}' cell is not a plain number") from None

    def problem(self, cause: str) -> InvalidInput:
        return InvalidInput("bad_table", f"{self.table}, line {self.line}: {cause}.")


def read_table(
    file: BinaryIO, table: str, *headers: Sequence[str], wanted: str = "", events_in: str = ""
) -> Iterator[Row]:
    """Yields the rows under the first line that holds every column of one of `headers`.

    `table` names the file in messages, since its real name may be a patient's. Columns are named in lower case.
    `wanted` describes the headers to a user. A row may end early if it has something in the column `events_in`.
    """
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace", newline="")
    try:
        header_line, separator, columns, header = _find_header(text, table, headers, wanted)
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if not any(cells) or cells[0].startswith("# ") or all(map(_is_named, cells, columns)):
                continue
            row = Row(table, header_line + reader.line_num, header, dict(zip(columns, cells, strict=False)))
            if (any(columns[len(cells) :]) and not row.cells.get(events_in)) or any(cells[len(columns) :]):
                raise row.problem(f"it has {len(cells)} cells where the header has {len(columns)}")
            yield row
    except csv.Error:
        raise InvalidInput("bad_table", f"{table} is not delimited text.") from None
    finally:
        if not file.closed:
            text.detach()  # the file is the caller's to close


def _find_header(
    text: Iterator[str], table: str, headers: Sequence[Sequence[str]], wanted: str
) -> tuple[int, str, list[str], Sequence[str]]:
    for number, line in enumerate(islice(text, _HEADER_WITHIN_LINES), start=1):
        for separator in _SEPARATORS:
            columns = [_name(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            for header in headers:
                if all(column in columns for column in header):
                    if any(columns.count(column) > 1 for column in header):
                        raise InvalidInput("bad_table", f"{table}, line {number}: a column is named twice.")
                    return number, separator, columns, header
    wanted = wanted or " or ".join(f"'{','.join(header)}'" for header in headers)
    raise InvalidInput("bad_table", f"{table} must be UTF-8 text with a header that names the columns {wanted}.")


def _name(cell: str) -> str:
    return " ".join(cell.lower().translate(_SPELLINGS).split())


def _is_named(cell: str, column: str) -> bool:
    return _name(cell) == column
