"""Mends the times that a device wrote down, where that is sure, and otherwise says where they go wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonoguide import limits
from sonoguide.arrays import Floats
from sonoguide.errors import InvalidInput
from sonoguide.readers.pacing import pause

Indices = NDArray[np.intp]

SLOWEST_INTERVAL_US = 500_000

# Counters of nanoseconds, microseconds or milliseconds that overflow, and the time of day.
_WRAPS_US = np.array([2**32 / 1e3, *2.0 ** np.r_[24, 30:33], *2.0 ** np.r_[15, 16, 24, 31, 32] * 1e3, 86_400e6])
_LONGEST_STRAY_RUN = 4
_ROWS_PER_STRAY = 5
_MAX_STEPS_BACK = 10_000
_MIN_SLACK_US = 50_000  # two eyes' samples, or two packets, may swap places
_HICCUP_US = 250_000
_PAUSE_US = 1_000_000
_SURELY_STRAY_US = 5_000_000
_LONGEST_IN_BATCH_US = 2_000
_STEPS_TO_JUDGE_BY = 20_000


@dataclass(frozen=True)
class Source:
    """The file that the times come from, as its user is told of it."""

    name: str
    code: str  # of its errors
    place: Callable[[int], str]  # of a row, such as "line 12"
    notes: list[str]

    def note(self, rows: Indices, what: str) -> None:
        """One note for all the rows, if there are any."""
        if len(rows):
            others = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            self.notes.append(f"{self.name}, {self.place(rows[0])}{others}: {what}.")

    def refuse(self, rows: Indices, cause: str) -> None:
        """Raises at the first of the rows, if there are any."""
        if len(rows):
            raise InvalidInput(self.code, f"{self.name}, {self.place(rows[0])}: {cause}.")


class Pace(NamedTuple):
    period_us: float  # from sample to sample
    beat_us: float  # from stamp to stamp, which is longer if samples come in batches

    @classmethod
    def of(cls, times: Floats) -> "Pace":
        """Zero if the clock does not run."""
        steps = np.diff(times[:_STEPS_TO_JUDGE_BY])
        steps = steps[steps >= 0]
        if steps.any():
            steps = steps[steps <= max(_PAUSE_US, 10 * np.quantile(steps, 0.5, method="lower"))]
        if not steps.any():
            return cls(0, 0)
        beat = float(np.quantile(steps, 0.5, weights=steps, method="inverted_cdf"))
        return cls(steps[steps <= 1.5 * beat].mean(), beat)

    @property
    def slack_us(self) -> float:
        """How far out of order a true time may be."""
        return max(1.5 * self.beat_us, _MIN_SLACK_US)


def mend(times: Floats, source: Source) -> Indices:
    """Undoes wraps in place, and times the strays by their neighbours. Returns the strays."""
    pause()
    times[~(abs(times) < 2**53)] = np.nan
    pace = Pace.of(times)
    _blank(times, _wild(times, pace, source))
    _unwrap(times, pace, source)
    _blank(times, _stray_start(times, pace))
    _blank(times, len(times) - 1 - _stray_start(-times[::-1], pace))
    strays = np.flatnonzero(np.isnan(times))
    if len(strays) > len(times) // _ROWS_PER_STRAY:
        source.refuse(strays, "the time is missing or out of line with its neighbours")
    _fill(times, strays, pace)
    behind = np.flatnonzero(times < np.maximum.accumulate(times) - pace.slack_us)
    leaps = np.flatnonzero(np.diff(times) > limits.CLIP_SECONDS * 1e6) + 1
    advice = "as when a clock is set or recordings are joined. Keep only the part that belongs to the clip"
    source.refuse(behind, f"the time goes back, {advice}")
    source.refuse(leaps, f"the time leaps by over an hour, {advice}")
    return strays


def check_start(times: Floats, source: Source) -> None:
    """Samples before an early pause may be left over from before the recording, and would shift all the rest."""
    early = pauses(times[: np.searchsorted(times, times[0] + _PAUSE_US) + 1]) - 1
    source.refuse(
        early if len(early) else _before_break(times, np.inf, max(_HICCUP_US, 5 * Pace.of(times).beat_us))[-1:],
        "a pause follows the first samples, so it is unclear when the log starts. Delete them up to this one and, "
        "if the clip started with them, give the offset",
    )


def pauses(times: Floats) -> Indices:
    """The rows that follow over a second with no sample."""
    return np.flatnonzero(np.diff(times) > _PAUSE_US) + 1


def sorted_order(times: Floats) -> Indices | None:
    """The order in which to read rows that a spreadsheet has sorted some other way. None if they are as recorded."""
    steps = np.diff(times[:_STEPS_TO_JUDGE_BY])
    steps = steps[np.isfinite(steps)]
    if (steps < 0).sum() <= len(steps) / 4:
        return None
    if (steps <= 0).mean() > 0.95:
        return np.arange(len(times))[::-1]
    order = np.argsort(times, kind="stable")
    intervals = np.diff(times[order[:_STEPS_TO_JUDGE_BY]])
    usual = np.nanmedian(intervals)
    is_shuffled = np.median(abs(steps - np.quantile(steps, 0.5, method="lower"))) > usual
    return order if is_shuffled and (abs(intervals - usual) < usual / 4).mean() > 0.8 else None


def spread_batches(times: Floats, source: Source) -> None:
    """Spaces out, in place, samples that were stamped together as they arrived. The last of each keeps its time."""
    pause()
    pace = Pace.of(times)
    together = np.diff(times) <= min(pace.period_us / 4, _LONGEST_IN_BATCH_US)
    if together.sum() <= len(together) / 4:
        return
    if not 0 < pace.beat_us <= SLOWEST_INTERVAL_US:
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


def _blank(times: Floats, rows: Indices) -> None:
    pause()
    times[rows] = np.nan


def _steps_back(times: Floats, pace: Pace) -> tuple[Indices, Indices]:
    """The rows before and after each, passing over those with no time."""
    pause()
    timed = np.flatnonzero(~np.isnan(times))
    back = np.flatnonzero(np.diff(times[timed]) < -pace.slack_us)
    return timed[back], timed[back + 1]


def _wild(times: Floats, pace: Pace, source: Source) -> Indices:
    """The rows, around a step back, that most of their neighbours disagree with."""
    _, after = _steps_back(times, pace)
    if len(after) > _MAX_STEPS_BACK:
        source.refuse(after, "the time goes back, here and on thousands of other rows")
    reach = np.arange(-_LONGEST_STRAY_RUN, _LONGEST_STRAY_RUN + 1)
    suspects = np.unique((after[:, None] + reach).clip(0, len(times) - 1))
    suspects = suspects[~np.isnan(times[suspects])]
    neighbours = (suspects[:, None] + reach).clip(0, len(times) - 1)
    implied = times[neighbours] + (suspects[:, None] - neighbours) * pace.period_us
    agreeing = (abs(implied - times[suspects, None]) <= pace.slack_us).sum(axis=1)
    # A row beside a wrap or a dropout agrees with one side, and that is enough.
    return suspects[agreeing <= (~np.isnan(implied)).sum(axis=1) // 2]


def _unwrap(times: Floats, pace: Pace, source: Source) -> None:
    """A step back is a wrap if a counter's whole range makes it an ordinary step."""
    before, after = _steps_back(times, pace)
    steps = (times[after] - times[before])[:, None] + _WRAPS_US
    wraps, sizes = np.nonzero((steps >= 0) & (steps <= ((after - before + 2) * pace.beat_us)[:, None]))
    if len(wraps):
        added = np.zeros(len(times))
        added[after[wraps]] = _WRAPS_US[sizes]
        times += added.cumsum(out=added)
    source.note(after[wraps], "the clock wraps around, and is counted on")


def _stray_start(times: Floats, pace: Pace) -> Indices:
    return _before_break(times, pace.slack_us, max(_SURELY_STRAY_US, 30 * pace.beat_us))


def _before_break(times: Floats, back_us: float, ahead_us: float) -> Indices:
    """The first few rows, if the time then steps further than either bound."""
    timed = np.flatnonzero(~np.isnan(times[:_STEPS_TO_JUDGE_BY]))
    steps = np.diff(times[timed[: min(_LONGEST_STRAY_RUN, len(timed) // _ROWS_PER_STRAY) + 1]])
    breaks = np.flatnonzero((steps < -back_us) | (steps > ahead_us))
    return timed[: breaks.max(initial=-1) + 1]


def _fill(times: Floats, rows: Indices, pace: Pace) -> None:
    """Between the rows' neighbours or, past either end, at the usual pace."""
    if len(rows):
        beside = np.setdiff1d(np.r_[rows - 1, rows + 1].clip(0, len(times) - 1), rows)
        times[rows] = np.interp(rows, beside, times[beside] - beside * pace.period_us) + rows * pace.period_us
