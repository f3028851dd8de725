"""Reads a long table's columns into one array. NumPy parses what it can, and the rest is read row by row."""

from array import array
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from sonoguide.arrays import Floats
from sonoguide.readers.tables import Chunk, Table, to_name, to_number

Converter = Callable[[str], float]


class Columns(NamedTuple):
    """A table's values, with the line that each row came from."""

    values: Floats
    lines: NDArray[np.int32]  # of each row, in the file

    def only(self, rows: NDArray[np.bool_]) -> "Columns":
        """Returns the rows that a mask selects."""
        return self if rows.all() else Columns(self.values[rows], self.lines[rows])


def read_columns(table: Table, numbers: Sequence[str], words: Mapping[str, Collection[str]]) -> Columns:
    """Returns the columns named in `numbers`, followed by a flag for each column of `words` that the table has.

    A flag is 1 where the cell is one of that column's words. Rows without any number are left out.
    """
    flags: dict[str, Converter] = {
        column: lru_cache(partial(_is_among, among)) for column, among in words.items() if column in table.columns
    }
    values = array("d")  # it grows in place, where joining the chunks would double the memory
    lines = array("i")
    for chunk in table.chunks():
        part = _parse_with_numpy(table, chunk, numbers, flags) or _parse_row_by_row(table, chunk, numbers, flags)
        part = part.only(~np.isnan(part.values[:, : len(numbers)]).all(axis=1))
        values.frombytes(part.values.tobytes())
        lines.frombytes(part.lines.tobytes())
    return Columns(np.frombuffer(values).reshape(-1, len(numbers) + len(flags)), np.frombuffer(lines, np.int32))


def _parse_with_numpy(
    table: Table, chunk: Chunk, numbers: Sequence[str], flags: Mapping[str, Converter]
) -> Columns | None:
    """Parses a chunk quickly, or returns None if a row is irregular or a cell is not a number."""
    if "# " in chunk.text or chunk.text.isspace():
        return None
    texts = chunk.text.removesuffix("\n").split("\n")
    filled = np.flatnonzero(list(map(len, texts))) if "" in texts else np.arange(len(texts))
    places = {column: table.columns.index(column) for column in (*numbers, *flags)}
    # Naming every column makes NumPy count each row's cells.
    kinds = np.dtype([(str(place), "f8" if place in places.values() else "U1") for place in range(len(table.columns))])
    for converters in (flags, {**dict.fromkeys(numbers, to_number), **flags}):
        by_place: dict[int | str, Converter] = {places[column]: converter for column, converter in converters.items()}
        with suppress(ValueError):
            rows = np.loadtxt(
                texts, kinds, comments=None, delimiter=table.separator, converters=by_place, quotechar='"', ndmin=1
            )
            values = structured_to_unstructured(rows[[str(place) for place in places.values()]])
            return Columns(values, (chunk.first_line + filled).astype(np.int32)) if len(rows) == len(filled) else None
    return None


def _parse_row_by_row(table: Table, chunk: Chunk, numbers: Sequence[str], flags: Mapping[str, Converter]) -> Columns:
    rows = [
        (row.line, *map(row.number, numbers), *(flag(row.cells.get(column, "")) for column, flag in flags.items()))
        for row in table.rows(chunk)
    ]
    cells = np.reshape(rows, (-1, 1 + len(numbers) + len(flags))).astype(float)
    return Columns(cells[:, 1:], cells[:, 0].astype(np.int32))


def _is_among(words: Collection[str], cell: str) -> float:
    return float(to_name(cell) in words)
