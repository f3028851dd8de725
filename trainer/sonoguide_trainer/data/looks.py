"""How scanners differ: gain, sharpness, speckle, the sector's outline and what is printed around it.

Images here are float32 from 0 to 1.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.frames import Size
from sonoguide.vocabulary import Floats, Pixels


@dataclass(frozen=True)
class Look:
    """One scanner's settings, which last for a whole scan."""

    gain: Floats
    gamma: float
    blur: float
    sharpen: float
    speckle: float
    grain: tuple[float, float]
    floor: float
    sector: Floats
    overlay: Floats

    @classmethod
    def draw(cls, rng: Generator, size: Size, *, sector_chance: float, most_speckle: float) -> "Look":
        gain = np.exp(rng.normal(0, 0.2) + rng.uniform(0, 0.3) * smooth_noise(rng, size, cells=3))
        if rng.random() < 0.3:
            gain *= shadow(rng, size, width=rng.uniform(0.02, 0.1), darkness=rng.uniform(0.2, 0.7))
        return cls(
            gain=gain.astype(np.float32),
            gamma=float(np.exp(rng.normal(0.05, 0.22))),
            blur=rng.uniform(0.4, 0.9) if rng.random() < 0.4 else 0.0,
            sharpen=rng.uniform(0.3, 1.5) if rng.random() < 0.35 else 0.0,
            speckle=rng.uniform(0, most_speckle),
            grain=(rng.uniform(0.4, 1.6), rng.uniform(0.3, 0.8)),
            floor=rng.uniform(-0.08, 0.05),
            sector=_sector(rng, size) if rng.random() < sector_chance else np.ones(size[::-1], np.float32),
            overlay=printing(rng, size) if rng.random() < 0.4 else np.zeros(size[::-1], np.float32),
        )

    @classmethod
    def of_real_image(cls, rng: Generator, size: Size) -> "Look":
        """It has a sector and speckle of its own already."""
        return cls.draw(rng, size, sector_chance=0.15, most_speckle=0.2)

    def apply(self, image: Floats, rng: Generator) -> Pixels:
        grains = cv2.GaussianBlur(
            rng.standard_normal(image.shape, dtype=np.float32), (0, 0), self.grain[0], sigmaY=self.grain[1]
        )
        if self.blur:
            image = blurred(image, self.blur)
        if self.sharpen:
            image = image + self.sharpen * (image - blurred(image, 1.5))
        image = image * (1 + self.speckle / float(grains.std()) * grains)
        image = np.clip(image * self.gain + self.floor, 0, 1) ** self.gamma
        return to_pixels(np.maximum(image * self.sector, self.overlay))


def to_pixels(image: Floats) -> Pixels:
    return (np.clip(image, 0, 1) * 255 + 0.5).astype(np.uint8)


def to_floats(pixels: np.ndarray) -> Floats:
    return pixels.astype(np.float32) / 255


def blurred(image: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), dtype=np.float32)


def resized(image: Floats, size: Size, interpolation: int = cv2.INTER_LINEAR) -> Floats:
    return np.asarray(cv2.resize(image, size, interpolation=interpolation), dtype=np.float32)


def smooth_noise(rng: Generator, size: Size, cells: int) -> Floats:
    return resized(rng.standard_normal((cells, cells + 1), dtype=np.float32), size, cv2.INTER_CUBIC)


def fractions(size: Size) -> tuple[Floats, Floats]:
    """Pixel centres from −0.5 to 0.5, as a row and a column that broadcast."""
    x, y = ((np.arange(length, dtype=np.float32) + 0.5) / length - 0.5 for length in size)
    return x[None, :], y[:, None]


def shadow(rng: Generator, size: Size, *, width: float, darkness: float, spread: float = 0.35) -> Floats:
    """A multiplier that darkens a wedge along the beam, as bone or lost contact does."""
    x, y = fractions(size)
    ray = x / (y + 1.2) * 1.2 - rng.uniform(-spread, spread)
    onset = np.clip((y - rng.uniform(-0.7, -0.15)) * 10, 0, 1)
    return (1 - darkness * onset * np.exp(-np.square(np.minimum(np.square(ray / width), 4)))).astype(np.float32)


def printing(rng: Generator, size: Size) -> Floats:
    """Text near the edges and a grey scale, as scanners print them."""
    canvas = np.zeros((size.height * 2, size.width * 2), np.uint8)
    for _ in range(rng.integers(1, 7)):
        text = "".join(map(chr, rng.integers(48, 91, rng.integers(3, 9))))
        corner = (int(rng.choice([0.01, 0.85]) * canvas.shape[1]), int(rng.uniform(0.03, 1) ** 2 * canvas.shape[0]))
        cv2.putText(canvas, text, corner, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.2, 0.35), int(rng.integers(120, 256)))
    if rng.random() < 0.5:
        length = int(rng.uniform(0.2, 0.6) * canvas.shape[0])
        canvas[8 : 8 + length, : rng.integers(3, 10)] = np.linspace(255, 0, length)[:, None]
    return resized(to_floats(canvas), size, cv2.INTER_AREA)


def _sector(rng: Generator, size: Size) -> Floats:
    x, y = fractions(size)
    above = rng.uniform(0.15, 0.8)
    across, down = (x - rng.normal(0, 0.02)) * 1.35, y + 0.5 + above
    reach = np.hypot(across, down) - above
    half_width = max(rng.uniform(0.48, 0.85) / (0.5 + above), 0.45) * down
    inside = (np.abs(across) < half_width) & (reach > rng.uniform(-0.1, 0.15)) & (reach < rng.uniform(0.85, 1.3))
    return blurred(inside.astype(np.float32), 0.5)
