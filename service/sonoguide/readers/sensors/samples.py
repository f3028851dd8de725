"""Holds a sensor log's rows, and puts them in order on the clip's clock."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sonoguide.arrays import Floats
from sonoguide.errors import InvalidInput
from sonoguide.readers.sensors import clocks
from sonoguide.readers.sensors.devices import Start

_MIN_INTERVAL_US = 100
_MAX_DIFFERENCE = 0.02  # in every part of two readings: about 2° of a turn


@dataclass
class Samples:
    """A log's rows. The methods work in place, since a log may have millions of them."""

    rows: Floats  # the time in microseconds, and the reading, which is NaN if lost
    lines: NDArray[np.int32]
    name: str
    notes: list[str]

    def __post_init__(self) -> None:
        if not len(self.rows):
            raise InvalidInput("bad_table", f"{self.name} has a header but no samples.")

    @property
    def times(self) -> Floats:
        """Returns a view of the rows' times."""
        return self.rows[:, 0]

    @property
    def readings(self) -> Floats:
        """Returns a view of the rows' readings."""
        return self.rows[:, 1:]

    @property
    def source(self) -> clocks.Source:
        """Returns the writer of notes and errors about these rows."""
        return self.source_of(self.lines)

    def source_of(self, lines: NDArray[np.int32]) -> clocks.Source:
        """Returns a writer of notes and errors about other rows of the file, which are on these lines."""
        return clocks.Source(self.name, "bad_table", lambda row: f"line {lines[row]}", self.notes)

    def put_in_order(self, starts_at: Start) -> None:
        """Sorts the rows and fixes their times. If the clock's zero means nothing, the first sample is time 0."""
        if (order := clocks.sorted_order(self.times)) is not None:
            self._reorder(order)
            self.notes.append(f"{self.name}'s rows were not in order of time, and were sorted.")
        self.times[1:][(self.times[1:] == 0) & self._lost()[1:]] = np.nan  # a row of zeros
        self._keep_or_drop(clocks.fix_times(self.times, self.source))
        if (np.diff(self.times) < 0).any():
            self._reorder(np.argsort(self.times, kind="stable"))
        clocks.spread_batches(self.times, self.source)
        self._check_rate()
        if starts_at == "first_sample":
            clocks.check_start(self.times, self.source)
        if starts_at in ("first_sample", "pupil_start"):
            self.times[:] -= self.times[0]
        self.times.round(out=self.times)

    def leave_out_lost(self) -> None:
        """Removes the rows that have no reading, with a note."""
        lost = np.flatnonzero(self._lost())
        self.source.note(lost, "there is no reading, so the sample is skipped")
        self._leave_out(lost)

    def _lost(self) -> NDArray[np.bool_]:
        return np.isnan(self.rows[:, 1])

    def _keep_or_drop(self, outliers: clocks.Indices) -> None:
        """Drops a row whose time was wrong, unless its reading is like that of the next good row."""
        if len(outliers := outliers[~self._lost()[outliers]]):
            good = np.delete(np.arange(len(self.rows)), outliers)
            beside = good.take(np.searchsorted(good, outliers), mode="clip")
            is_alike = abs(self.readings[outliers] - self.readings[beside]).max(axis=1) <= _MAX_DIFFERENCE
            self.source.note(outliers[is_alike], "the time is missing or out of line, and is taken from its neighbours")
            self.source.note(outliers[~is_alike], "the time is missing or out of line, so the sample is skipped")
            self._leave_out(outliers[~is_alike])

    def _check_rate(self) -> None:
        period_us = clocks.Rate.estimate(self.times).period_us
        if len(self.rows) > 1 and not 0.99 * _MIN_INTERVAL_US <= period_us <= 1.01 * clocks.MAX_INTERVAL_US:
            raise InvalidInput(
                "bad_table",
                f"{self.name}'s rate is not between 2 Hz and 10 kHz. Are its times in the header's unit, or in seconds "
                "if it names none, with no thousands separators?",
            )

    def _reorder(self, order: clocks.Indices) -> None:
        for column in (*self.rows.T, self.lines):
            column[:] = column[order]

    def _leave_out(self, rows: clocks.Indices) -> None:
        if len(rows):
            kept = np.delete(np.arange(len(self.rows)), rows)
            for column in self.rows.T:
                column[: len(kept)] = column[kept]
            self.rows = self.rows[: len(kept)]
            self.lines = self.lines[kept]
