"""Finds a plane without a pose, by searching for the orientation with the best frame quality."""

from typing import NamedTuple

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.guidance.course import Course, Place
from sonoguide.guidance.evidence import Evidence
from sonoguide.records import StateRecord

_CELL_DEG = 3
_REACH = 13  # cells, each way from where the climb began
_GRID_DEG = _CELL_DEG * np.arange(-_REACH, _REACH + 1.0)
_PLACES = _GRID_DEG[:, None] + 1j * _GRID_DEG
_WIDTHS_DEG = np.array([(3.5, 7), (3.5, 16), (7, 10), (7, 20)])  # of the hills that are thought of, in tilt and twist
_SLOPES = np.exp(-(((_GRID_DEG[:, None] - _GRID_DEG) / _WIDTHS_DEG[..., None, None]) ** 2) / 2)
_TILTS, _TWISTS = _SLOPES.swapaxes(0, 1)  # hill × its top × cell
_LOG_PRIOR = -((_PLACES.real / 12) ** 2 + (_PLACES.imag / 18) ** 2) / 2
_HEIGHTS = (0.9, 1.8)  # of the top, against the best seen
_NOISE = 0.25  # of the best seen; more than a frame's, since neighbours err alike

_MAX_CELLS = {False: 100, True: 40}  # an estimated course is soon wrong
_AT_ODDS = 0.55  # of the best seen
_SURPRISE_RATE = 0.15
_MAX_SURPRISE = 0.6
_SURE_DEG = (2.5, 3.5)
_MIN_SPREAD_DEG = (2.0, 3.5)
_EXPLORING_STEPS = 120
_ERRAND_STEPS = 12
_REACHED_DEG = 4
_TOO_FAR_DEG = 20


class Summit(NamedTuple):
    """The estimated place of the best quality."""

    place: Place
    spread_deg: tuple[float, float]
    is_sure: bool
    unknowns: Floats  # for each cell, the variance of the quality that would be seen there


class Climb(StateRecord, frozen=True):
    """The state of a search by quality."""

    course: Course = Course()
    cells: bytes = b""  # tilt, twist and quality of each that was visited, the latest last
    surprise: float = 0  # a running share of the frames that differed from what was seen there before
    steps: int = 0
    steps_seen: int = 0  # with the target on screen
    steps_unseen: int = 0  # since the last of them
    errand: Place | None = None  # where it has asked to look next
    errand_steps: int = 0

    def update(self, evidence: Evidence, orientation: Floats | None) -> "Climb":
        """Adds one frame. The search starts again if its map no longer fits, as when the fetus has moved."""
        course = self.course.moved(orientation)
        cell = round(course.place.real / _CELL_DEG) + _REACH, round(course.place.imag / _CELL_DEG) + _REACH
        is_outside = not all(0 <= index <= 2 * _REACH for index in cell)
        if self.steps and (
            is_outside or self.surprise > _MAX_SURPRISE or course.is_estimated != self.course.is_estimated
        ):
            return Climb(steps_unseen=self.steps_unseen).update(evidence, orientation)

        levels = {(tilt, twist): level for tilt, twist, level in self._table.tolist()}
        level = round(255 * evidence.quality)
        is_at_odds = abs(level - levels.get(cell, level)) > _AT_ODDS * max(levels.values(), default=0)
        if not is_at_odds or course.is_estimated:  # or the map would follow a change before the surprise had grown
            levels[cell] = (levels.pop(cell, level) + level) // 2
        kept = list(levels.items())[-_MAX_CELLS[course.is_estimated] :]
        return self.replace(
            course=course,
            cells=bytes(number for cell, level in kept for number in (*cell, level)),
            surprise=self.surprise + _SURPRISE_RATE * (is_at_odds - self.surprise),
            steps=self.steps + 1,
            steps_seen=self.steps_seen + evidence.is_promising,
            steps_unseen=0 if evidence.is_promising else self.steps_unseen + 1,
        )

    def summit(self) -> Summit:
        """Estimates the peak, by weighting peaks of several widths at every cell by how well they fit the map."""
        rows, columns, levels = self._table.T
        seen = levels / max(levels.max(), 1)
        across = _TILTS[..., rows]
        along = _TWISTS[..., columns].swapaxes(1, 2)
        overlap = (across * seen) @ along
        mass = across**2 @ along**2
        heights = (overlap / (mass + 1e-9)).clip(*_HEIGHTS)
        log_chances = _LOG_PRIOR + heights * (overlap - heights * mass / 2) / _NOISE**2
        chances = np.exp(log_chances - log_chances.max())
        chances /= chances.sum()

        place = complex((chances * _PLACES).sum())
        spreads = [(chances * part**2).sum() ** 0.5 for part in ((_PLACES - place).real, (_PLACES - place).imag)]
        mean, square = ((_TILTS**n @ (chances * heights**n) @ _TWISTS**n).sum(0) for n in (1, 2))
        is_sure = bool(np.less(spreads, _SURE_DEG).all()) or self.steps > _EXPLORING_STEPS
        return Summit(place, tuple(np.hypot(spreads, _MIN_SPREAD_DEG).tolist()), is_sure, square - mean**2)

    def with_errand(self, summit: Summit) -> "Climb":
        """Picks the most informative nearby place to explore, and keeps it for a while so that the cue is steady."""
        here = self.course.place
        if summit.is_sure:
            return self.replace(errand=None)
        if self.errand is not None and abs(self.errand - here) > _REACHED_DEG and self.errand_steps < _ERRAND_STEPS:
            return self.replace(errand_steps=self.errand_steps + 1)
        distances = abs(_PLACES - here)
        worth = summit.unknowns * np.exp(-distances / _TOO_FAR_DEG) * (distances > 2 * _REACHED_DEG)
        return self.replace(errand=complex(_PLACES.flat[worth.argmax()]), errand_steps=0)

    @property
    def _table(self) -> np.ndarray:
        return np.frombuffer(self.cells, np.uint8).reshape(-1, 3)
