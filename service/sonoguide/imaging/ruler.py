"""Reads the size of a pixel from the depth ruler on a scanner's screen."""

from collections import Counter
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.crops import Corners
from sonoguide.imaging.digits import read_labels
from sonoguide.imaging.ticks import Ticks, find_ticks, top_hat

# A pattern says which ticks are larger. In (2, 10) every second tick is larger, and every tenth is larger again.
# Each pattern is listed with the millimetres between two ticks that it can stand for.
_PATTERNS: dict[tuple[int, ...], tuple[float, ...]] = {
    (): (5, 10, 20),
    (2,): (5, 10),
    (4,): (2.5, 5),
    (2, 4): (2.5, 5),
    (5,): (2, 10),
    (5, 10): (1, 10),
    (10,): (1, 5),
    (2, 10): (5,),
}
_SPACINGS_MM = (1, 2, 2.5, 5, 10, 20, 50)
_MAX_DEPTH_MM = 300
_MIN_FINE_DEPTH_MM = 40  # a shorter ruler of 1 or 2 mm ticks belongs to a probe for the skin or vessels
_MIN_EVIDENCE = 7  # for ticks with no numbers
_STROKES_OF_TEXT = 7  # with this many strokes beside a typical mark, the marks are letters
_STROKES_OF_A_WORD = 4  # this many are enough, unless most of the marks have a number
_COST_OF_A_SIZE = 2  # so that a pattern with more sizes must fit better
_CLEAR_LEAD = 1.2  # a pattern is ruled out if it costs this many times as much as the best


class Ruler(NamedTuple):
    """What a ruler says about the size of a pixel."""

    readings_mm: tuple[float, ...]  # one if the distance between the ticks is known, and otherwise each possible size


def find_ruler(pixels: Pixels, region: Corners | None = None) -> Ruler | None:
    """Returns what the frame's ruler says, or None if it has none. A `region` picks one pane of a split screen."""
    columns = [ticks for ticks in find_ticks(pixels) if not _is_of_another_pane(ticks, pixels, region)]
    readings = [tuple(float(mm / ticks.spacing) for mm in _spacings_mm(pixels, ticks)) for ticks in columns]
    if not any(readings):
        return None
    best = min(filter(None, readings), key=len)
    # A split screen may have a second ruler that differs. Ticks with three readings have no pattern, and may be none.
    others = [sizes for sizes in readings if len(sizes) < 3 and not _overlap(sizes, best)]
    return Ruler(tuple(sorted(set(best).union(*others))))


def _overlap(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return any(abs(a / b - 1) < 0.03 for a in one for b in other)


def _is_of_another_pane(ticks: Ticks, pixels: Pixels, region: Corners | None) -> bool:
    left, top, right, bottom = region or (0, 0, 1, 1)
    is_pane = max(left, top) > 0.4 or min(right, bottom) < 0.6  # it leaves out the middle of the screen
    height, width = pixels.shape
    return is_pane and not (left <= ticks.x / width <= right and top <= ticks.rows.mean() / height <= bottom)


def _spacings_mm(pixels: Pixels, ticks: Ticks) -> list[float]:
    """Returns each distance between the ticks that their pattern and their numbers allow: none if they are no ruler."""
    if (strokes := _strokes_beside(pixels, ticks)) >= _STROKES_OF_TEXT:
        return []
    labels = read_labels(pixels, ticks)
    if strokes >= _STROKES_OF_A_WORD and 2 * len(labels) <= len(ticks.sizes):
        return []
    by_pattern = _spacings_by_pattern(ticks)
    # Each pair of numbers gives the millimetres from one tick to the next.
    steps = [(i, round(10 * (b - a) / (j - i), 2)) for (i, a), (j, b) in combinations(sorted(labels.items()), 2)]
    votes = Counter((i, mm) for i, mm in steps if mm in _SPACINGS_MM)
    in_line = max(votes.values(), default=0) + 1  # the most numbers that agree with each other
    if votes and in_line > len(labels) / 2 and np.nanmedian(ticks.errors) < 0.5:
        by_numbers = {mm for (_, mm), count in votes.items() if count + 1 == in_line}
        return sorted(by_numbers if in_line > 2 or by_numbers <= by_pattern else by_numbers | by_pattern)
    if not _stands_like_a_ruler(pixels, ticks):
        return []
    # Numbers that were partly misread must still roughly fit. Those of a Doppler axis or a table do not.
    if steps:
        return sorted(mm for mm in by_pattern if 0.8 < np.median([step for _, step in steps]) / mm < 1.25)
    return sorted(mm for mm in by_pattern if all(10 * label % min(mm, 10) == 0 for label in labels.values()))


def _stands_like_a_ruler(pixels: Pixels, ticks: Ticks) -> bool:
    """Returns whether the ticks are clear and stand beside the image, as no caliper does."""
    has_blank_side = min(map(np.median, _sides(pixels, ticks))) <= np.percentile(pixels[::8, ::8], 5) + 3
    is_beside_image = has_blank_side or not 0.25 < ticks.x / pixels.shape[1] < 0.75
    return bool(ticks.evidence >= _MIN_EVIDENCE and is_beside_image)


def _strokes_beside(pixels: Pixels, ticks: Ticks) -> float:
    """Returns how many thin bright strokes a typical tick's row crosses near it."""
    is_stroke = top_hat(np.hstack(_sides(pixels, ticks)), len(pixels) // 80 * 2 + 1, 1) > 50
    return float(np.median(np.count_nonzero(is_stroke[:, 1:] > is_stroke[:, :-1], axis=1)))


def _sides(pixels: Pixels, ticks: Ticks) -> tuple[Pixels, Pixels]:
    """Returns the pixels to the left and to the right of the ticks, with a row for each tick."""
    x = round(ticks.x)
    reach = len(pixels) // 8
    rows = pixels[ticks.rows.clip(0, len(pixels) - 1)]
    return rows[:, max(x - reach, 0) : x + 1], rows[:, x : x + reach]


def _spacings_by_pattern(ticks: Ticks) -> set[float]:
    patterns = _fitting_patterns(ticks)
    intervals = len(ticks.sizes) - 1
    large_ticks = np.count_nonzero(ticks.sizes > np.nanmedian(ticks.sizes) + 1)
    if large_ticks < 2 and (10,) in patterns and (2, 10) not in patterns:
        patterns.append(())  # one odd tick among equal ones is no pattern
    spacings = {
        mm
        for pattern in patterns
        for mm in _PATTERNS[pattern]
        if (_MIN_FINE_DEPTH_MM if mm <= 2 else 0) <= mm * intervals <= _MAX_DEPTH_MM
    }
    return set() if () in patterns and len(spacings) == 1 else spacings  # so many equal dots are a caliper's


def _fitting_patterns(ticks: Ticks) -> list[tuple[int, ...]]:
    """Returns the pattern that fits the ticks' sizes best and any that fit nearly as well, unless all fit badly."""
    seen = np.flatnonzero(np.isfinite(ticks.sizes))
    sizes = ticks.sizes[seen]
    # What each tick costs if its kind has the size of each other tick. It grows slowly, since an echo may spoil a tick.
    misfits = 2 * np.log1p(np.square((sizes[:, None] - sizes) / ticks.errors[seen, None]) / 2)
    costs = {pattern: _cost(pattern, seen, sizes, misfits) for pattern in _PATTERNS}
    lowest = min(costs.values())
    if lowest > 8 + 2 * len(seen):
        return []
    return [pattern for pattern, cost in costs.items() if cost < _CLEAR_LEAD * lowest + 0.5]


def _cost(pattern: tuple[int, ...], seen: NDArray[np.intp], sizes: Floats, misfits: Floats) -> float:
    """Returns how badly a pattern fits, wherever in it the ruler starts."""
    shifted = seen + np.arange(max(pattern, default=1))[:, None]
    ranks = sum((shifted % period == 0 for period in pattern), np.zeros_like(shifted))
    is_of_rank = ranks[:, None] == np.arange(len(pattern) + 1)[:, None]  # by shift, rank and tick
    totals = is_of_rank @ misfits
    counts = is_of_rank.sum(2)
    min_growth = np.log(np.where(counts[:, 1:] > 1, 1.25, 3))  # a size that only one tick has must be unmistakable
    grows = (np.diff(sizes[totals.argmin(2)]) >= min_growth).all(1) & counts.all(1)
    return float(totals.min(2).sum(1).min(where=grows, initial=np.inf)) + _COST_OF_A_SIZE * len(pattern)
