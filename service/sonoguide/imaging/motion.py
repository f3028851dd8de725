"""Registers a frame to an earlier one, to tell whether the picture is frozen, steady or zoomed.

The earlier frame is known only by its values at a grid of points. `_register` looks for the shift and zoom that
bring those values back. A frozen picture needs none, and leaves only noise. A zoomed one matches only with a zoom.
"""

import zlib
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging import frames
from sonoguide.records import StateRecord
from sonoguide.timing import STEPS_PER_SECOND

_MIDDLE = 0.72  # of each side: the grid stays away from the clock and the menus

_STORED_GRID = (14, 18)
_UNITS = 4  # to a grey level, so that a byte holds a value modulo 64 grey levels
_MAX_NOISE = 1.9 * _UNITS  # the mean change that noise and compression make
_MAX_SIGNIFICANCE = 5  # of a shift, in standard errors
_MIN_LIT_POINTS = 40

THUMBNAIL = frames.Size(96, 68)
_ZOOM_GRID = (36, 48)
_ZOOMS_TRIED = 1.08 ** np.arange(1, 12)
_MIN_ZOOM = 0.03
_MIN_DETAIL = 0.03  # of a picture that is not blank
_GOOD_MATCH = 0.85  # a correlation
_MIN_MATCH = 0.65
_MAX_MISFIT = 0.47  # of a zoom, as a share of a shift's. A sweep enlarges a head's outline too, but fits worse


class _Warp(NamedTuple):
    """Where the grid lies on a picture: moved from the middle by `x` and `y` pixels, and enlarged by `zoom`."""

    x: float = 0
    y: float = 0
    zoom: float = 1


class Stillness(StateRecord, frozen=True):
    """How long a scan's picture has stayed the same. It is stored with a session, so it holds no image."""

    steps: int = 0  # for which the picture has not changed at all
    steady_steps: int = 0  # for which it has been much like the step before
    grid: bytes = b""  # the grid's values when it last changed, modulo 64 grey levels
    change: float = 0  # the last step's mean change from those
    drifting_steps: int = 0  # in a row, each with more change than the last
    digest: int = 0  # of the last frame, if it had too few echoes to register

    @property
    def is_frozen(self) -> bool:
        """Returns whether the picture has not changed for a second."""
        return self.steps >= STEPS_PER_SECOND

    def update(self, frame: Pixels) -> "Stillness":
        """Returns the stillness after one more step, given its frame as the encoder sees it."""
        # Eroding removes the thin lines of calipers, which move on a frozen picture.
        picture = cv2.boxFilter(cv2.erode(frame, np.ones((2, 2), np.uint8)), cv2.CV_32F, (4, 4))
        values = _sample(picture, _STORED_GRID, _Warp())
        is_lit = values > values.min() + 8
        if np.count_nonzero(is_lit) < _MIN_LIT_POINTS:
            digest = zlib.crc32(frame.tobytes())
            steps = self.steps + 1 if digest == self.digest else 0
            return Stillness(steps=steps, steady_steps=steps, digest=digest)
        now = (values * _UNITS).astype(np.int32).astype(np.uint8)
        if not self.grid:
            return Stillness(grid=now.tobytes())
        if unmoved := self._if_unmoved(picture, now, is_lit):
            return unmoved
        # A held view changes less from one step to the next than from one point of the grid to the next.
        is_steady = abs(_changes(self._values, now)).mean() < 0.66 * abs(_changes(now[:, :-1], now[:, 1:])).mean()
        return Stillness(steady_steps=self.steady_steps + 1 if is_steady else 0, grid=now.tobytes())

    @property
    def _values(self) -> Pixels:
        return np.frombuffer(self.grid, np.uint8).reshape(_STORED_GRID)

    def _if_unmoved(self, picture: Floats, now: Pixels, is_lit: NDArray[np.bool_]) -> "Stillness | None":
        """Returns the next stillness if the changes look like noise: small, scattered, not growing, and no shift."""
        changes = _changes(self._values, now)
        small_changes = changes.clip(-3 * _MAX_NOISE, 3 * _MAX_NOISE) * is_lit
        change = float(abs(small_changes).sum() / np.count_nonzero(is_lit))
        slack = 1.3 if self.is_frozen else 1  # a keyframe may redraw a frozen picture
        if change > _MAX_NOISE * slack:
            return None
        drifting_steps = self.drifting_steps + 1 if change > 1.1 * self.change > 0 else 0
        jumped = abs(changes) > max(_MAX_NOISE, 4 * change) * slack
        jumps_nearby = cv2.boxFilter(jumped.view(np.uint8), -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
        is_beating = jumps_nearby.max() >= 5  # as a heart does under a steady probe
        _, significance = _register(picture, small_changes, _Warp())
        if drifting_steps >= 3 * slack or is_beating or significance > _MAX_SIGNIFICANCE * slack:
            return None
        # A point that jumped alone is under a caliper or a digit, which is part of the picture from now on.
        grid = np.where(jumped, now, self._values).tobytes()
        return Stillness(self.steps + 1, self.steady_steps + 1, grid, round(change, 3), drifting_steps)


def _changes(before: Pixels, after: Pixels) -> Floats:
    """Returns the smallest differences between values that are known only modulo 256."""
    return (after - before).view(np.int8).astype(np.float32)


def find_zoom(before: Pixels, after: Pixels) -> float | None:
    """Returns how much larger the second of two thumbnails shows the first, or None if it shows something else.

    It returns 1 for the same view, and for a blank picture, as when the probe is lifted.
    """
    earlier, later = _detail(before), _detail(after)
    if abs(later).mean() < _MIN_DETAIL:
        return 1
    if abs(earlier).mean() < _MIN_DETAIL:
        return None
    _, shifted = _search(earlier, later, 1)
    match, zoom = _refine(earlier, later, shifted)
    if match < _GOOD_MATCH:
        out_match, zoom_out = _find_reduction(before, after)
        in_match, zoom_back = _find_reduction(after, before)
        match, zoom = max((match, zoom), (out_match, zoom_out), (in_match, 1 / zoom_back))
    is_zoomed = match > _MIN_MATCH and abs(zoom - 1) > _MIN_ZOOM
    if is_zoomed and 1 - match < _MAX_MISFIT * (1 - _refine(earlier, later, shifted, zooming=False)[0]):
        return float(zoom)
    return 1 if match >= _GOOD_MATCH else None


def _find_reduction(closer: Pixels, wider: Pixels) -> tuple[float, float]:
    """Looks for one picture, reduced, inside another. Returns the best match and its zoom, which is less than 1."""
    detail = _detail(wider)
    fine, coarse = _detail(closer, 1.2), _detail(closer, 1.7)
    _, warp = max(_search(fine if each < 1.45 else coarse, detail, 1 / each) for each in _ZOOMS_TRIED)
    return _refine(_detail(closer, 1 / warp.zoom), detail, warp)


def _register(picture: Floats, changes: Floats, warp: _Warp, *, zooming: bool = True) -> tuple[_Warp, float]:
    """Returns the warp that best undoes the changes at the grid's points, and its significance in standard errors.

    This is one step of the Lucas-Kanade method, so it finds a movement of up to about a pixel.
    """
    x, y, zoom = warp
    grid = changes.shape
    across = _sample(picture, grid, _Warp(x + 0.5, y, zoom)) - _sample(picture, grid, _Warp(x - 0.5, y, zoom))
    down = _sample(picture, grid, _Warp(x, y + 0.5, zoom)) - _sample(picture, grid, _Warp(x, y - 0.5, zoom))
    rows, columns = (
        np.linspace(-0.5, 0.5, count) * _MIDDLE * side for count, side in zip(grid, picture.shape, strict=True)
    )
    slopes = np.reshape([across, down, (across * columns + down * rows[:, None]) * zooming], (3, -1))
    agreement = slopes @ changes.ravel()
    step = np.linalg.solve(slopes @ slopes.T + 1e-6 * np.eye(3), agreement)
    explained = step @ agreement / max(float(np.square(changes).sum()), 1e-6)
    return _Warp(*(warp - step)), float(np.sqrt(max(explained, 0) * np.count_nonzero(changes)))


def _sample(picture: Floats, grid: tuple[int, ...], warp: _Warp) -> Floats:
    """Returns a picture's values at the grid's points."""
    height, width = picture.shape
    across, down = _MIDDLE * warp.zoom * width, _MIDDLE * warp.zoom * height
    to_picture = [
        [across / (grid[1] - 1), 0, (width - 1 - across) / 2 + warp.x],
        [0, down / (grid[0] - 1), (height - 1 - down) / 2 + warp.y],
    ]
    return cv2.warpAffine(picture, np.array(to_picture), grid[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def _refine(before: Floats, after: Floats, warp: _Warp, *, zooming: bool = True) -> tuple[float, float]:
    """Registers two pictures, starting from a rough warp. Returns how well they then match, and the zoom."""
    wanted = _sample(before, _ZOOM_GRID, _Warp())
    for _ in range(4):
        warp, _ = _register(after, _sample(after, _ZOOM_GRID, warp) - wanted, warp, zooming=zooming)
    return float(cv2.matchTemplate(_sample(after, _ZOOM_GRID, warp), wanted, cv2.TM_CCOEFF_NORMED)[0, 0]), warp.zoom


def _search(before: Floats, after: Floats, zoom: float) -> tuple[float, _Warp]:
    """Tries every shift at one zoom, at half the resolution. Returns the best match and its warp."""
    height, width = after.shape
    grid = round(_MIDDLE * zoom * height / 2) + 1, round(_MIDDLE * zoom * width / 2) + 1
    halved = cv2.resize(after, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    matches = cv2.matchTemplate(halved, _sample(before, grid, _Warp()), cv2.TM_CCOEFF_NORMED)
    _, match, _, (left, top) = cv2.minMaxLoc(matches)
    # A small patch matches by chance more easily, so it counts for less.
    return match * zoom**0.5, _Warp(2 * left + grid[1] - width / 2, 2 * top + grid[0] - height / 2, zoom)


def _detail(thumbnail: Pixels, zoom: float = 1) -> Floats:
    """Returns a picture's detail at an even contrast. Broad shading, or one bright ring, would match at any zoom."""
    values = thumbnail.astype(np.float32)
    return np.tanh((cv2.GaussianBlur(values, (0, 0), 0.8 * zoom) - cv2.GaussianBlur(values, (0, 0), 3 * zoom)) / 3)
