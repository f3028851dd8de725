"""A screen that is being drawn, with a label for each of its pixels."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.arrays import Pixels
from sonoguide.imaging.crops import Box
from sonoguide.imaging.frames import Size


@dataclass
class Canvas:
    """Each label is 255 where it applies, and 0 elsewhere."""

    pixels: Pixels
    echoes: Pixels  # the whole sector, with its fluid and shadows
    text: Pixels
    marks: Pixels  # calipers and colour Doppler, which look like text but must be shown
    unsure: Pixels  # where a real still may have print of its own, so that `text` is incomplete

    @classmethod
    def blank(cls, size: Size, level: float = 0) -> "Canvas":
        """Returns a canvas of one grey level, with nothing on it."""
        return cls(np.full(size[::-1], level, np.uint8), *np.zeros((4, *size[::-1]), np.uint8))

    @property
    def box(self) -> Box:
        return Box.of(self.pixels)

    @property
    def layers(self) -> tuple[Pixels, ...]:
        return self.pixels, self.echoes, self.text, self.marks, self.unsure

    def cut(self, box: Box) -> "Canvas":
        """Returns a view of a part. Drawing on the view draws on this canvas."""
        return Canvas(*(box.within(self.box).cut(layer) for layer in self.layers))

    def resized(self, size: Size) -> "Canvas":
        """Returns a copy that is stretched to `size`."""
        method = cv2.INTER_AREA if size.width < 0.7 * self.pixels.shape[1] else cv2.INTER_LINEAR
        pixels = np.asarray(cv2.resize(self.pixels, size, interpolation=method))
        return Canvas(pixels, *(np.asarray(cv2.resize(label, size)) for label in self.layers[1:]))

    def paste(self, other: "Canvas", left: int, top: int, where: Pixels | None = None) -> None:
        """Copies `other` and its labels here, or only the part that `where` marks."""
        place = Box(left, top, left + other.box.right, top + other.box.bottom).within(self.box)
        if place.area:
            part = Box(place.left - left, place.top - top, place.right - left, place.bottom - top)
            mask = True if where is None else part.cut(where) > 127
            for mine, theirs in zip(self.layers, other.layers, strict=True):
                np.copyto(place.cut(mine), part.cut(theirs), where=mask)

    def stamp(self, ink: Pixels, left: int, top: int, level: float) -> Box:
        """Paints a grey level through `ink`, and returns the box that it covers."""
        place = Box(left, top, left + ink.shape[1], top + ink.shape[0]).within(self.box)
        if not place.area:
            return Box(0, 0, 0, 0)
        opacity = ink[place.top - top : place.bottom - top, place.left - left : place.right - left] / np.float32(255)
        under = place.cut(self.pixels)
        under[:] = under + opacity * (np.float32(np.clip(level, 0, 255)) - under)
        return place


def log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draws a number that is as likely to fall in each doubling between the limits."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_noise(rng: Generator, size: Size, across: float, down: float) -> np.ndarray:
    """Returns noise with a spread of about 1, whose grains are `across` by `down` pixels."""
    shape = (int(size.height / down) + 2, int(size.width / across) + 2)
    return np.asarray(cv2.resize(rng.standard_normal(shape, np.float32), size, interpolation=cv2.INTER_CUBIC))


def to_pixels(values: np.ndarray) -> Pixels:
    """Rounds grey levels to 8 bits."""
    return (values + np.float32(0.5)).clip(0, 255).astype(np.uint8)
