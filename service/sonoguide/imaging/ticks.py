"""Finds columns of small, evenly spaced marks on a screen, which may be the ticks of a ruler."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sonoguide.arrays import Floats, Pixels

_MAX_HEIGHT = 640  # a taller frame is searched at a half, a third and so on of its size
_MIN_LENGTH = 0.3  # of a ruler, as a share of the frame's height
_MIN_TICKS = 4
_MIN_SPACING = 5  # pixels
_MIN_EVIDENCE = 5.0
_COLUMNS_TRIED = 8

# A mark's clarity is its contrast, divided by the mean contrast around it.
_FAINT = 2
_CLEAR = 4


class Ticks(NamedTuple):
    """A column of evenly spaced marks. Positions are in the frame's pixels."""

    x: float
    top: float
    spacing: float
    sizes: Floats  # the logarithm of each mark's size, from the top down; NaN where one is hidden
    errors: Floats  # of those, which are large among echoes
    evidence: float  # about 1.5 for each clear mark; speckle reaches 7 by chance

    @property
    def rows(self) -> NDArray[np.intp]:
        """Returns the row of each mark."""
        return np.rint(self.top + self.spacing * np.arange(len(self.sizes))).astype(np.intp)


class _Comb(NamedTuple):
    marks: NDArray[np.intp]  # the indices of the marks that are evenly spaced
    teeth: NDArray[np.intp]  # how many spacings each of them is below the first
    evidence: float


def find_ticks(pixels: Pixels) -> list[Ticks]:
    """Returns the columns of evenly spaced marks in a frame, the clearest first."""
    step = -(-len(pixels) // _MAX_HEIGHT)
    height, width = (length // step for length in pixels.shape)
    if min(height, width) < _MIN_TICKS * _MIN_SPACING:
        return []
    small = cv2.resize(pixels[: height * step, : width * step], (width, height), interpolation=cv2.INTER_AREA)
    marks = _Marks(np.asarray(small))
    found = filter(None, map(marks.ticks_in, marks.likely_columns()))
    shift = (step - 1) / 2
    scaled = (t._replace(x=t.x * step + shift, top=t.top * step + shift, spacing=t.spacing * step) for t in found)
    return sorted(scaled, key=lambda ticks: -ticks.evidence)


def top_hat(pixels: Pixels, width: int, height: int) -> Pixels:
    """Returns the contrast of whatever is bright and too small to hold a box of this size."""
    return np.asarray(cv2.morphologyEx(pixels, cv2.MORPH_TOPHAT, np.ones((height, width), np.uint8)))


class _Marks:
    """A frame, filtered so that only its small bright marks remain."""

    def __init__(self, pixels: Pixels) -> None:
        self._pixels = pixels
        self._height = len(pixels)
        self._half = max(self._height // 220, 1) + 1  # a tick is less than twice this high
        self._reach = max(self._height // 25, 10)  # and less than this long
        thickness = 2 * self._half + 1
        self._contrast = np.minimum(top_hat(pixels, 1, thickness), top_hat(pixels, self._reach | 1, 1))
        clutter = cv2.boxFilter(self._contrast, cv2.CV_32F, (5, 8 * thickness + 1))
        is_peak = self._contrast == cv2.dilate(self._contrast, np.ones((thickness, 1), np.uint8))
        self._clarity = self._contrast * is_peak / (clutter + 1.5)

    def likely_columns(self) -> list[int]:
        """Returns the x of the few columns that hold the most clear marks."""
        totals = (self._clarity.clip(3, 7) - 3).sum(0)
        columns: list[int] = []
        while len(columns) < _COLUMNS_TRIED and totals[x := int(totals.argmax())] > _MIN_EVIDENCE:
            columns.append(x)
            totals[max(x - self._reach // 4, 0) : x + self._reach // 4 + 1] = 0
        return columns

    def ticks_in(self, x: int) -> Ticks | None:
        """Returns the evenly spaced marks of one column, if it has enough of them and little else."""
        rows = np.flatnonzero(self._clarity[:, x] > _FAINT)
        rows = rows[np.diff(rows, prepend=-self._height) > self._half]  # a flat peak is one mark
        clarity = self._clarity[rows, x]
        near = (rows[:, None] + np.arange(-self._half, self._half + 1)).clip(0, self._height - 1)
        centres = np.average(near, 1, np.square(self._contrast[near, x], dtype=float))
        comb = _best_comb(centres, np.log(clarity.clip(max=9) / _FAINT), self._height)
        if comb is None:
            return None
        spacing, top = np.polyfit(comb.teeth, centres[comb.marks], 1)
        between = np.setdiff1d(np.arange(comb.marks[0], comb.marks[-1]), comb.marks)
        is_crowded = np.count_nonzero(clarity[between] > _CLEAR) > 0.4 * len(comb.marks)
        if is_crowded or spacing * comb.teeth[-1] < _MIN_LENGTH * self._height:
            return None
        sizes, errors = measured = np.full((2, comb.teeth[-1] + 1), np.nan)
        measured[:, comb.teeth] = np.transpose([self._size(x, y) for y in rows[comb.marks]])
        return Ticks(x, top, spacing, sizes, errors, comb.evidence)

    def _size(self, x: int, y: int) -> tuple[float, float]:
        """Returns the logarithm of a mark's area times its length, and the likely error of that."""
        rows = np.arange(y - self._half - 3, y + self._half + 4).clip(0, self._height - 1)
        columns = np.arange(x - self._reach, x + self._reach + 1).clip(0, self._pixels.shape[1] - 1)
        patch = self._pixels[rows[:, None], columns]
        ink = self._contrast[rows[:, None], columns]
        # An echo is drawn out sideways, so a closer top-hat removes it. A tick that is longer is kept if it is alone.
        closer = np.minimum(ink, top_hat(patch, self._reach // 2 + 2 | 1, 1))
        centre = len(rows) // 2, self._reach
        ink = closer if closer[centre] > ink[centre] / 2 else ink
        cover = ink / (280.0 - (patch - ink))  # the same tick has less contrast on a bright ground
        profile = cover[3:-3].sum(0)
        peak = profile[self._reach - 1 : self._reach + 2].max()
        is_inked = profile >= min(0.35 * peak, profile[self._reach])
        runs = np.cumsum(~is_inked)
        own = np.flatnonzero(is_inked & (runs == runs[self._reach]))
        cover[3:-3, max(own[0] - 1, 0) : own[-1] + 2] = 0
        clutter = cover[:, max(own[0] - 3, 0) : own[-1] + 4].mean() / peak
        return float(np.log(profile[own].sum() ** 2 / peak)), float(0.1 + 18 * clutter)


def _best_comb(rows: Floats, gains: Floats, height: int) -> _Comb | None:
    """Returns the run of evenly spaced marks with most evidence. It tries each spacing that fits two clear marks."""
    clearest = np.sort(rows[np.argsort(-gains)[:10]])
    first, second = np.triu_indices(len(clearest), 1)
    spacings = (clearest[second] - clearest[first])[:, None] / np.arange(1, 11)
    is_usable = (spacings >= _MIN_SPACING) & (spacings <= height / _MIN_TICKS)
    if not is_usable.any():
        return None
    origins = np.broadcast_to(clearest[first, None], is_usable.shape)[is_usable][:, None]
    spacings = spacings[is_usable][:, None]
    places = (rows - origins) / spacings
    teeth = places.round().astype(np.intp)
    fits = abs(places - teeth) * spacings <= 1
    # A mark on a tooth adds its gain. A mark between the teeth, and a tooth with no mark, count against the comb.
    missed = 0.6
    totals = np.where(fits, gains + missed, -0.7 * gains).cumsum(1) - missed * teeth
    starts = np.where(fits, totals - gains, np.inf)
    evidence = np.where(fits, totals - np.minimum.accumulate(starts, 1), 0)
    best, last = divmod(int(evidence.argmax()), len(rows))
    start = starts[best, : last + 1].argmin()
    marks = start + np.flatnonzero(fits[best, start : last + 1])
    if len(marks) < _MIN_TICKS or evidence[best, last] < _MIN_EVIDENCE:
        return None
    return _Comb(marks, teeth[best, marks] - teeth[best, start], float(evidence[best, last]))
