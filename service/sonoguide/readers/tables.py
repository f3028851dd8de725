"""Reads CSV and other delimited text, with any separator, letter case, title rows and empty rows."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple, TextIO

from sonoguide.errors import InvalidInput

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 100
_MAX_LINE_LENGTH = 2**17
_CHUNK_CHARACTERS = 2**16
_SPELLINGS = str.maketrans("[]µμ", "()uu")  # of a unit
_NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "-nan(ind)"})


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table, with its cells by column name."""

    table: str
    line: int
    header: Sequence[str]  # whichever of the expected headers the file has
    cells: dict[str, str]

    def number(self, column: str) -> float:
        """Returns a cell as a number, which is NaN if the cell is empty."""
        try:
            return to_number(self.cells.get(column, ""))
        except ValueError:
            raise self.problem(f"the '{column}' cell is not a plain number") from None

    def problem(self, cause: str) -> InvalidInput:
        """Returns an error that names this row's line."""
        return problem(self.table, self.line, cause)


class Chunk(NamedTuple):
    """Some whole rows of a table, still as text."""

    first_line: int
    text: str


@dataclass(frozen=True)
class Table:
    """A table whose file has been read as far as its header."""

    name: str
    text: TextIO
    header_line: int
    separator: str
    titles: list[str]  # as written
    columns: list[str]  # in lower case
    header: Sequence[str]  # whichever of the expected headers the file has
    events_in: str

    def chunks(self) -> Iterator[Chunk]:
        """Yields the table's text in pieces that end between rows."""
        line = self.header_line + 1
        while text := self.text.read(_CHUNK_CHARACTERS):
            text += _next_line(self.text, self.name)
            quotes = text.count('"')
            while quotes % 2 and len(text) < 2 * _CHUNK_CHARACTERS and (more := _next_line(self.text, self.name)):
                text += more  # a quoted cell may hold a line break
                quotes += more.count('"')
            yield Chunk(line, text)
            line += text.count("\n")

    def rows(self, chunk: Chunk) -> Iterator[Row]:
        """Yields a chunk's rows, but not empty rows, comments or repeats of the header."""
        columns = self.columns
        reader = csv.reader(io.StringIO(chunk.text), delimiter=self.separator, skipinitialspace=True)
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if not any(cells) or cells[0].startswith("# ") or all(map(_is_named, cells, columns)):
                continue
            line = chunk.first_line + reader.line_num - 1
            row = Row(self.name, line, self.header, dict(zip(columns, cells, strict=False)))
            if (any(columns[len(cells) :]) and not row.cells.get(self.events_in)) or any(cells[len(columns) :]):
                raise row.problem(f"it has {len(cells)} cells where the header has {len(columns)}")
            yield row


def read_table(
    file: BinaryIO, table: str, *headers: Sequence[str], wanted: str = "", events_in: str = ""
) -> Iterator[Row]:
    """Yields the rows of the table that `open_table` finds."""
    with open_table(file, table, *headers, wanted=wanted, events_in=events_in) as opened:
        for chunk in opened.chunks():
            yield from opened.rows(chunk)


@contextmanager
def open_table(
    file: BinaryIO, table: str, *headers: Sequence[str], wanted: str = "", events_in: str = ""
) -> Iterator[Table]:
    """Finds the first line that holds every column of one of `headers`.

    `table` names the file in messages, since its real name may be a patient's. Columns are named in lower case.
    `wanted` describes the headers to a user. A row may end early if it has something in the column `events_in`.
    """
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
    try:
        if (found := _find_header(text, table, headers, events_in)) is None:
            wanted = wanted or " or ".join(f"'{','.join(header)}'" for header in headers)
            raise InvalidInput(
                "bad_table", f"{table} must be UTF-8 text with a header that names the columns {wanted}."
            )
        yield found
    except csv.Error:
        raise _not_delimited(table) from None
    finally:
        if not file.closed:
            text.detach()  # the file is the caller's to close


def to_number(cell: str) -> float:
    """Reads a number, with a decimal point or comma. An empty cell, or one such as `N/A`, is NaN."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan if cell.strip().lower() in _NO_VALUE else float(cell.replace(",", ".").replace("−", "-"))


def to_name(cell: str) -> str:
    """Returns a column's title in one standard spelling, so that titles can be compared."""
    return " ".join(cell.lower().translate(_SPELLINGS).split())


def problem(table: str, line: int, cause: str) -> InvalidInput:
    """Returns an error that names a table and a line in it."""
    return InvalidInput("bad_table", f"{table}, line {line}: {cause}.")


def _find_header(text: TextIO, table: str, headers: Sequence[Sequence[str]], events_in: str) -> Table | None:
    for number in range(1, _HEADER_WITHIN_LINES + 1):
        line = _next_line(text, table)
        for separator in _SEPARATORS:
            titles = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            columns = list(map(to_name, titles))
            for header in filter(set(columns).issuperset, headers):
                if any(columns.count(column) > 1 for column in header):
                    raise problem(table, number, "a column is named twice")
                return Table(table, text, number, separator, titles, columns, header, events_in)
    return None


def _next_line(text: TextIO, table: str) -> str:
    if len(line := text.readline(_MAX_LINE_LENGTH)) == _MAX_LINE_LENGTH:
        raise _not_delimited(table)
    return line


def _not_delimited(table: str) -> InvalidInput:
    return InvalidInput("bad_table", f"{table} is not delimited text.")


def _is_named(cell: str, column: str) -> bool:
    return to_name(cell) == column
