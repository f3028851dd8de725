"""Finds columns of small, evenly spaced marks on a screen, which may be the ticks of a ruler."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sonoguide.arrays import Floats, Pixels

_MAX_HEIGHT = 640  # a taller frame is searched at a half, a third and so on of its size
_MIN_LENGTH = 0.3  # of a ruler, as a share of the frame's height
_LOWEST_START = 0.45  # likewise. A Doppler axis starts lower
_MIN_TICKS = 4
_MIN_SPACING = 5  # pixels
_MIN_EVIDENCE = 5.0
_COLUMNS_TRIED = 8
_FAINT = 2  # a mark's clarity, which is its contrast divided by the mean contrast around it


class Ticks(NamedTuple):
    """A column of evenly spaced marks. Positions are in the frame's pixels."""

    x: float
    top: float
    spacing: float
    sizes: Floats  # the logarithm of each mark's size, from the top down; NaN where one is hidden
    errors: Floats  # of those, which are large among echoes
    evidence: float  # about 1.5 for each clear mark; speckle reaches 6 by chance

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
    found: list[Ticks] = []
    for ticks in sorted(filter(None, map(marks.ticks_in, marks.likely_columns())), key=lambda each: -each.evidence):
        if all(abs(ticks.x - other.x) > height / 25 for other in found):  # or it is only the longer ticks of that one
            found.append(ticks)
    shift = (step - 1) / 2
    return [t._replace(x=t.x * step + shift, top=t.top * step + shift, spacing=t.spacing * step) for t in found]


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
        self._narrow = narrow = top_hat(pixels, self._reach | 1, 1)
        self._contrast = np.minimum(top_hat(pixels, 1, thickness), narrow)
        # A letter has thin strokes too, but they have upright ones beside them.
        self._is_alone = self._contrast // 10 >= cv2.blur(narrow - self._contrast, (2 * thickness + 1,) * 2)
        clutter = cv2.boxFilter(self._contrast, cv2.CV_32F, (5, 8 * thickness + 1))
        is_peak = self._contrast == cv2.dilate(self._contrast, np.ones((thickness, 1), np.uint8))
        self._clarity = self._contrast * is_peak / (clutter + 1.5)

    def likely_columns(self) -> list[int]:
        """Returns the x of the few columns that hold the most clear marks."""
        totals = (np.square(self._clarity.clip(3, 9) - 3) * self._is_alone).sum(0)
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
        is_crowded = np.count_nonzero(clarity[between] > np.median(clarity[comb.marks]) / 2) > 0.4 * len(comb.marks)
        if is_crowded or spacing * comb.teeth[-1] < _MIN_LENGTH * self._height or top > _LOWEST_START * self._height:
            return None
        sizes, errors = measured = np.full((2, comb.teeth[-1] + 1), np.nan)
        measured[:, comb.teeth] = self._sizes(x, rows[comb.marks])
        return Ticks(x, top, spacing, sizes, errors, comb.evidence)

    def _sizes(self, x: int, rows: NDArray[np.intp]) -> Floats:
        """Returns the sizes of a column's ticks and their errors, as two rows."""
        columns = np.arange(x - self._reach, x + self._reach + 1).clip(0, self._pixels.shape[1] - 1)
        strip = self._pixels[:, columns]
        near = (rows[:, None] + np.arange(-self._half - 3, self._half + 4)).clip(0, self._height - 1)
        ink = self._contrast[:, columns][near]
        # Tighter filters remove more of the echoes, so they are used where they leave the ticks themselves.
        centres = np.s_[:, self._half + 3, self._reach]
        shorter = np.minimum(ink, top_hat(strip, self._reach // 2 + 2 | 1, 1)[near])
        ink = np.where((shorter[centres] > ink[centres] / 2)[:, None, None], shorter, ink)
        thinner = np.minimum(ink, top_hat(strip, 1, 3)[near])
        ink = thinner if np.percentile(thinner[centres] / ink[centres], 20) > 0.8 else ink
        cover = ink / (280.0 - (strip[near] - ink))  # the same tick has less contrast on a bright ground
        narrow = self._narrow[:, columns][near]
        narrow = narrow - np.median(narrow[:, [0, -1]], axis=(0, 1))  # without a line that joins the ticks
        sizes, errors, heights = np.transpose(list(map(_measure, cover, narrow)))
        # A focus marker on a tick would pass for a larger tick, but it is much taller.
        return np.where(heights > max(1.5 * np.median(heights), self._half) + 1, np.nan, [sizes, errors])


def _measure(cover: Floats, narrow: Floats) -> tuple[float, float, int]:
    """Returns the logarithm of a mark's area times its length, the likely error of that, and the mark's height.

    It takes two patches around the mark: how much of each pixel is the ink of a thin mark, and all that is narrow.
    """
    profile = cover[3:-3].sum(0) + 1e-3
    middle = len(profile) // 2
    peak = profile[middle - 1 : middle + 2].max()
    is_inked = profile >= min(0.35 * peak, profile[middle])
    runs = np.cumsum(~is_inked)
    own = np.flatnonzero(is_inked & (runs == runs[middle]))
    around = cover.copy()
    around[3:-3, max(own[0] - 1, 0) : own[-1] + 2] = 0
    clutter = around[:, max(own[0] - 3, 0) : own[-1] + 4].mean() / peak
    brightest = narrow[:, max(own[0] - 2, 0) : own[-1] + 3].max(1)
    height = np.count_nonzero(brightest > max(0.7 * narrow[len(narrow) // 2, middle], 90))
    return float(np.log(profile[own].sum() ** 2 / peak)), float(0.1 + 22 * clutter), int(height)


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
