"""Paints a scanner's other modes: spectral Doppler, M-mode and 3D renderings. None of them is a plane."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_centres
from sonoguide_trainer.augment.painting import Image, blurred, resized, size_of, smooth_noise, to_floats
from sonoguide_trainer.augment.still_cache import StillCache

_WAVEFORMS = (  # speeds at even steps through one heartbeat
    (0.35, 0.85, 1, 0.9, 0.75, 0.63, 0.54, 0.47, 0.42, 0.38),  # umbilical artery
    (0.35, 1, 0.85, 0.5, 0.3, 0.46, 0.47, 0.43, 0.4, 0.38, 0.36),  # uterine artery, with a notch
    (0.15, 1, 0.8, 0.5, 0.3, 0.26, 0.23, 0.2, 0.18, 0.16),  # middle cerebral artery
    (0.4, 0.8, 0.98, 1, 0.9, 0.75, 0.86, 0.9, 0.75),  # ductus venosus
    (0, 0.7, 0.25, 1, 0, -0.6, -0.8, -0.6, -0.25),  # the heart's inflow and outflow
)
# Each bump has a place across and down, two radii and a height. Those off the midline are mirrored.
_FACE = (
    *((0, -0.35, 0.95, 0.85, 0.8), (0, 0.25, 0.72, 0.8, 0.4), (0.42, 0.36, 0.33, 0.36, 0.13)),  # brow, jaw, cheeks
    *((0.35, -0.07, 0.3, 0.22, -0.17), (0.35, -0.06, 0.21, 0.11, 0.09), (0.35, 0, 0.2, 0.04, -0.05)),  # eyes, lids
    *((0, 0.1, 0.13, 0.27, 0.1), (0, 0.26, 0.23, 0.13, 0.16), (0, 0.88, 0.26, 0.16, 0.12)),  # nose, chin
    *((0, 0.52, 0.29, 0.09, 0.1), (0, 0.67, 0.23, 0.09, 0.11), (0, 1.5, 1.05, 0.6, 0.5)),  # lips, chest
)
_BODY = ((0, -0.65, 0.5, 0.55, 0.55), (0, 0.4, 0.52, 0.72, 0.5), (0.5, 0.15, 0.2, 0.4, 0.2), (0.4, 1, 0.4, 0.22, 0.25))


def doppler_trace(cache: StillCache, rng: Generator) -> Image:
    """Returns a spectral Doppler screen, or its spectrum alone."""
    screen, strip = _timeline_screen(cache, rng, _section(cache, rng))
    size = size_of(strip)
    speeds = np.array(_WAVEFORMS[rng.integers(len(_WAVEFORMS))])
    speeds = (speeds - 1) * rng.uniform(0.7, 1.25) + 1 + rng.normal(0, 0.03, len(speeds))
    envelope = np.interp(_beats(rng, size), np.arange(len(speeds)) / len(speeds), speeds, period=1)
    base = rng.uniform(0.5, 0.92)
    peak = base * rng.uniform(0.5, 1)
    speed = (base - 0.5 - pixel_centres(size)[1]) / peak
    share = speed / (envelope + 1e-3 + rng.normal(0, rng.uniform(0.01, 0.05), size.width))
    flow = np.clip((1 - share) * rng.uniform(4, 20), 0, 1) * (share > 0)
    flow *= np.clip(1 + rng.uniform(-0.5, 1) * (share - 0.8), 0, 1.2)  # a dark window, or a soft top
    if rng.random() < 0.4:  # a vein beside the artery, or the artery's mirror image
        flow += rng.uniform(0.3, 0.9) * (speed < 0) * (-speed < rng.uniform(0.15, 0.4) + rng.integers(2) * envelope / 3)
    flow *= abs(speed) > rng.uniform(0, 0.1)  # the wall filter
    noise = rng.uniform(0, 0.35) ** 2
    strip[:] = (flow * rng.uniform(0.3, 1) + noise) * _speckle(rng, size, 0.4, rng.uniform(0.4, 1.5))
    if rng.random() < 0.4:
        rows = base - peak * envelope
        trace = np.column_stack([np.arange(size.width), rows * size.height])[rng.integers(size.width // 2) :]
        cv2.polylines(strip, [trace.astype(np.int32)], False, rng.uniform(0.6, 1))
    strip[int(base * size.height)] = rng.uniform(0.3, 1)
    if rng.random() < 0.35:  # the flow is away from the probe
        strip[:] = strip[::-1]
    _mark_scale(strip, rng)
    return screen.clip(0, 1)


def m_mode(cache: StillCache, rng: Generator) -> Image:
    """Returns an M-mode screen, or its strip alone: one line of a real still, with layers that beat."""
    section = _section(cache, rng)
    screen, strip = _timeline_screen(cache, rng, section)
    size = size_of(strip)
    depth = pixel_centres(size)[1]
    beats = 2 * np.pi * _beats(rng, size)
    source = depth * rng.uniform(0.5, 0.85) + 0.5 + 0.003 * smooth_noise(rng, size, 5)
    for _ in range(rng.integers(2, 5)):
        layer = np.exp(-np.square((depth - rng.uniform(-0.25, 0.3)) / rng.uniform(0.06, 0.2)))
        phase = beats + rng.uniform(0, 2 * np.pi)
        source += layer * rng.uniform(0.008, 0.04) * np.sin(phase + rng.uniform(0, 1) * np.sin(phase))
    line = section[:, int(rng.uniform(0.3, 0.7) * section.shape[1])]
    line = (line + 0.02) ** rng.uniform(1, 1.6) * np.exp(rng.normal(0, rng.uniform(0.1, 0.4), len(line)))
    bands = np.interp(source, np.linspace(0, 1, len(line)), line * rng.uniform(0.15, 0.45) / line.mean())
    strip[:] = bands * _speckle(rng, size, rng.uniform(0.5, 3), 0.4)
    _mark_scale(strip, rng)
    return screen.clip(0, 1)


def rendering(cache: StillCache, rng: Generator) -> Image:
    """Returns a lit surface of a face or a body, alone or beside the sections of its volume."""
    if rng.random() < 0.8:
        return _lit(_relief(rng, cache.size), rng)
    screen = np.zeros(cache.size[::-1], np.float32)
    panes = [pane for half in np.array_split(screen, 2, 1) for pane in np.array_split(half, 2)]
    for pane in panes[:-1]:
        pane[:] = resized(_section(cache, rng), size_of(pane), cv2.INTER_AREA)
    panes[-1][:] = _lit(_relief(rng, size_of(panes[-1])), rng)
    return screen.clip(0, 1)


def plain_screen(cache: StillCache, rng: Generator) -> Image:
    """Returns one, two or four sections, so that a screen's layout alone is no sign of another mode."""
    screen = np.zeros(cache.size[::-1], np.float32)
    rows, columns = ((1, 1), (1, 2), (2, 1), (2, 2))[rng.choice(4, p=[0.55, 0.25, 0.05, 0.15])]
    for pane in (pane for row in np.array_split(screen, rows) for pane in np.array_split(row, columns, 1)):
        inset = _inset(pane, _section(cache, rng), rng, rng.uniform(0.6, 1.3))
        if rng.random() < 0.3:
            _mark_cursor(inset, rng)
    return screen.clip(0, 1)


def _timeline_screen(cache: StillCache, rng: Generator, section: Image) -> tuple[Image, Image]:
    """Returns a screen, usually with the section on it, and a view of the part that is left for a strip."""
    width, height = cache.size
    screen = np.zeros((height, width), np.float32)
    left, top, right, bottom = (rng.uniform(0, 0.35, 4) ** 2 * (width, height, width, height)).astype(int)
    used = screen[top : height - bottom, left : width - right]
    layout = rng.random()
    if layout < 0.25:  # a wide strip that was cropped out has bars above and below
        bar = int(rng.integers(2) * rng.uniform(0.1, 0.3) * len(used))
        return screen, used[bar : len(used) - bar]
    axis = int(layout > 0.85)
    pane, strip = np.split(used, [int(rng.uniform(0.28, 0.58 - 0.1 * axis) * used.shape[axis])], axis)
    _mark_cursor(_inset(pane, section, rng), rng)
    return screen, strip


def _inset(pane: Image, section: Image, rng: Generator, zoom: float = 1) -> Image:
    """Puts a section somewhere in a pane, and returns a view of it there."""
    shape = np.minimum(pane.shape, zoom * min(pane.shape) * np.array([1, rng.uniform(1, 1.7)])).astype(int)
    row, column = ((pane.shape - shape) * rng.beta(3, 3, 2)).astype(int)
    inset = pane[row : row + shape[0], column : column + shape[1]]
    inset[:] = resized(section, size_of(inset), cv2.INTER_AREA)
    return inset


def _mark_cursor(inset: Image, rng: Generator) -> None:
    """Draws the cursor and its gate, and sometimes a colour box as it looks in grey."""
    size = size_of(inset)
    x, y = (rng.uniform(0.35, 0.65, 2) * size).astype(int).tolist()
    ink = rng.uniform(0.5, 1)
    if rng.random() < 0.5:
        across, down = (rng.uniform(0.12, 0.3, 2) * size).astype(int).tolist()
        box = inset[y - down : y + down + 1, x - across : x + across + 1]
        box[smooth_noise(rng, size_of(box), 4) > 0.6] = rng.uniform(0.3, 0.9)
        box[[0, -1]] = box[:, [0, -1]] = ink * 0.7
    rows = np.arange(0, size.height, rng.integers(1, 4))
    inset[rows, np.interp(rows, (0, 2 * y), (size.width / 2, 2 * x - size.width / 2)).astype(int)] = ink
    inset[y - 1 : y + 3 : 3, x - 2 : x + 3] = ink


def _mark_scale(strip: Image, rng: Generator) -> None:
    """Sometimes draws the ticks of each axis, and the gap where the sweep is."""
    if rng.random() < 0.6:
        strip[:, -6:] = 0
        strip[:: rng.integers(4, 14), -4:] = strip[-2:, :: rng.integers(4, 20)] = rng.uniform(0.4, 1)
    if rng.random() < 0.3:
        strip[:, rng.integers(strip.shape[1]) :][:, : rng.integers(2, 10)] = 0


def _relief(rng: Generator, size: Size) -> Image:
    """Returns the height in pixels of a face or a body, with a hand, a cord and the womb's wall. Fluid is zero."""
    bumps = np.array(_FACE if rng.random() < 0.75 else _BODY)
    bumps *= rng.normal(1, (0.08, 0.03, 0.08, 0.08, 0.2), bumps.shape)
    across, down, wide, tall, rise = bumps.T[..., None]
    grid = np.linspace(-2, 2, 128)
    rows, columns = (np.exp(-(abs(1.2 * x) ** 3)) for x in ((grid - down) / tall, (abs(grid) - across) / wide))
    front = ((rise * rows).T @ columns).astype(np.float32)
    unit = min(size) * rng.uniform(0.35, 0.65)
    turn = np.asarray(cv2.getRotationMatrix2D((64, 64), rng.normal(0, 45), unit / 32), dtype=float)
    turn[:, 2] += rng.normal(0.5, 0.07, 2) * size - 64
    x, y = np.meshgrid(*2 * [np.arange(128, dtype=np.float32)])
    aside = cv2.remap(front, x + rng.uniform(-10, 10) * blurred(front, 3), y, cv2.INTER_LINEAR)  # a turned head
    height = np.asarray(cv2.warpAffine(aside, turn, size, flags=cv2.INTER_CUBIC)) - 0.3
    limbs = np.zeros(size[::-1], np.float32)
    for _ in range(rng.integers(3)):  # a cord, or with fingers an arm
        path = rng.uniform(0.1, 0.9, 2) * size + np.cumsum(rng.normal(rng.normal(0, 0.25, 2), 0.12, (4, 2)), 0) * unit
        cv2.polylines(limbs, [path.astype(np.int32)], False, rng.uniform(0.6, 1), int(unit * rng.uniform(0.15, 0.3)))
        heading = np.arctan2(*(path[0] - path[1])[::-1]) + np.linspace(-0.6, 0.6, 4)
        for tip in path[0] + 0.45 * unit * np.column_stack([np.cos(heading), np.sin(heading)]) * rng.integers(2):
            cv2.line(limbs, path[0].astype(int).tolist(), tip.astype(int).tolist(), 0.9, int(unit / 14) + 1)
    wall = 0.25 * smooth_noise(rng, size, 3) + 0.06 * smooth_noise(rng, size, 11) + rng.uniform(-0.25, 0.4)
    return unit * np.maximum(np.maximum(height, wall), blurred(limbs, unit / 25) - 0.1).clip(0)


def _lit(height: Image, rng: Generator) -> Image:
    """Shades a relief as wax under one lamp, and cuts it raggedly at the edge of its volume."""
    size = size_of(height)
    rough = smooth_noise(rng, size, int(rng.integers(14, 40)))
    down, across = np.gradient(blurred(height + rng.uniform(0.1, 0.6) * rough, rng.uniform(0.5, 1.2)))
    lamp = rng.normal(0, 0.55, 2).tolist()
    facing = (1 + lamp[0] * across + lamp[1] * down) / np.sqrt((1 + across**2 + down**2) * (1 + np.dot(lamp, lamp)))
    hollows = np.clip(1 + rng.uniform(0.03, 0.2) * (height - blurred(height, 3)), 0.2, 1.1)
    ambient = rng.uniform(0.1, 0.45)
    wax = (ambient + (1 - ambient) * facing.clip(0) ** rng.uniform(0.7, 1.8)) * hollows
    near = (height / (height.max() + 1) + 0.02) ** rng.uniform(0.1, 0.6)
    x, y = pixel_centres(size)
    power = rng.uniform(2, 8)
    reach = abs(x / rng.uniform(0.3, 0.55)) ** power + abs(y / rng.uniform(0.4, 0.6)) ** power
    solid = np.clip(np.minimum(height - 2, 12 * (1 - reach)) + rng.uniform(0.5, 2) * rough, 0, 1)
    return (wax * near * solid * rng.uniform(0.75, 1.3)).clip(0, 1).astype(np.float32)


def _section(cache: StillCache, rng: Generator) -> Image:
    return to_floats(cache.pixels(cache.stills[rng.integers(len(cache.stills))])) * rng.uniform(0.7, 1.4)


def _beats(rng: Generator, size: Size) -> np.ndarray:
    """Returns the time of each column, in heartbeats."""
    return np.linspace(0, np.exp(rng.uniform(0.9, 2.6)), size.width) + rng.random()


def _speckle(rng: Generator, size: Size, sigma: float, sigma_down: float) -> Image:
    grains = blurred(rng.standard_normal(size[::-1], dtype=np.float32), sigma, sigma_down)
    return np.exp(rng.uniform(0.08, 0.35) * grains / grains.std())


OTHER_MODES: dict[str, Callable[[StillCache, Generator], Image]] = {  # by their names in the recipe
    paint.__name__: paint for paint in (doppler_trace, m_mode, rendering)
}
