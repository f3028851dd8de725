"""Random geometric changes to an image: turns, zooms, flips and gentle bends."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from sonoguide.arrays import Pixels
from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_centres
from sonoguide_trainer.augment.painting import Image, smooth_noise, to_floats


@dataclass(frozen=True)
class Warp:
    """A geometric change, stored as the position in the source of every output pixel."""

    x: Image
    y: Image
    turn_deg: float
    magnification: float  # the factor by which areas grow

    @classmethod
    def draw(cls, rng: Generator, size: Size, strength: float = 1, *, turn_deg: float = 0) -> "Warp":
        """Returns a random warp. `strength` scales every change, and `turn_deg` is added to the random turn."""
        turn_deg += rng.normal(0, 12) * strength
        angle = np.radians(turn_deg)
        zoom = np.exp(rng.uniform(-0.3, 0.2) * strength + rng.normal(0, 0.1, 2) * strength)
        x, y = pixel_centres(size)
        across = x * 1.35 * rng.choice([-1, 1]) / zoom[0]
        down = y / zoom[1]
        shift = rng.normal(0, 0.04, 2) * strength
        bend = rng.uniform(0, 0.014) * strength
        source_x = (across * np.cos(angle) - down * np.sin(angle)) / 1.35 + shift[0] + bend * smooth_noise(rng, size, 4)
        source_y = across * np.sin(angle) + down * np.cos(angle) + shift[1] + bend * smooth_noise(rng, size, 4)
        return cls(source_x.astype(np.float32), source_y.astype(np.float32), turn_deg, float(zoom.prod()))

    @classmethod
    def with_any_framing(cls, rng: Generator, size: Size) -> "Warp":
        """Returns a random warp. One in six leaves the anatomy small, off-centre or steep, as a novice might."""
        if rng.random() > 1 / 6:
            return cls.draw(rng, size, strength=rng.uniform(0.3, 1.2))
        small, aside, steep = rng.random(3) < (0.4, 0.6, 0.35)
        warp = cls.draw(rng, size, strength=0.7, turn_deg=steep * rng.uniform(-80, 80))
        span = np.exp(rng.uniform(0.2, 0.8) if small else rng.uniform(-0.35, 0.1))
        return warp.moved(aside * rng.uniform(-1, 1, 2) * (0.38, 0.2) * span, span)

    @classmethod
    def unzoomed(cls, rng: Generator, size: Size) -> "Warp":
        """Returns a warp that makes the anatomy small and puts it anywhere, as when the depth is never set."""
        span = np.exp(rng.uniform(0.1, 0.85))
        heading = rng.uniform(0, 2 * np.pi)
        place = 0.3 * rng.random() ** 0.5 * np.array([np.cos(heading), np.sin(heading)])
        return cls.draw(rng, size, strength=0.7).moved(span * place, span)

    def moved(self, shift: ArrayLike, span: float = 1) -> "Warp":
        """Returns this warp, changed to show `span` times as much of the source, around `shift`."""
        across, down = np.asarray(shift, dtype=np.float32)
        scale = np.float32(span)
        return replace(
            self, x=scale * self.x + across, y=scale * self.y + down, magnification=self.magnification / span**2
        )

    def apply(self, pixels: Pixels, border: int = cv2.BORDER_CONSTANT) -> Image:
        """Returns the warped image. `border` says how OpenCV fills what lies outside the source."""
        height, width = pixels.shape
        if self.magnification < 0.5:  # without a blur, shrunken speckle would alias
            pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), 0.45 / self.magnification**0.5))
        columns = (self.x + 0.5) * width - 0.5
        rows = (self.y + 0.5) * height - 0.5
        return to_floats(cv2.remap(pixels, columns, rows, cv2.INTER_LINEAR, borderMode=border))
