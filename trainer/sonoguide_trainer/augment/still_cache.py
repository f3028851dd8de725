"""Holds real stills and their masks in memory, for augmentation."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from sonoguide.anatomy import ANATOMIES
from sonoguide.arrays import Pixels
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.frames import Size
from sonoguide_trainer.augment.distractors import tissue
from sonoguide_trainer.augment.painting import Image, size_of
from sonoguide_trainer.augment.warps import Warp
from sonoguide_trainer.datasets.stills import Masks, Still
from sonoguide_trainer.labels import LANDMARKS, layers_of

Layers = Float[np.ndarray, "landmarks rows columns"]  # from 0 to 1, and NaN for a landmark that is not labelled

_OVERSAMPLING = 1.3  # keeps detail for copies that zoom in, without aliasing those that zoom out


def cached_size(size: Size) -> Size:
    """Returns the size at which to keep an image that will be augmented for a model of `size`."""
    return Size(round(size.width * _OVERSAMPLING), round(size.height * _OVERSAMPLING))


class StillCache:
    """Decodes each still once, a little larger than the model's input.

    With `close_up`, each is cropped to its anatomy, as in the service's second look.
    """

    def __init__(self, stills: Sequence[Still], size: Size, *, close_up: bool = False) -> None:
        self.stills = list(stills)
        self.size = size
        self.close_up = close_up
        self.pixels: dict[Still, Pixels] = {}
        self._masks: dict[Still, Masks] = {}
        for still in stills:
            pixels = still.pixels()
            crop = Crop.whole(pixels)
            masks = still.masks(size_of(pixels))
            if close_up and still.anatomy and (outline := ANATOMIES[still.anatomy].outline.name) in masks.layers:
                crop = crop.close_up(np.argwhere(masks.layers[outline])[:, ::-1])
            self.pixels[still] = crop.prepare(pixels, cached_size(size))
            layers = {name: crop.prepare(layer, cached_size(size)) for name, layer in masks.layers.items()}
            self._masks[still] = Masks(layers, masks.labelled)
        self.outlined = [still for still in stills if self.outline_share(still) > 0]
        self.backgrounds = [still for still in stills if not still.is_unknown and not self._has_a_skull(still)]

    def is_fully_labelled(self, still: Still) -> bool:
        """Returns whether each landmark is known to be either present or absent."""
        return len(self._masks[still].labelled) == len(LANDMARKS)

    def shows_every_landmark(self, still: Still) -> bool:
        """Returns whether each landmark of the still's anatomy has a mask."""
        return still.anatomy is not None and len(self._masks[still].layers) == len(layers_of(still.anatomy))

    def outline_share(self, still: Still) -> float:
        """Returns the share of the image that the anatomy covers, or 0 if it has no outline."""
        layer = self._masks[still].layers.get(ANATOMIES[still.anatomy].outline.name) if still.anatomy else None
        return 0.0 if layer is None else float(layer.mean()) / 255

    def warped(self, still: Still, warp: Warp) -> tuple[Image, Layers]:
        """Returns the still's image and masks under `warp`."""
        masks = self._masks[still]
        layers = np.zeros((len(LANDMARKS), *warp.x.shape), np.float32)
        for layer, name in zip(layers, LANDMARKS, strict=True):
            if name in masks.layers or name not in masks.labelled:
                layer[:] = warp.apply(masks.layers[name]) if name in masks.layers else np.nan
        return warp.apply(self.pixels[still]), layers

    def surroundings(self, rng: Generator) -> Image:
        """Returns other tissue to show around a volume's anatomy, in place of the volume's own."""
        if not self.backgrounds or rng.random() < 0.4:
            return tissue(rng, self.size)
        pixels = self.pixels[self.backgrounds[rng.integers(len(self.backgrounds))]]
        middle = pixels[pixels.shape[0] // 8 :, pixels.shape[1] // 6 : -pixels.shape[1] // 6]
        return Warp.draw(rng, self.size, strength=2).apply(middle, cv2.BORDER_REFLECT) * rng.uniform(0.5, 1.5)

    @staticmethod
    def _has_a_skull(still: Still) -> bool:
        return still.anatomy is not None and ANATOMIES[still.anatomy].has_midline
