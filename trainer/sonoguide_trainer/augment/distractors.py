"""Generates images that show no fetus, so that the models learn to call them `unknown`."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_centres
from sonoguide_trainer.augment.painting import blurred, smooth_noise, to_floats, to_pixels
from sonoguide_trainer.augment.scanner_styles import ScannerStyle, text_overlay


def distractor(rng: Generator, size: Size) -> Pixels:
    """Returns a random generated image, such as noise, a pattern, shapes or plain tissue."""
    painter = _PAINTERS[rng.integers(len(_PAINTERS))]
    image = painter(rng, size).astype(np.float32)
    if rng.random() < (0.9 if painter in (tissue, _wires) else 0.25):
        return ScannerStyle.draw(rng, size, sector_chance=0.6, max_speckle=0.35).apply(image, rng)
    return to_pixels(image)


def tissue(rng: Generator, size: Size) -> Floats:
    """Returns an image of layers of tissue and pools of fluid, with no anatomy in it."""
    _, y = pixel_centres(size)
    layers = np.sin(y * rng.uniform(10, 60) + 2 * smooth_noise(rng, size, 3)) * rng.uniform(0, 0.35)
    blotches = 0.4 * smooth_noise(rng, size, 4) + rng.uniform(0, 0.3) * smooth_noise(
        rng, size, int(rng.integers(8, 50))
    )
    solid = np.clip((smooth_noise(rng, size, 3) + rng.uniform(0, 2)) * 5, 0.1, 1)
    return (rng.uniform(0.08, 0.45) * np.exp(layers + blotches) * solid).astype(np.float32)


def _blank(rng: Generator, size: Size) -> Floats:
    x, y = pixel_centres(size)
    screen = rng.choice([0, 1, rng.random()]) + rng.integers(2) * (rng.normal(0, 0.4) * x + rng.normal(0, 0.4) * y)
    return np.abs(screen - rng.integers(2) * text_overlay(rng, size))


def _noise(rng: Generator, size: Size) -> Floats:
    grains = blurred(rng.standard_normal(size[::-1], dtype=np.float32), rng.uniform(0.1, 2) ** 2)
    return rng.uniform(0, 0.7) + grains / grains.std() * rng.uniform(0.01, 0.3)


def _clouds(rng: Generator, size: Size) -> Floats:
    octaves = np.sum([smooth_noise(rng, size, 2**k) * rng.uniform(0.4, 0.9) ** k for k in range(1, 7)], axis=0)
    return rng.uniform(0.2, 0.7) + 0.2 * octaves


def _pattern(rng: Generator, size: Size) -> Floats:
    x, y = pixel_centres(size)
    waves = np.sin(rng.normal(0, 30) * x + rng.normal(0, 30) * y) * np.cos(rng.normal(0, 20) * y)
    return np.clip(0.5 + waves * rng.uniform(0.3, 5), 0, 1)


def _shapes(rng: Generator, size: Size) -> Floats:
    """Draws overlapping shapes of every size, which have much the same statistics as photographs and drawings."""
    canvas = np.full(size[::-1], rng.choice([0, 255, int(rng.integers(256))]), np.uint8)
    for rank in range(int(np.exp(rng.uniform(0, 5)))):
        centre = rng.normal(0.5, 0.08 if rank == 0 else 0.3, 2) * size
        radii = rng.uniform(0.1, 0.45, 2) * size.height / (1 + 0.1 * rank) + 1
        grey = int(rng.integers(256))
        thickness = int(rng.choice([-1, -1, -1, 1, 4]))
        if rng.random() < 0.6:
            angle = rng.uniform(0, 180)
            cv2.ellipse(canvas, centre.astype(int).tolist(), radii.astype(int).tolist(), angle, 0, 360, grey, thickness)
        else:
            corners = [(centre + side * radii).astype(int).tolist() for side in (-1, 1)]
            cv2.rectangle(canvas, corners[0], corners[1], grey, thickness)
    shading = rng.integers(2) * rng.uniform(0, 0.6) * (_clouds(rng, size) - 0.5)
    return blurred(to_floats(canvas), rng.uniform(0.3, 1)) + shading


def _wires(rng: Generator, size: Size) -> Floats:
    """Draws a calibration phantom: bright dots and a tank's floor in dark water."""
    canvas = np.zeros(size[::-1], np.uint8)
    for _ in range(rng.integers(2, 14)):
        start = rng.uniform(0.1, 0.9, 2) * size
        end = start + rng.normal(0, (rng.choice([3, 3, 60]), 1.5))
        cv2.line(canvas, start.astype(int).tolist(), end.astype(int).tolist(), 255, int(rng.integers(1, 4)))
    return blurred(to_floats(canvas), 1) + tissue(rng, size) * rng.uniform(0, 0.7)


_PAINTERS: tuple[Callable[[Generator, Size], Floats], ...] = (
    tissue,
    tissue,
    _blank,
    _noise,
    _clouds,
    _pattern,
    _shapes,
    _shapes,
    _shapes,
    _wires,
)
