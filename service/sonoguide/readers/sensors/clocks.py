"""Fixes a log's timestamps where the right time is certain, and otherwise says where they go wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonoguide import limits
from sonoguide.arrays import Floats
from sonoguide.errors import InvalidInput

Indices = NDArray[np.intp]

MAX_INTERVAL_US = 500_000

# Counters of nanoseconds, microseconds or milliseconds that overflow, and the time of day.
_WRAPS_US = np.array([2**32 / 1e3, *2.0 ** np.r_[24, 30:33], *2.0 ** np.r_[15, 16, 24, 31, 32] * 1e3, 86_400e6])
_MAX_OUTLIERS_IN_A_ROW = 4
_MIN_ROWS_PER_OUTLIER = 5
_MAX_STEPS_BACK = 10_000
_MIN_TOLERANCE_US = 50_000  # two eyes' samples, or two packets, may swap places
_MAX_EARLY_GAP_US = 250_000
_MAX_GAP_US = 1_000_000
_OUTLIER_GAP_US = 5_000_000
_MAX_STEP_IN_BATCH_US = 2_000
_ROWS_SAMPLED = 20_000


@dataclass(frozen=True)
class Source:
    """Writes the notes and errors about a file's rows."""

    name: str
    code: str  # of its errors
    place: Callable[[int], str]  # of a row, such as "line 12"
    notes: list[str]

    def note(self, rows: Indices, what: str) -> None:
        """Adds one note for all these rows, if there are any."""
        if len(rows):
            others = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            self.notes.append(f"{self.name}, {self.place(rows[0])}{others}: {what}.")

    def refuse(self, rows: Indices, cause: str) -> None:
        """Raises an error that names the first of these rows, if there are any."""
        if len(rows):
            raise InvalidInput(self.code, f"{self.name}, {self.place(rows[0])}: {cause}.")


class Rate(NamedTuple):
    """How often a device takes samples, and how often it stamps them."""

    period_us: float  # from sample to sample
    stamp_interval_us: float  # from stamp to stamp, which is longer if samples come in batches

    @classmethod
    def estimate(cls, times: Floats) -> "Rate":
        """Estimates the rate from a log's first rows. Both intervals are zero if the clock does not run."""
        steps = np.diff(times[:_ROWS_SAMPLED])
        steps = steps[steps >= 0]
        if steps.any():
            steps = steps[steps <= max(_MAX_GAP_US, 10 * np.quantile(steps, 0.5, method="lower"))]
        if not steps.any():
            return cls(0, 0)
        stamp_interval = float(np.quantile(steps, 0.5, weights=steps, method="inverted_cdf"))
        return cls(steps[steps <= 1.5 * stamp_interval].mean(), stamp_interval)

    @property
    def tolerance_us(self) -> float:
        """Returns how far out of order a correct time may be."""
        return max(1.5 * self.stamp_interval_us, _MIN_TOLERANCE_US)


def fix_times(times: Floats, source: Source) -> Indices:
    """Undoes a counter's wraps and replaces outliers by interpolation, in place. Returns the outliers' rows."""
    times[~(abs(times) < 2**53)] = np.nan
    rate = Rate.estimate(times)
    times[_outliers(times, rate, source)] = np.nan
    _unwrap(times, rate, source)
    times[_outliers_at_start(times, rate)] = np.nan
    times[len(times) - 1 - _outliers_at_start(-times[::-1], rate)] = np.nan
    outliers = np.flatnonzero(np.isnan(times))
    if len(outliers) > len(times) // _MIN_ROWS_PER_OUTLIER:
        source.refuse(outliers, "the time is missing or out of line with its neighbours")
    _fill(times, outliers, rate)
    behind = np.flatnonzero(times < np.maximum.accumulate(times) - rate.tolerance_us)
    leaps = np.flatnonzero(np.diff(times) > limits.CLIP_SECONDS * 1e6) + 1
    advice = "as when a clock is set or recordings are joined. Keep only the part that belongs to the clip"
    source.refuse(behind, f"the time goes back, {advice}")
    source.refuse(leaps, f"the time leaps by over an hour, {advice}")
    return outliers


def check_start(times: Floats, source: Source) -> None:
    """Refuses a log with a gap just after its first samples. They may be left over from before the recording."""
    early = gaps(times[: np.searchsorted(times, times[0] + _MAX_GAP_US) + 1]) - 1
    source.refuse(
        early
        if len(early)
        else _before_break(times, np.inf, max(_MAX_EARLY_GAP_US, 5 * Rate.estimate(times).stamp_interval_us))[-1:],
        "a pause follows the first samples, so it is unclear when the log starts. Delete them up to this one and, "
        "if the clip started with them, give the offset",
    )


def gaps(times: Floats) -> Indices:
    """Returns the rows that come after more than a second with no sample."""
    return np.flatnonzero(np.diff(times) > _MAX_GAP_US) + 1


def sorted_order(times: Floats) -> Indices | None:
    """Returns the order in which to read rows that a spreadsheet has sorted, or None if they are as recorded."""
    steps = np.diff(times[:_ROWS_SAMPLED])
    steps = steps[np.isfinite(steps)]
    if (steps < 0).sum() <= len(steps) / 4:
        return None
    if (steps <= 0).mean() > 0.95:
        return np.arange(len(times))[::-1]
    order = np.argsort(times, kind="stable")
    intervals = np.diff(times[order[:_ROWS_SAMPLED]])
    usual = np.nanmedian(intervals)
    is_shuffled = np.median(abs(steps - np.quantile(steps, 0.5, method="lower"))) > usual
    return order if is_shuffled and (abs(intervals - usual) < usual / 4).mean() > 0.8 else None


def spread_batches(times: Floats, source: Source) -> None:
    """Spaces out, in place, samples that were stamped together as they arrived. The last of each keeps its time."""
    rate = Rate.estimate(times)
    together = np.diff(times) <= min(rate.period_us / 4, _MAX_STEP_IN_BATCH_US)
    if together.sum() <= len(together) / 4:
        return
    if not 0 < rate.stamp_interval_us <= MAX_INTERVAL_US:
        cause = "times repeat for over half a second. Save them with all their digits, which a spreadsheet may drop"
        source.refuse(np.flatnonzero(together) + 1, cause)
    lasts = np.append(np.flatnonzero(~together), len(times) - 1)
    sizes = np.diff(lasts, prepend=-1)
    periods = np.diff(times[lasts], prepend=-np.inf) / sizes
    usual = np.median(periods[1:])
    periods[periods > 2 * usual] = usual  # after a dropout
    counts_from_first = times[0] == 0
    times[:] = np.repeat(times[lasts] - lasts * periods, sizes) + np.arange(len(times)) * np.repeat(periods, sizes)
    times -= times[0] * counts_from_first
    source.notes.append(f"{source.name}'s samples were stamped in batches, and are spread out at {1e6 / usual:.0f} Hz.")


def _steps_back(times: Floats, rate: Rate) -> tuple[Indices, Indices]:
    """Returns the rows before and after each step back in time. Rows with no time are passed over."""
    timed = np.flatnonzero(~np.isnan(times))
    back = np.flatnonzero(np.diff(times[timed]) < -rate.tolerance_us)
    return timed[back], timed[back + 1]


def _outliers(times: Floats, rate: Rate, source: Source) -> Indices:
    """Returns the rows near a step back whose time most of their neighbours disagree with."""
    _, after = _steps_back(times, rate)
    if len(after) > _MAX_STEPS_BACK:
        source.refuse(after, "the time goes back, here and on thousands of other rows")
    reach = np.arange(-_MAX_OUTLIERS_IN_A_ROW, _MAX_OUTLIERS_IN_A_ROW + 1)
    suspects = np.unique((after[:, None] + reach).clip(0, len(times) - 1))
    suspects = suspects[~np.isnan(times[suspects])]
    neighbours = (suspects[:, None] + reach).clip(0, len(times) - 1)
    implied = times[neighbours] + (suspects[:, None] - neighbours) * rate.period_us
    agreeing = (abs(implied - times[suspects, None]) <= rate.tolerance_us).sum(axis=1)
    # A row beside a wrap or a dropout agrees with one side, and that is enough.
    return suspects[agreeing <= (~np.isnan(implied)).sum(axis=1) // 2]


def _unwrap(times: Floats, rate: Rate, source: Source) -> None:
    """Undoes wraps. A step back is a wrap if adding a counter's whole range makes it an ordinary step."""
    before, after = _steps_back(times, rate)
    steps = (times[after] - times[before])[:, None] + _WRAPS_US
    wraps, sizes = np.nonzero((steps >= 0) & (steps <= ((after - before + 2) * rate.stamp_interval_us)[:, None]))
    if len(wraps):
        added = np.zeros(len(times))
        added[after[wraps]] = _WRAPS_US[sizes]
        times += added.cumsum(out=added)
    source.note(after[wraps], "the clock wraps around, and is counted on")


def _outliers_at_start(times: Floats, rate: Rate) -> Indices:
    return _before_break(times, rate.tolerance_us, max(_OUTLIER_GAP_US, 30 * rate.stamp_interval_us))


def _before_break(times: Floats, back_us: float, ahead_us: float) -> Indices:
    """Returns the first few rows if the time then steps further back or ahead than these bounds."""
    timed = np.flatnonzero(~np.isnan(times[:_ROWS_SAMPLED]))
    steps = np.diff(times[timed[: min(_MAX_OUTLIERS_IN_A_ROW, len(timed) // _MIN_ROWS_PER_OUTLIER) + 1]])
    breaks = np.flatnonzero((steps < -back_us) | (steps > ahead_us))
    return timed[: breaks.max(initial=-1) + 1]


def _fill(times: Floats, rows: Indices, rate: Rate) -> None:
    """Gives these rows times between their neighbours' or, at either end of the log, at the usual rate."""
    if len(rows):
        beside = np.setdiff1d(np.r_[rows - 1, rows + 1].clip(0, len(times) - 1), rows)
        times[rows] = np.interp(rows, beside, times[beside] - beside * rate.period_us) + rows * rate.period_us
