"""Turns a real abdomen into a lower section of the belly, on which no circumference may be measured."""

import numpy as np
from numpy.random import Generator

from sonoguide_trainer.augment.look_alikes import any_of, collage
from sonoguide_trainer.augment.painting import Image, blurred, smooth_noise
from sonoguide_trainer.augment.still_cache import StillCache
from sonoguide_trainer.augment.still_studies import trunk_of
from sonoguide_trainer.augment.warps import Warp

_BLADDER_CHANCE = 0.1
_STOMACH_CHANCE = 0.15


def kidneys(cache: StillCache, rng: Generator) -> Image:
    """Returns a section through the kidneys or the bladder, with bowel in front. The speckle is the abdomen's own."""
    stills = [still for still in cache.outlined if still.anatomy == "abdomen" and cache.shows_every_landmark(still)]
    if not stills:
        return collage(cache, rng)
    still = any_of(stills, rng)
    trunk = trunk_of(cache, still)
    size = cache.size
    warp = Warp.draw(rng, size, strength=rng.uniform(0.3, 1.1))
    image = warp.apply(trunk.solid)

    # The outline is a unit circle in these, with the spine towards `back`. Noise keeps the organs from being ellipses.
    x, y = (warp.x - trunk.centre[0]) / trunk.radii[0], (warp.y - trunk.centre[1]) / trunk.radii[1]
    cos, sin = float(np.cos(trunk.spine_angle)), float(np.sin(trunk.spine_angle))
    back = x * cos + y * sin + 0.028 * smooth_noise(rng, size, 12)
    side = y * cos - x * sin + 0.028 * smooth_noise(rng, size, 12)
    inside = np.clip((0.9 - np.sqrt(x**2 + y**2)) * 10, 0, 1)
    cells = int(np.clip(rng.uniform(4, 7) / trunk.radii[1], 8, 40))
    mottle = smooth_noise(rng, size, cells)

    bowel = np.clip((rng.uniform(-0.05, 0.25) - back + 0.15 * smooth_noise(rng, size, 6)) * 4, 0, 1)
    gain = 1 + bowel * (rng.uniform(0.05, 0.45) + rng.uniform(0.08, 0.22) * np.clip(mottle, -2, 2))
    has_bladder = rng.random() < _BLADDER_CHANCE
    has_stomach = not has_bladder and rng.random() < _STOMACH_CHANCE
    clarity = rng.uniform(0.75 if has_stomach else 0, 1)
    organs, echoes = _pelvis(back, side, rng) if has_bladder else _kidneys(back, side, mottle, clarity, rng)
    speckle = (image + 0.02) / (blurred(image, size.width / 60) + 0.02)
    organs = blurred(organs.astype(np.float32), size.width / 190)
    echoes = echoes * speckle**2 * (image + trunk.brightness) / 2
    lower = image + inside * (image * (gain * organs - 1) + echoes)
    if has_stomach:
        tip = np.clip((blurred(warp.apply(trunk.stomach), size.width / 50) - rng.uniform(0.55, 0.8)) * 6, 0, 1)
        lower += tip * np.clip((0.1 - back) * 8, 0, 1) * (warp.apply(cache.pixels(still)) - lower)
    return np.asarray(lower, np.float32)


def _kidneys(back: Image, side: Image, mottle: Image, clarity: float, rng: Generator) -> tuple[Image, Image]:
    """Returns the gain inside two kidneys, and the echoes of their rims and sinuses. `clarity` runs from 0 to 1."""
    gain, echoes = np.ones_like(back), np.zeros_like(back)
    radius, depth, cortex = rng.uniform(0.23, 0.31), rng.uniform(0.36, 0.48), 0.88 - 0.3 * clarity
    pelvis_size, rim_strength = rng.uniform(0.12, 0.34), 0.4 + 0.6 * clarity
    for sign in (-1, 1):
        outwards = (sign * side - radius - rng.uniform(0.13, 0.2)) / radius
        backwards = (back - depth - rng.normal(0, 0.025)) / (radius * rng.uniform(0.95, 1.2))
        reach = np.sqrt(outwards**2 + backwards**2)
        # A rim shows best where it faces the beam.
        rise, run = (abs(slope) for slope in np.gradient(reach))
        rim = np.clip(1 - abs(reach - 1) / 0.17, 0, 1) * (0.15 + 0.85 * rise / (rise + run + 1e-6))
        slit = outwards + 0.15 - rng.uniform(0, 0.7) * backwards
        middle = np.sqrt(slit**2 * rng.uniform(1, 3) + (backwards + 0.2) ** 2 * 0.45) / pelvis_size + 0.15 * mottle
        pyramids = np.clip(mottle, 0, 1) * np.clip(1 - abs(reach - 0.6) * 4, 0, 1)
        gain *= 1 - np.clip((1 - reach) * 7, 0, 1) * (1 - cortex + 0.3 * pyramids)
        gain *= 1 - rng.uniform(0.5, 0.92) * np.clip((1.15 - middle) * 3, 0, 1)
        echoes += rim_strength * (rim + 0.45 * np.clip(1 - abs(middle - 1.45) * 2, 0, 1)) * (1 + 0.4 * mottle).clip(0)
    return gain, echoes


def _pelvis(back: Image, side: Image, rng: Generator) -> tuple[Image, Image]:
    """Returns the gain inside a bladder on the midline, and the echoes of its wall and of the iliac wings."""
    radius = rng.uniform(0.15, 0.28)
    forwards = (back + rng.uniform(0.25, 0.45)) / (radius * rng.uniform(1, 1.4))
    reach = np.sqrt(forwards**2 + (side / radius) ** 2)
    wings = np.clip(1 - abs(abs(side) - 0.75 + rng.uniform(0.5, 0.8) * back) / 0.07, 0, 1)
    wings *= np.clip((0.25 - abs(back - 0.42)) * 12, 0, 1)
    wall = np.clip(1 - abs(reach - 1.12) / 0.2, 0, 1)
    gain = 1 - rng.uniform(0.8, 0.95) * np.clip((1 - reach) * 4, 0, 1)
    return gain, rng.uniform(0.1, 0.5) * wall + rng.uniform(1, 2) * wings
