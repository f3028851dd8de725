"""Finds what the look-alikes are built from in a still, once for each: its masks, its shaft and its trunk."""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.polynomial import Polynomial

from sonoguide.arrays import Pixels
from sonoguide.imaging.crops import ASPECT
from sonoguide.imaging.grid import pixel_centres
from sonoguide_trainer.augment.painting import Image, blurred, size_of, to_floats, to_pixels
from sonoguide_trainer.augment.still_cache import StillCache
from sonoguide_trainer.augment.warps import Warp
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.labels import LANDMARKS

T = TypeVar("T")


class Shaft(NamedTuple):
    """A femur's middle line, in positions of its still."""

    left: float
    right: float
    depth: Polynomial  # y as a function of x
    brightness: float

    @property
    def length(self) -> float:
        """Its length, in heights of the image."""
        return float(np.hypot(ASPECT * (self.right - self.left), self.depth(self.right) - self.depth(self.left)))


class Trunk(NamedTuple):
    """An abdomen's section, in positions of its still."""

    centre: tuple[float, float]
    radii: tuple[float, float]
    spine_angle: float  # from the centre, once the outline is made a circle
    brightness: float
    solid: Pixels  # the still, with liver in place of the stomach and the veins
    stomach: Pixels


def remembered(study: Callable[[StillCache, Still], T]) -> Callable[[StillCache, Still], T]:
    """Makes a function run once for each still of a cache, and keeps its results for as long as the cache lives."""
    results: WeakKeyDictionary[StillCache, dict[Still, T]] = WeakKeyDictionary()

    @wraps(study)
    def recall(cache: StillCache, still: Still) -> T:
        known = results.setdefault(cache, {})
        if still not in known:
            known[still] = study(cache, still)
        return known[still]

    return recall


def sampled(pixels: Pixels, x: np.ndarray, y: np.ndarray, border: int = cv2.BORDER_CONSTANT) -> Image:
    """Returns an image's values at positions that broadcast together."""
    across, down = (np.ascontiguousarray(each, np.float32) for each in np.broadcast_arrays(x, y))
    return Warp(across, down, 0, 1).apply(pixels, border)


@remembered
def shaft_of(cache: StillCache, still: Still) -> Shaft:
    """Fits a gentle curve to the bright pixels of a thigh's femur."""
    image, mask = _unwarped(cache, still, still.outlines[0].landmark)
    x, y = np.broadcast_arrays(*pixel_centres(size_of(image)))
    on = mask >= mask.max() / 2
    powers = np.vander(x[on], 3, increasing=True)
    weights = image[on] ** 2 + 1e-3
    depth = Polynomial(np.linalg.lstsq(powers * weights[:, None], y[on] * weights)[0])
    return Shaft(float(x[on].min()), float(x[on].max()) + 1e-3, depth, float(np.percentile(image[on], 80)) + 0.02)


@remembered
def trunk_of(cache: StillCache, still: Still) -> Trunk:
    """Finds an outlined abdomen's spine, and fills its stomach and veins."""
    image, body, stomach = _unwarped(cache, still, "abdomen", "stomach")
    x, y = np.broadcast_arrays(*pixel_centres(size_of(image)))
    centre_x, centre_y = (float(np.average(each, weights=body)) for each in (x, y))
    radius_x, radius_y = (
        2 * float(np.average(each**2, weights=body)) ** 0.5 + 1e-3 for each in (x - centre_x, y - centre_y)
    )
    place = (x - centre_x) / radius_x + 1j * (y - centre_y) / radius_y
    radius = max(radius_y * len(image), 8)  # in pixels
    solid = _filled(image, stomach, abs(place), radius)

    spots = blurred(solid, 0.07 * radius)
    shadows = blurred(solid, 0.14 * radius)
    step = round(0.45 * radius)
    score = 2 * spots - shadows - 0.5 * np.roll(shadows, -step, axis=0) - 0.5 * np.minimum(shadows, spots)
    # The walls that face the beam are bright too, and the stomach lies to one side of the spine.
    score = (score - score.min()) * (1 - 0.3 * np.sin(np.angle(place)) ** 4)
    apart = abs(np.angle(place * np.conj((place * stomach).sum())))
    score *= (abs(abs(place) - 0.64) < 0.12) * np.where(abs(apart - 1.45) < 0.75, 1, 0.6)
    return Trunk(
        (centre_x, centre_y),
        (radius_x, radius_y),
        float(np.angle(place.flat[score.argmax()])),
        float(np.average(solid, weights=body)) + 0.02,
        to_pixels(solid),
        to_pixels(stomach),
    )


def _filled(image: Image, stomach: Image, reach: Image, radius: float) -> Image:
    """Covers the fluid inside a trunk with the speckle of its liver. `reach` is 1 on the outline."""
    fluid = np.clip(5 * blurred(stomach, 0.06 * radius), 0, 1)
    liver = (1 - fluid) * (reach < 0.85)
    level = blurred(image * liver, 0.2 * radius) / (blurred(liver, 0.2 * radius) + 1e-4) + 0.01
    veins = ((blurred(image, 0.02 * radius) < 0.66 * level) & (reach < 0.72)).astype(np.float32)
    fluid = np.maximum(fluid, np.clip(3 * blurred(veins, 0.03 * radius), 0, 1))
    liver = (1 - fluid) * (reach < 0.8)
    level = blurred(image * liver, 0.16 * radius) + 1e-3 * level
    level /= blurred(liver, 0.16 * radius) + 1e-3
    speckle = np.minimum((image + 0.01) / (blurred(image, 0.08 * radius) + 0.01), 1.7)
    filling = np.ones_like(image)
    for turn in range(12):  # each shift brings liver over another part of the fluid
        shift = np.round((0.9 - 0.04 * turn) * radius * np.array([np.sin(2.4 * turn), np.cos(2.4 * turn)])).astype(int)
        filling += np.roll(liver, shift, (0, 1)) * (np.roll(speckle, shift, (0, 1)) - filling)
    return (image + fluid * (level * filling - image)).astype(np.float32)


def _unwarped(cache: StillCache, still: Still, *landmarks: str) -> list[Image]:
    """Returns a cached image, followed by some of its masks."""
    pixels = cache.pixels(still)
    x, y = np.broadcast_arrays(*pixel_centres(size_of(pixels)))
    layers = cache.warped(still, Warp(x, y, 0, 1))[1]
    return [to_floats(pixels), *(np.nan_to_num(layers[LANDMARKS.index(name)]) for name in landmarks)]
