"""Builds images from real echoes that resemble a plane but are none.

They stand in for other fetal views, of which few real images are public.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.imaging import frames
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_centres
from sonoguide_trainer.augment.distractors import tissue
from sonoguide_trainer.augment.painting import Image, blurred, size_of, smooth_noise
from sonoguide_trainer.augment.still_cache import Layers, StillCache
from sonoguide_trainer.augment.warps import Warp
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.labels import LANDMARKS, SHAPES

_MAX_ANATOMY_SHARE = 0.3
_MIN_BRIGHTNESS = 0.07


def collage(cache: StillCache, rng: Generator) -> Image:
    """Blends off-centre pieces of several stills. It avoids their middles, where the planes are."""
    pieces: list[Image] = []
    weights = []
    for _ in range(rng.integers(2, 5)):
        heading = rng.uniform(0, 2 * np.pi)
        warp = Warp.draw(rng, cache.size, strength=2)
        warp = warp.moved(
            0.28 * np.array([np.cos(heading), np.sin(heading)]), rng.uniform(0.5, 1.1 if pieces else 0.65)
        )
        pieces.append(warp.apply(cache.pixels(any_of(cache.stills, rng)), cv2.BORDER_REFLECT))
        middle = np.clip(1.6 - np.hypot(warp.x, warp.y) / 0.16, 0, 1)
        weights.append(np.exp(5 * smooth_noise(rng, cache.size, 3) - 25 * middle))
    return np.average(pieces, axis=0, weights=weights).astype(np.float32)


def amid_tissue(cache: StillCache, image: Image, layers: Layers, warp: Warp, rng: Generator) -> Image:
    """Keeps the middle and the anatomy of a shrunken still, and fills the rest of the frame with other echoes."""
    reach = np.hypot(warp.x / rng.uniform(0.3, 0.42), warp.y / rng.uniform(0.38, 0.5))
    kept = np.clip((1 - reach + 0.08 * smooth_noise(rng, cache.size, 5)) * 5 + 0.5, 0, 1)
    kept = np.maximum(kept, np.clip(4 * blurred(np.nan_to_num(layers).max(axis=0), 3), 0, 1))
    around = collage(cache, rng) if rng.random() < 0.7 else tissue(rng, cache.size)
    gain = np.clip((image * kept).sum() / (kept.sum() * around.mean() + 1) * rng.uniform(0.7, 1.7), 0.4, 2)
    return (kept * image + (1 - kept) * gain * around).astype(np.float32)


def beside_the_anatomy(cache: StillCache, rng: Generator) -> Image:
    """Returns a sharp close-up that misses a still's anatomy, such as a skull's edge, a limb or the placenta."""
    still = any_of(cache.outlined, rng)
    for _ in range(8):
        span = rng.uniform(0.35, 0.65)
        warp = Warp.draw(rng, cache.size, strength=0.8).moved(rng.uniform(-1, 1, 2) * (0.56 - span / 2), span)
        shown = np.nanmax(cache.warped(still, warp)[1].mean(axis=(1, 2))) / warp.magnification
        if shown < _MAX_ANATOMY_SHARE * cache.outline_share(still):
            detailed = Size(*(round(length / span) for length in cache.size))
            image = warp.apply(_padded(still, detailed), cv2.BORDER_REFLECT)
            if image.mean() > _MIN_BRIGHTNESS:
                return image
    return collage(cache, rng)


def swapped_inside(cache: StillCache, rng: Generator) -> Image:
    """Keeps a real outline and replaces what is inside it, as in a neighbouring view."""
    image, layers = cache.warped(
        any_of(cache.backgrounds or cache.stills, rng), Warp.draw(rng, cache.size, strength=0.7)
    )
    body = _union(layers, "ellipse")
    if body.any():
        inside = np.clip((blurred(body, 5) - rng.uniform(0.75, 0.93)) * 8, 0, 1)
    else:
        x, y = pixel_centres(cache.size)
        reach = np.hypot(x / rng.uniform(0.22, 0.3), y / rng.uniform(0.26, 0.36)) + 0.12 * smooth_noise(
            rng, cache.size, 4
        )
        inside = np.clip((1 - reach) * 4 + 0.5, 0, 1)
    filling = collage(cache, rng)
    gain = np.clip((image * inside).sum() / ((filling * inside).sum() + 1) * rng.uniform(0.7, 1.3), 0.4, 2.5)
    return (image + inside * (gain * filling - image)).astype(np.float32)


def tissue_in_fluid(cache: StillCache, rng: Generator) -> Image:
    """Returns soft tissue with a bright skin in dark fluid, like lips, a nose, a profile or the cord."""
    image = collage(cache, rng) if rng.random() < 0.6 else beside_the_anatomy(cache, rng)
    height = smooth_noise(rng, cache.size, int(rng.integers(2, 6))) + 0.35 * smooth_noise(rng, cache.size, 9)
    solid = np.clip((height + rng.uniform(0, 0.9)) * rng.uniform(3, 10), 0, 1)
    skin = np.gradient(blurred(solid, 1), axis=0).clip(0) * rng.uniform(0, 2.5)
    return ((image + rng.uniform(0, 0.15)) * np.maximum(solid, 0.08) + skin * grain(rng, cache.size)).astype(np.float32)


def rows_of_bones(cache: StillCache, rng: Generator) -> Image:
    """Draws rows of bright echoes with shadows, like a spine, ribs or fingers. A femur would be one bone."""
    image = thigh_without_bone(cache, rng) if rng.random() < 0.45 else collage(cache, rng) * rng.uniform(0.5, 1.1)
    width, height = size = cache.size
    pitch = width * np.exp(rng.uniform(np.log(0.03), np.log(0.1)))
    along = np.arange(-1, 1, pitch / width) * width
    along = along[abs(along - rng.normal(0, 0.06) * width) < rng.uniform(0.22, 0.6) * width]
    slope = rng.normal(0, 0.25)
    curve = height * rng.uniform(0.3, 0.62) + slope * along + rng.normal(0, 0.5) * along**2 / width
    gap = pitch * rng.uniform(1, 2) * np.clip(1 + rng.normal(0, 1) * along / width, 0.2, 2)
    canvas = np.zeros((height * 2, width * 2), np.uint8)
    for row in range(rng.choice([1, 2, 3], p=[0.3, 0.55, 0.15])):
        radii = pitch * np.array([rng.uniform(0.25, 0.43), rng.uniform(0.09, 0.26)])
        lean = np.degrees(slope) + rng.normal(0, 15)
        for centre in np.column_stack([along + width / 2, curve + row * gap]):
            axes = (2 * radii * rng.uniform(0.8, 1.15, 2)).round().astype(int).clip(1).tolist()
            place = (2 * centre + rng.normal(0, 0.08 * pitch, 2)).round().astype(int).tolist()
            cv2.ellipse(canvas, place, axes, lean, 0, 360, int(rng.integers(140, 256)), -1)
    if rng.random() < 0.6:  # the skin
        skin = np.column_stack([along + width / 2, curve - pitch * rng.uniform(0.6, 1.4)])
        cv2.polylines(canvas, [(2 * skin).astype(np.int32)], False, int(rng.integers(70, 200)), int(rng.integers(1, 4)))
    x, y = (centres + rng.uniform(0.003, 0.008) * smooth_noise(rng, size, 28) for centres in pixel_centres(size))
    ragged = Warp(x.astype(np.float32), y.astype(np.float32), 0, 1).apply(frames.prepare(canvas, size))
    bones = blurred(ragged, rng.uniform(0.7, 1.7), rng.uniform(0.4, 0.8)) * np.exp(0.25 * smooth_noise(rng, size, 5))
    above = np.cumsum(bones, axis=0) - bones
    shaded = image * (1 - rng.uniform(0.2, 0.85) * (1 - np.exp(-above / 3)))
    return np.maximum(shaded, bones * rng.uniform(0.6, 1.1) * grain(rng, size)).astype(np.float32)


def thigh_without_bone(cache: StillCache, rng: Generator) -> Image:
    """Returns a real thigh whose femur is erased, or broken into beads."""
    if not cache.thighs:
        return collage(cache, rng)
    image, layers = cache.warped(any_of(cache.thighs, rng), Warp.draw(rng, cache.size, strength=0.8))
    return erase(image, _union(layers, "shaft"), rng, beads=rng.random() < 0.35)


def erase(image: Image, mask: Image, rng: Generator, *, beads: bool = False) -> Image:
    """Covers the pixels under `mask` with speckle as bright as their surroundings."""
    size = size_of(image)
    reach = max(size.width // 18, 3)
    cover = np.clip(blurred(np.asarray(cv2.dilate(mask, np.ones((reach, reach)))), 1.5) * 1.3, 0, 1)
    around = blurred(image * (1 - cover), reach) / (blurred(1 - cover, reach) + 1e-3)
    if beads:
        x, _ = pixel_centres(size)
        cover = cover * np.clip(0.6 + 2 * np.sin(x * rng.uniform(90, 190) + 0.6 * smooth_noise(rng, size, 5)), 0, 1)
    return (image + cover * (around * grain(rng, size) - image)).astype(np.float32)


def _padded(still: Still, size: Size) -> np.ndarray:
    pixels = still.pixels()
    return Crop.whole(pixels).prepare(pixels, size)


def grain(rng: Generator, size: Size) -> Image:
    grains = blurred(rng.standard_normal(size[::-1], dtype=np.float32), rng.uniform(0.8, 1.8), 0.6)
    return np.exp(rng.uniform(0.1, 0.25) * grains / grains.std() + 0.15 * smooth_noise(rng, size, 14))


def _union(layers: Layers, shape: str) -> Image:
    return np.nan_to_num(layers[[SHAPES[name] == shape for name in LANDMARKS]]).max(axis=0)


def any_of(stills: list[Still], rng: Generator) -> Still:
    return stills[rng.integers(len(stills))]


LOOK_ALIKES: dict[str, Callable[[StillCache, Generator], Image]] = {  # by their names in the recipe
    paint.__name__: paint
    for paint in (collage, beside_the_anatomy, swapped_inside, tissue_in_fluid, rows_of_bones, thigh_without_bone)
}
