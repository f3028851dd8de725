"""Writes every CSV table, so that a spreadsheet never runs a user's text as a formula."""

import re
from collections.abc import Iterable, Mapping

# A spreadsheet may split on another separator than the comma. It then ignores our quotes, so a cell can start after
# any separator. After a space, a sign that stands alone (as in "Scan - 1") is no formula and is left as it is.
_FORMULA_START = re.compile(r"""(?:^|[,;|\t\r\n])(?=[\s"]*[=+@-])|\ (?="*[=+@-]\S)""")
_NEEDS_QUOTES = re.compile(r'[,;|\t\r\n"]')  # Python's own writer quotes only the separator that it writes


def csv_line(cells: Iterable[object]) -> str:
    """Returns one row with its line ending. None is a blank cell, and numbers stay numbers."""
    return ",".join(map(_cell, cells)) + "\r\n"


def to_csv(columns: Iterable[str], rows: Iterable[Mapping[str, object]]) -> str:
    """Returns a table with its header. A row may leave out any column."""
    header = list(columns)
    return csv_line(header) + "".join(csv_line(map(row.get, header)) for row in rows)


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = _FORMULA_START.sub(r"\g<0>'", value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
