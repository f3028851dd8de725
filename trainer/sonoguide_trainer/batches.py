"""Tables of tensors, in which the first dimension counts the rows. Batches and caches are such tables."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

Row = dict[str, ArrayLike]
Columns = dict[str, Tensor]


def stacked(rows: Sequence[Row]) -> Columns:
    """Builds a table from rows that have the same names."""
    columns = {name: torch.from_numpy(np.stack([row[name] for row in rows])).contiguous() for name in rows[0]}
    return {name: column.float() if column.dtype == torch.float64 else column for name, column in columns.items()}


def joined(tables: Sequence[Columns]) -> Columns:
    """Joins several tables end to end."""
    return {name: torch.cat([table[name] for table in tables]) for name in tables[0]}


def rows_of(table: Columns, chosen: Tensor) -> Columns:
    """Returns the rows that `chosen` selects, by index or by mask."""
    return {name: column[chosen] for name, column in table.items()}


def random_rows(table: Columns, rng: Generator, count: int) -> Columns:
    """Returns `count` rows, drawn with replacement."""
    length = len(next(iter(table.values())))
    return rows_of(table, torch.from_numpy(rng.integers(length, size=count)))
