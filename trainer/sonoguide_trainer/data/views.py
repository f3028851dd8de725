"""Real stills held in memory, and random views of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.frames import Size
from sonoguide.views import Box, View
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


def kept_size(size: Size) -> Size:
    return Size(round(size.width * _OVERSAMPLING), round(size.height * _OVERSAMPLING))


class Gallery:
    """Decodes each still once, a little larger than the model's input. A `close_up` is the service's second look."""

    def __init__(self, stills: Sequence[Still], size: Size, *, close_up: bool = False) -> None:
        self.stills, self.size = list(stills), size
        kept = kept_size(size)
        self.pixels: dict[Still, Pixels] = {}
        self._masks: dict[Still, Masks] = {}
        self.headless = [still for still in stills if not still.shows_head]
        for still in stills:
            pixels = still.pixels()
            view, masks = View.whole(pixels), still.masks(Box.of(pixels).size if close_up else kept)
            if close_up:
                head = np.argwhere(masks.layers[0])[:, ::-1]
                view = view.around_head(head) if len(head) else view
                masks = Masks(np.stack([view.prepare(layer, kept) for layer in masks.layers]), masks.labelled)
            self.pixels[still], self._masks[still] = view.prepare(pixels, kept), masks

    def is_fully_labelled(self, still: Still) -> bool:
        return all(self._masks[still].labelled)

    def shows_every_landmark(self, still: Still) -> bool:
        return self.is_fully_labelled(still) and all(layer.any() for layer in self._masks[still].layers)

    def head_share(self, still: Still) -> float:
        return float(self._masks[still].layers[0].mean()) / 255

    def view(self, still: Still, framing: Framing) -> tuple[Floats, Floats, Masks]:
        """The image, its mask layers from 0 to 1, and which of them are labelled."""
        masks = self._masks[still]
        return framing.apply(self.pixels[still]), np.stack([framing.apply(layer) for layer in masks.layers]), masks

    def surroundings(self, rng: Generator) -> Floats:
        """Something other than a volume's own surroundings to show around its anatomy."""
        if not self.headless or rng.random() < 0.4:
            return tissue(rng, self.size)
        pixels = self.pixels[self.headless[rng.integers(len(self.headless))]]
        middle = pixels[pixels.shape[0] // 8 :, pixels.shape[1] // 6 : -pixels.shape[1] // 6]
        return Framing.draw(rng, self.size, strength=2).apply(middle, cv2.BORDER_REFLECT) * rng.uniform(0.5, 1.5)

    def transplant(self, rng: Generator) -> Floats:
        """A real outline around another image's inside, as in a neighbouring view that is no standard plane."""
        host, donor = (pool[rng.integers(len(pool))] for pool in (self.headless, self.stills))
        image = Framing.draw(rng, self.size, strength=0.7).apply(self.pixels[host])
        if host.plane == donor.plane or rng.random() < 0.4:
            graft = self.scraps(rng)
        else:
            graft = Framing.draw(rng, self.size, strength=3).apply(self.pixels[donor], cv2.BORDER_REFLECT)
        x, y = fractions(self.size)
        reach = np.hypot(x / rng.uniform(0.18, 0.27), y / rng.uniform(0.24, 0.34)) + 0.12 * smooth_noise(
            rng, self.size, 4
        )
        inside = np.clip((1 - reach) * 4 + 0.5, 0, 1)
        gain = np.clip((image * inside).sum() / ((graft * inside).sum() + 1) * rng.uniform(0.7, 1.3), 0.4, 2.5)
        return (image + inside * (gain * graft - image)).astype(np.float32)

    def scraps(self, rng: Generator) -> Floats:
        """Off-centre pieces of real stills, run together: real echoes that make up no plane."""
        pieces: list[Floats] = []
        claims = []
        for _ in range(rng.integers(1, 5)):
            framing = Framing.draw(rng, self.size, strength=2)
            heading, span = rng.uniform(0, 2 * np.pi), rng.uniform(0.5, 1.1 if pieces else 0.65)
            x, y = span * framing.x + 0.3 * np.cos(heading), span * framing.y + 0.3 * np.sin(heading)
            pixels = self.pixels[self.stills[rng.integers(len(self.stills))]]
            pieces.append(Framing(x.astype(np.float32), y.astype(np.float32)).apply(pixels, cv2.BORDER_REFLECT))
            claims.append(np.exp(5 * smooth_noise(rng, self.size, 3)))
        return np.average(pieces, axis=0, weights=claims).astype(np.float32)
