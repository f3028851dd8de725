"""Real stills held in memory, and random views of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide import frames
from sonoguide.frames import Size
from sonoguide.vocabulary import Floats, Pixels
from sonoguide_trainer.data.distractors import tissue
from sonoguide_trainer.data.looks import fractions, smooth_noise, to_floats
from sonoguide_trainer.data.stills import Masks, Still

_OVERSAMPLING = 1.3  # keeps detail for views that zoom in, without aliasing those that zoom out


@dataclass(frozen=True)
class Framing:
    """A turn, zoom, stretch, flip and gentle warp, as the source position of every pixel."""

    x: Floats
    y: Floats

    @classmethod
    def draw(cls, rng: Generator, size: Size, strength: float = 1) -> "Framing":
        angle = np.radians(rng.normal(0, 12) * strength)
        zoom = np.exp(rng.uniform(-0.3, 0.2) * strength + rng.normal(0, 0.09, 2) * strength)
        x, y = fractions(size)
        across, down = x * 1.35 * rng.choice([-1, 1]) / zoom[0], y / zoom[1]
        shift, warp = rng.normal(0, 0.04, 2) * strength, rng.uniform(0, 0.014) * strength
        source_x = (across * np.cos(angle) - down * np.sin(angle)) / 1.35 + shift[0] + warp * smooth_noise(rng, size, 4)
        source_y = across * np.sin(angle) + down * np.cos(angle) + shift[1] + warp * smooth_noise(rng, size, 4)
        return cls(source_x.astype(np.float32), source_y.astype(np.float32))

    def apply(self, pixels: Pixels, border: int = cv2.BORDER_CONSTANT) -> Floats:
        height, width = pixels.shape
        columns, rows = (self.x + 0.5) * width - 0.5, (self.y + 0.5) * height - 0.5
        return to_floats(cv2.remap(pixels, columns, rows, cv2.INTER_LINEAR, borderMode=border))


class Gallery:
    """Decodes each still once, a little larger than the model's input."""

    def __init__(self, stills: Sequence[Still], size: Size) -> None:
        self.stills, self.size = list(stills), size
        kept_size = Size(round(size.width * _OVERSAMPLING), round(size.height * _OVERSAMPLING))
        self.pixels = {still: frames.prepare(still.pixels(), kept_size) for still in stills}
        self._masks = {still: still.masks(kept_size) for still in stills}
        self._headless = [still for still in stills if not still.shows_head]

    def view(self, still: Still, framing: Framing) -> tuple[Floats, Floats, Masks]:
        """The image, its mask layers from 0 to 1, and which of them are labelled."""
        masks = self._masks[still]
        return framing.apply(self.pixels[still]), np.stack([framing.apply(layer) for layer in masks.layers]), masks

    def surroundings(self, rng: Generator) -> Floats:
        """Something other than a volume's own surroundings to show around its anatomy."""
        if not self._headless or rng.random() < 0.4:
            return tissue(rng, self.size)
        pixels = self.pixels[self._headless[rng.integers(len(self._headless))]]
        middle = pixels[pixels.shape[0] // 8 :, pixels.shape[1] // 6 : -pixels.shape[1] // 6]
        return Framing.draw(rng, self.size, strength=2).apply(middle, cv2.BORDER_REFLECT) * rng.uniform(0.5, 1.5)

    def scraps(self, rng: Generator) -> Floats:
        """Off-centre pieces of real stills, run together: real echoes that make up no plane."""
        pieces, claims = [], []
        for _ in range(rng.integers(1, 5)):
            framing = Framing.draw(rng, self.size, strength=2)
            heading, span = rng.uniform(0, 2 * np.pi), rng.uniform(0.5, 1.1 if pieces else 0.65)
            x, y = span * framing.x + 0.3 * np.cos(heading), span * framing.y + 0.3 * np.sin(heading)
            pixels = self.pixels[self.stills[rng.integers(len(self.stills))]]
            pieces.append(Framing(x.astype(np.float32), y.astype(np.float32)).apply(pixels, cv2.BORDER_REFLECT))
            claims.append(np.exp(5 * smooth_noise(rng, self.size, 3)))
        return np.average(pieces, axis=0, weights=claims).astype(np.float32)
