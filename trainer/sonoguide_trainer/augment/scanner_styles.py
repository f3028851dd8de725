"""Imitates different scanners: their resolution, filters, contrast, compression, sector and on-screen text."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.arrays import Pixels
from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_centres
from sonoguide_trainer.augment.painting import (
    Image,
    blurred,
    resized,
    shadow,
    size_of,
    smooth_noise,
    to_floats,
    to_pixels,
)


@dataclass(frozen=True)
class ScannerStyle:
    """One scanner's settings, which last for a whole scan. A zero turns that effect off."""

    gain: Image
    gamma: float
    contrast: float  # bends the greys into an S, as a narrow dynamic range does; negative for a wide one
    blur: tuple[float, float]  # across and down; a cheap probe's beam is much wider than its pulse is long
    despeckle: float
    sharpen: float
    speckle: float
    grain: tuple[float, float]
    floor: float
    sector: Image | None
    overlay: Image | None
    resolution: float  # the share of the model's resolution that is kept
    jpeg_quality: int

    @classmethod
    def draw(cls, rng: Generator, size: Size, *, sector_chance: float, max_speckle: float) -> "ScannerStyle":
        """Returns a random style for frames of `size`."""

        def sometimes(chance: float, low: float, high: float) -> float:
            return rng.uniform(low, high) if rng.random() < chance else 0.0

        depth = pixel_centres(size)[1]
        gain = np.exp(
            rng.normal(0, 0.18) + rng.uniform(0, 0.3) * smooth_noise(rng, size, 3) + rng.normal(0, 0.3) * depth
        )
        if rng.random() < 0.25:
            gain *= shadow(rng, size, width=rng.uniform(0.02, 0.08), darkness=rng.uniform(0.2, 0.6))
        blur = sometimes(0.35, 0.4, 0.8)
        return cls(
            gain=gain.astype(np.float32),
            gamma=float(np.exp(rng.normal(0.02, 0.22) - sometimes(0.12, 0.15, 0.45))),
            contrast=sometimes(0.3, -0.7, 0.6),
            blur=(blur * rng.uniform(1, 1.7), blur * rng.uniform(0.6, 1)),
            despeckle=sometimes(0.25, 0.05, 0.25),
            sharpen=sometimes(0.35, 0.3, 1.5),
            speckle=rng.uniform(0, max_speckle),
            grain=(rng.uniform(0.4, 2.2), rng.uniform(0.3, 0.8)),
            floor=rng.uniform(-0.08, 0.07),
            sector=_sector(rng, size) if rng.random() < sector_chance else None,
            overlay=text_overlay(rng, size) if rng.random() < 0.45 else None,
            resolution=sometimes(0.12, 0.6, 0.95),
            jpeg_quality=round(sometimes(0.12, 35, 85)),
        )

    @classmethod
    def for_real_image(cls, rng: Generator, size: Size) -> "ScannerStyle":
        """Returns a random style for a real image, which already has a sector and speckle."""
        return cls.draw(rng, size, sector_chance=0.25, max_speckle=0.22)

    def apply(self, image: Image, rng: Generator) -> Pixels:
        """Returns the image as this scanner would show it, with new speckle."""
        size = size_of(image)
        grains = blurred(rng.standard_normal(image.shape, dtype=np.float32), *self.grain)
        if self.despeckle:
            image = np.asarray(cv2.bilateralFilter(image.astype(np.float32), 5, self.despeckle, 1.5))
        if self.blur[0]:
            image = blurred(image, *self.blur)
        if self.sharpen:
            image = image + self.sharpen * (image - blurred(image, 1.5))
        image = image * (1 + self.speckle / float(grains.std()) * grains)
        image = np.clip(image * self.gain + self.floor, 0, 1) ** self.gamma
        if self.contrast:
            image = image + self.contrast * image * (1 - image) * (3 * image - 1)
        if self.sector is not None:
            image = image * self.sector
        if self.overlay is not None:
            image = np.maximum(image, self.overlay)
        if self.resolution:
            coarse = Size(*(max(round(length * self.resolution), 1) for length in size))
            image = resized(resized(image, coarse, cv2.INTER_AREA), size)
        pixels = to_pixels(image)
        if self.jpeg_quality:
            _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])
            pixels = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))
        return pixels


def text_overlay(rng: Generator, size: Size) -> Image:
    """Draws text, a grey scale and calipers at random places, so that they say nothing about the anatomy."""
    canvas = np.zeros((size.height * 2, size.width * 2), np.uint8)
    extent = np.array(size_of(canvas))
    for _ in range(rng.integers(1, 7)):
        text = "".join(map(chr, rng.integers(48, 91, rng.integers(3, 9))))
        across = rng.choice([0.01, 0.85, rng.random()], p=[0.43, 0.43, 0.14])
        corner = (extent * (across, rng.uniform(0.03, 1) ** 2)).astype(int).tolist()
        cv2.putText(canvas, text, corner, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.2, 0.35), int(rng.integers(120, 256)))
    if rng.random() < 0.5:
        length = int(rng.uniform(0.2, 0.6) * canvas.shape[0])
        canvas[8 : 8 + length, : rng.integers(3, 10)] = np.linspace(255, 0, length)[:, None]
    if rng.random() < 0.35:
        angles = np.linspace(0, 2 * np.pi, 49)
        radii = extent * rng.uniform(0.15, 0.33, 2) * (1, rng.integers(2))  # an ellipse, or a line
        slope = np.exp(1j * rng.normal(0, 0.4))
        turned = (radii[0] * np.cos(angles) + 1j * radii[1] * np.sin(angles)) * slope
        dots = (np.column_stack([turned.real, turned.imag]) + extent * rng.normal(0.5, 0.06, 2)).astype(int).tolist()
        for number, dot in enumerate(dots):
            cv2.drawMarker(canvas, dot, 255, cv2.MARKER_CROSS, 1 if number % 24 else 7)
    return resized(to_floats(canvas), size, cv2.INTER_AREA)


def _sector(rng: Generator, size: Size) -> Image:
    """Returns the mask of a random sector: usually a convex probe's, and sometimes a box."""
    x, y = pixel_centres(size)
    if rng.random() < 0.15:
        inside = (np.abs(x - rng.normal(0, 0.02)) < rng.uniform(0.33, 0.5)) & (y > rng.uniform(-0.55, -0.42))
        return inside.astype(np.float32)
    above = rng.uniform(0.15, 0.8)
    across = (x - rng.normal(0, 0.02)) * 1.35
    down = y + 0.5 + above
    reach = np.hypot(across, down) - above
    half_width = max(rng.uniform(0.48, 0.85) / (0.5 + above), 0.45) * down
    inside = (np.abs(across) < half_width) & (reach > rng.uniform(-0.1, 0.15)) & (reach < rng.uniform(0.85, 1.3))
    return blurred(inside.astype(np.float32), 0.5)
