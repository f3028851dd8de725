"""Makes the image part of a screen: real echoes, in their own sector or cut to a new one."""

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.arrays import Pixels
from sonoguide.imaging.crops import Box
from sonoguide.imaging.frames import Size
from sonoguide_trainer.screens.canvas import Canvas, log_uniform, smooth_noise, to_pixels
from sonoguide_trainer.screens.sources import MIDDLE


def fan(size: Size, half_angle: float, probe_width: float, zoom: float = 1) -> Pixels:
    """Returns the mask of a curved probe's sector. `probe_width` is a share of the width; `zoom` cuts off the rim."""
    inner = probe_width * size.width / 2 / np.sin(half_angle)
    apex = -inner * np.cos(half_angle)
    outer = size.height * zoom - apex
    angles = np.linspace(-half_angle, half_angle, 48)
    arc = np.column_stack([np.sin(angles), np.cos(angles)])
    outline = np.vstack([inner * arc, outer * arc[::-1]]) + np.array([size.width / 2, apex])
    mask = np.zeros(size[::-1], np.uint8)
    cv2.fillPoly(mask, [outline.round().astype(np.int32)], 255)
    return mask


def whole_still(source: Canvas, size: Size, rng: Generator) -> Canvas:
    """Returns a still with its own sector and print, at another size and gain."""
    image = source.resized(size)
    image.pixels = to_pixels(255 * (np.arange(256) / 255) ** log_uniform(rng, 0.75, 1.3))[image.pixels]
    return image


def new_sector(source: Canvas, size: Size, rng: Generator) -> tuple[Canvas, Pixels]:
    """Returns the middle of a still in the style of another scanner, and the mask of the sector to cut from it."""
    middle = source.cut(Box.of(source.pixels, MIDDLE))
    if rng.random() < 0.5:  # an unzoomed image has finer detail than a still
        down, across = middle.pixels.shape
        margins = [rng.integers(length * rng.choice([0.4, 1.1]), size=2) for length in (down, across)]
        middle = Canvas(*(np.pad(layer, margins, "reflect") for layer in middle.layers))
    image = middle.resized(size)
    if rng.random() < 0.25:
        mask = np.full(size[::-1], 255, np.uint8)
    else:
        probe_width = rng.choice([0.02, rng.uniform(0.15, 0.45), rng.uniform(0.45, 0.8)], p=[0.15, 0.6, 0.25])
        widest = np.arctan((1 - probe_width) * size.width / 2 / size.height)
        mask = fan(size, widest * rng.uniform(1, 1.4), probe_width, rng.choice([1, 1, 1.3]))
    image.pixels = _restyled(image.pixels, rng)
    if rng.random() < 0.4:  # the skin, and the probe's own ringing, make bright lines along the top
        depth = (mask > 0).cumsum(0)
        lines = rng.uniform(0, 220, size.height + 1) * np.exp(-np.arange(size.height + 1) / log_uniform(rng, 4, 40))
        under_probe = mask.argmax(0) <= mask[:, size.width // 2].argmax()
        image.pixels = to_pixels(image.pixels + lines[depth] * under_probe * (1 + 0.2 * smooth_noise(rng, size, 7, 3)))
    return image, mask


def _restyled(pixels: Pixels, rng: Generator) -> Pixels:
    """Changes the gain and the speckle, and adds shadows and a dark near or far field."""
    size = Box.of(pixels).size
    echoes = 255 * (pixels / np.float32(255)) ** log_uniform(rng, 0.6, 1.4) * log_uniform(rng, 0.6, 1.5)
    if rng.random() < 0.25:
        echoes += rng.uniform(0.5, 2.5) * (echoes - cv2.GaussianBlur(echoes, (0, 0), 1.5))
    if rng.random() < 0.4:
        grain = log_uniform(rng, 1, 3)
        echoes *= 1 + rng.uniform(0.05, 0.3) * smooth_noise(rng, size, grain * rng.uniform(1, 3), grain)
    depth = np.linspace(0, 1, size.height, dtype=np.float32)[:, None]
    if rng.random() < 0.3:
        echoes *= np.clip(rng.uniform(0.08, 0.4) + (depth / rng.uniform(0.15, 0.5)) ** 2, 0, 1)
    if rng.random() < 0.3:
        echoes *= np.clip(rng.uniform(0.08, 0.4) + ((1 - depth) / rng.uniform(0.2, 0.6)) ** 2, 0, 1)
    if rng.random() < 0.25:
        aside = np.linspace(0, 1, size.width, dtype=np.float32) - rng.random() - rng.uniform(-0.3, 0.3) * depth
        below = np.clip((depth - rng.uniform(0, 0.6)) * 12, 0, 1)
        echoes *= 1 - 0.95 * below * np.exp(-np.square(np.square(aside / rng.uniform(0.03, 0.15))))
    return to_pixels(echoes)
