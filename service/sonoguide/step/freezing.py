"""Tells a frozen picture from a live one.

Noise and compression keep a frozen picture close to its first frame. A live one, however slow, moves ever further away.
The sums are of whole numbers, so that every machine decides alike.
"""

import math
import zlib
from functools import cache

import numpy as np
from numpy.typing import NDArray

from sonoguide.arrays import Pixels
from sonoguide.imaging.filters import Mask
from sonoguide.records import StateRecord
from sonoguide.timing import STEPS_PER_SECOND

_SPOTS = (14, 18)  # over the middle of the frame, away from the clock and the menus
_DARKEST = 8  # of a spot's 16 pixels, so that a caliper's thin lines hardly count
_SLOPES = np.indices((4, 4), np.int32).reshape(2, 16).T * 2 - 3  # weights of those pixels, downwards and across
_UNITS = 4  # to a grey level
_LIT = 8 * _UNITS
_MIN_LIT_SPOTS = 40
_MAX_CHANGE = 6 * _UNITS  # that one spot adds to the distance
_NOISE = 1.9 * _UNITS  # the distance that noise and compression may make
_MIN_JUMP = 2 * _UNITS
_JUMP = 4  # times the distance
_JUMPS_IN_A_HEART = 5  # of nine spots together
_DRIFT = 1.1  # times the last step's distance
_DRIFTING_STEPS = 3
_SHIFT = 5  # standard errors
_SLACK = 1.3


class Stillness(StateRecord, frozen=True):
    steps: int = 0  # for which the picture has not changed
    first: bytes = b""  # the spots' brightness before those steps, modulo 64 grey levels
    distance: float = 0  # the last step's mean change from that
    drifting_steps: int = 0  # in a row, each further away than the last
    digest: int = 0  # of the last step's frame, if it had too few echoes to compare

    def after(self, frame: Pixels) -> "Stillness":
        """`frame` is this step's, as the encoder sees it."""
        spots = frame.take(_places(*frame.shape)).astype(np.int32)
        brightness = np.sort(spots)[:, :_DARKEST].sum(1) * _UNITS // _DARKEST
        lit = brightness > brightness.min() + _LIT
        if np.count_nonzero(lit) < _MIN_LIT_SPOTS:
            digest = zlib.crc32(frame.tobytes())
            return Stillness(digest=digest, steps=self.steps + 1 if digest == self.digest else 0)
        now = brightness.astype(np.uint8)
        return (self._continued(now, lit, spots) if self.first else None) or Stillness(first=now.tobytes())

    @property
    def is_frozen(self) -> bool:
        return self.steps >= STEPS_PER_SECOND

    def _continued(self, now: NDArray[np.uint8], lit: Mask, spots: NDArray[np.int32]) -> "Stillness | None":
        """None if the picture has moved."""
        first = np.frombuffer(self.first, np.uint8)
        changes = (now - first).view(np.int8).astype(np.int32)
        small_changes = np.minimum(np.maximum(changes[lit], -_MAX_CHANGE), _MAX_CHANGE)
        distance = int(abs(small_changes).sum()) / len(small_changes)
        drifting_steps = self.drifting_steps + 1 if distance > _DRIFT * self.distance > 0 else 0
        # Once frozen, a keyframe may redraw the whole picture. A scan that resumes changes by more.
        slack = _SLACK if self.is_frozen else 1
        jumped = abs(changes) > max(_MIN_JUMP, _JUMP * distance) * slack
        has_moved = (
            distance > _NOISE * slack
            or drifting_steps >= _DRIFTING_STEPS * slack
            or _are_together(jumped)
            or _shift(small_changes, spots[lit]) > _SHIFT * slack
        )
        if has_moved:
            return None
        # What jumped alone is a caliper or a digit, and is part of the picture from now on.
        first = np.where(jumped, now, first)
        return Stillness(steps=self.steps + 1, first=first.tobytes(), distance=distance, drifting_steps=drifting_steps)


def _shift(changes: NDArray[np.int32], spots: NDArray[np.int32]) -> float:
    """How surely the changes follow the picture's slopes, as when a mother breathes. Noise does not."""
    slopes = np.sign(spots @ _SLOPES)
    agreement = changes @ slopes
    return math.sqrt(int(agreement @ agreement) / max(int(changes @ changes), 1))


@cache
def _places(height: int, width: int) -> NDArray[np.intp]:
    """Of each spot's 4 × 4 pixels in the flattened frame."""
    rows, columns = (
        (np.linspace(0.14, 0.86, count)[:, None] * length + np.arange(-2, 2)).astype(np.intp).clip(0, length - 1)
        for count, length in zip(_SPOTS, (height, width), strict=True)
    )
    return (rows[:, None, :, None] * width + columns[None, :, None, :]).reshape(-1, 16)


def _are_together(jumped: NDArray[np.bool_]) -> bool:
    """As where a heart beats under a steady probe."""
    if np.count_nonzero(jumped) < _JUMPS_IN_A_HEART:
        return False
    grid = jumped.view(np.uint8).reshape(_SPOTS)
    down = grid[:-2] + grid[1:-1] + grid[2:]
    return bool((down[:, :-2] + down[:, 1:-1] + down[:, 2:]).max() >= _JUMPS_IN_A_HEART)
