"""One real still image, with its labels and masks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sonoguide.anatomy import ANATOMIES, UNKNOWN, Target
from sonoguide.arrays import Pixels
from sonoguide.imaging import frames
from sonoguide.imaging.frames import Size
from sonoguide_trainer.datasets.outline_tables import Outline
from sonoguide_trainer.datasets.splits import Split
from sonoguide_trainer.labels import LANDMARKS, layers_of

_RED_GREEN_BLUE = 3


@dataclass(frozen=True)
class Masks:
    """A still's masks.

    A landmark that is not `labelled` is unknown. One that is labelled and has no layer is absent.
    """

    layers: Mapping[str, Pixels]
    labelled: frozenset[str]

    def stacked(self, size: Size) -> Pixels:
        """Returns one layer of `size` for each of LANDMARKS."""
        empty = np.zeros(size[::-1], np.uint8)
        return np.stack([frames.prepare(self.layers[n], size) if n in self.layers else empty for n in LANDMARKS])


@dataclass(frozen=True)
class Still:
    """A labelled image file. Its pixels are read only on request."""

    source: str  # the name of its folder
    path: Path
    patient: str
    split: Split
    planes: tuple[str, ...]  # it is one of these; some sets do not say which brain plane they show
    anatomy: Target | None = None
    group: str = ""  # a country, or a kind of unknown image, by which it can be held out
    machine: str = ""
    mask_path: Path | None = None  # the anatomy's landmarks in red, green and blue, or its outline alone in white
    outlines: tuple[Outline, ...] = field(default=(), compare=False)
    pixel_size_mm: float | None = None
    perimeter_mm: float | None = None  # the circumference that its sonographer measured

    @property
    def plane(self) -> str | None:
        """Returns its plane, or None if its data set allows several."""
        return self.planes[0] if len(self.planes) == 1 else None

    @property
    def kinds(self) -> set[str]:
        """Returns the names by which it can be held out."""
        return {name for name in (self.plane, self.group, self.machine) if name}

    @property
    def is_unknown(self) -> bool:
        """Returns whether it shows none of the known planes."""
        return self.plane == UNKNOWN

    @property
    def has_masks(self) -> bool:
        """Returns whether any of its landmarks is marked."""
        return self.mask_path is not None or bool(self.outlines)

    @property
    def area_ratio(self) -> float | None:
        """Returns its anatomy's ratio of areas, if it has one and both ellipses were drawn."""
        if self.anatomy is None or (ratio := ANATOMIES[self.anatomy].ratio) is None:
            return None
        ellipses = {outline.landmark: outline.ellipse for outline in self.outlines}
        inner, outer = ellipses.get(ratio.inner.name), ellipses.get(ANATOMIES[self.anatomy].outline.name)
        return inner.area / outer.area if inner and outer and outer.area else None

    def pixels(self) -> Pixels:
        """Reads and decodes the image."""
        with self.path.open("rb") as file:
            return frames.decode(file)

    def masks(self, size: Size) -> Masks:
        """Returns its masks, stretched over the whole image at `size`."""
        own = [LANDMARKS[index] for index in layers_of(self.anatomy)] if self.anatomy else []
        layers = self._painted(own, size) if self.mask_path else {}
        layers |= {outline.landmark: outline.mask(size) for outline in self.outlines}
        labelled = frozenset(LANDMARKS).difference(own).union(layers)
        return Masks({name: layer for name, layer in layers.items() if layer.any()}, labelled)

    def _painted(self, names: list[str], size: Size) -> dict[str, Pixels]:
        assert self.mask_path is not None
        with Image.open(self.mask_path) as image:
            colours = np.array(image.convert("RGB").split()) > 127
        if colours.all(axis=0).any():  # HC18's originals are not filled
            masks = {names[0]: filled(colours[0])}
        else:
            # The masks' authors left many visible landmarks unmarked, so an empty layer says nothing.
            masks = {name: x for name, x in zip(names[1:_RED_GREEN_BLUE], colours[1:], strict=False) if x.any()}
            masks |= {names[0]: colours.max(axis=0)} if colours[0].any() else {}
        return {name: frames.prepare(mask.astype(np.uint8) * 255, size) for name, mask in masks.items()}


def filled(outline: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Returns a mask of an outline and of everything that it encloses."""
    outside = np.pad(outline, 1).astype(np.uint8)
    cv2.floodFill(outside, None, (0, 0), (2,))
    return outside[1:-1, 1:-1] != 2
