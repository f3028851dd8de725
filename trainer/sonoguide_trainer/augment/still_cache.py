"""Holds real stills and their masks in memory, for augmentation."""

import copy
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from sonoguide.anatomy import ANATOMIES
from sonoguide.arrays import Pixels, Points
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.frames import Size
from sonoguide_trainer.augment.distractors import tissue
from sonoguide_trainer.augment.painting import Image, size_of
from sonoguide_trainer.augment.warps import Warp
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.labels import LANDMARKS, SHAPES

Layers = Float[np.ndarray, "landmarks rows columns"]  # from 0 to 1, and NaN for a landmark that is not labelled

Locate = Callable[[Pixels], Points]

_MIN_CLOSE_UP = 0.35
_OVERSAMPLING = 1.3  # keeps detail for copies that zoom in, without aliasing those that zoom out


def cached_size(size: Size) -> Size:
    """Returns the size at which to keep an image that will be augmented for a model of `size`."""
    return Size(round(size.width * _OVERSAMPLING), round(size.height * _OVERSAMPLING))


class _Decoded(NamedTuple):
    pixels: Pixels
    masks: dict[str, bytes]  # compressed, since they would otherwise take more memory than the images
    labelled: frozenset[str]
    outline_share: float


class StillCache:
    """Decodes each still once, a little larger than the model's input.

    With `locate`, each is cropped to its anatomy, as in the service's second look. That function finds the likeliest
    anatomy in a still that has no outline.
    """

    def __init__(self, stills: Sequence[Still], size: Size, *, locate: Locate | None = None) -> None:
        self.size = size
        self.close_up = locate is not None
        self._decoded = {still: self._decode(still, locate) for still in stills}
        self._select(stills)

    def subset(self, stills: Sequence[Still]) -> Self:
        """Returns a cache of some of these stills, which shares their memory."""
        part = copy.copy(self)
        part._select(stills)
        return part

    def pixels(self, still: Still) -> Pixels:
        """Returns the still's image, at the cached size."""
        return self._decoded[still].pixels

    def is_fully_labelled(self, still: Still) -> bool:
        """Returns whether each landmark of the anatomy's standard plane is known to be either present or absent."""
        return _standard_landmarks(still) <= self._decoded[still].labelled

    def shows_every_landmark(self, still: Still) -> bool:
        """Returns whether each landmark of the anatomy's standard plane has a mask."""
        return still.anatomy is not None and _standard_landmarks(still) <= set(self._decoded[still].masks)

    def outline_share(self, still: Still) -> float:
        """Returns the share of the image that the anatomy covers, or 0 if it has no outline."""
        return self._decoded[still].outline_share

    def warped(self, still: Still, warp: Warp) -> tuple[Image, Layers]:
        """Returns the still's image and masks under `warp`."""
        pixels, masks, labelled, _ = self._decoded[still]
        layers = np.zeros((len(LANDMARKS), *warp.x.shape), np.float32)
        for layer, name in zip(layers, LANDMARKS, strict=True):
            if name in masks:
                layer[:] = warp.apply(np.frombuffer(zlib.decompress(masks[name]), np.uint8).reshape(pixels.shape))
            elif name not in labelled:
                layer[:] = np.nan
        return warp.apply(pixels), layers

    def surroundings(self, rng: Generator) -> Image:
        """Returns other tissue to show around a volume's anatomy, in place of the volume's own."""
        if not self.backgrounds or rng.random() < 0.4:
            return tissue(rng, self.size)
        pixels = self.pixels(self.backgrounds[rng.integers(len(self.backgrounds))])
        middle = pixels[pixels.shape[0] // 8 :, pixels.shape[1] // 6 : -pixels.shape[1] // 6]
        return Warp.draw(rng, self.size, strength=2).apply(middle, cv2.BORDER_REFLECT) * rng.uniform(0.5, 1.5)

    def _select(self, stills: Sequence[Still]) -> None:
        self.stills = list(stills)
        self.outlined = [still for still in stills if self.outline_share(still) > 0]
        self.backgrounds = [still for still in stills if not still.is_unknown and not self._has_a_skull(still)]
        self.thighs = [x for x in self.outlined if x.outlines and SHAPES[x.outlines[0].landmark] == "shaft"]

    def _decode(self, still: Still, locate: Locate | None) -> _Decoded:
        pixels = still.pixels()
        crop = Crop.whole(pixels)
        masks = still.masks(size_of(pixels))
        outline = ANATOMIES[still.anatomy].outline.name if still.anatomy else ""
        if locate and outline in masks.layers:
            crop = crop.close_up(np.argwhere(masks.layers[outline])[:, ::-1])
        elif locate and (still.anatomy or still.is_unknown):
            # A close-up of a few cells would be only speckle.
            closer = crop.close_up(locate(pixels))
            crop = closer if closer.window.size.width > _MIN_CLOSE_UP * crop.window.size.width else crop
        layers = {name: crop.prepare(layer, cached_size(self.size)) for name, layer in masks.layers.items()}
        return _Decoded(
            crop.prepare(pixels, cached_size(self.size)),
            {name: zlib.compress(layer.tobytes(), 1) for name, layer in layers.items()},
            masks.labelled,
            float(layers[outline].mean()) / 255 if outline in layers else 0.0,
        )

    @staticmethod
    def _has_a_skull(still: Still) -> bool:
        return still.anatomy is not None and ANATOMIES[still.anatomy].has_midline


def _standard_landmarks(still: Still) -> set[str]:
    return set(ANATOMIES[still.anatomy].standard_plane.landmarks) if still.anatomy else set()
