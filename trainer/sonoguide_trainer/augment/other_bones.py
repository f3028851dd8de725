"""Builds views of bones that are no femur from real echoes: ribs and skulls, forearms and shins, and spines."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.imaging import frames
from sonoguide.imaging.crops import ASPECT
from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_centres
from sonoguide_trainer.augment.look_alikes import any_of, collage, grain
from sonoguide_trainer.augment.painting import Image, blurred, smooth_noise, to_floats
from sonoguide_trainer.augment.still_cache import StillCache
from sonoguide_trainer.augment.still_studies import remembered, sampled, shaft_of, trunk_of
from sonoguide_trainer.augment.warps import Warp
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.labels import PROFILE

_SEARCH_SIZE = Size(128, 90)
_LINE_LENGTH = 19  # in pixels of the search
_MIN_LINE_CONTRAST = 0.1
_MAX_ANATOMY_SHOWN = 0.45


class _Line(NamedTuple):
    """A bright line's middle and slope, and the share of its still's width that a close-up may show."""

    x: float
    y: float
    turn_deg: float
    span: float


def real_bone(cache: StillCache, rng: Generator) -> Image:
    """Returns a close-up of a real bright line that is no femur, such as a rib, a skull's edge or a neck."""
    source = rng.choice([PROFILE, "thorax", "abdomen", "head"], p=[0.35, 0.3, 0.2, 0.15])
    if source == PROFILE:
        stills = [still for still in cache.stills if still.plane == PROFILE]
    else:
        stills = [still for still in cache.outlined if still.anatomy == source]
    for _ in range(6 if stills else 0):
        still = any_of(stills, rng)
        if lines := _bright_lines(cache, still):
            line = lines[rng.integers(len(lines))]
            pixels = still.pixels()
            span = line.span * rng.uniform(0.88, 1)
            if pixels.shape[1] * span > 1.5 * cache.size.width:  # speckle would alias
                pixels = frames.prepare(pixels, Size(*(round(1.3 * length / span) for length in cache.size)))
            warp = Warp.draw(rng, cache.size, strength=0.4, turn_deg=line.turn_deg * rng.uniform(0.4, 1))
            warp = warp.moved((0.85 * line.x, line.y + span * rng.uniform(-0.03, 0.1)), span)
            # The picture fades beyond the still, since a straight edge would give it away.
            within = np.clip((0.54 - np.maximum(abs(warp.x), abs(warp.y))) / 0.08, 0, 1)
            return (warp.apply(pixels, cv2.BORDER_REFLECT) * within).astype(np.float32)
    return collage(cache, rng)


def two_bones(cache: StillCache, rng: Generator) -> Image:
    """Returns a forearm or a shin: a real thigh, with a second and thinner real shaft beside its own."""
    if not cache.thighs:
        return collage(cache, rng)
    still = any_of(cache.thighs, rng)
    other = still if rng.random() < 0.3 else any_of(cache.thighs, rng)
    first, second = shaft_of(cache, still), shaft_of(cache, other)
    # The new bone is the deeper one. Above the femur it would pass for the thigh's skin.
    gap = rng.triangular(0.12, 0.19, 0.32)
    warp = Warp.draw(rng, cache.size, strength=0.8).moved((0, gap * first.length * 0.3))
    image = warp.apply(cache.pixels(still))

    # Along runs from −1 to 1 over the new bone, and below is in lengths of the bone.
    middle, half = (first.left + first.right) / 2, (first.right - first.left) / 2
    along = ((warp.x - middle) / half - rng.normal(0, 0.08)) / rng.uniform(0.85, 1.03)
    held = np.clip(along, -1, 1)
    course = gap * (1 + rng.uniform(-0.3, 0.3) * held - rng.uniform(0, 0.25) * held**2)
    below = (warp.y - first.depth(np.clip(warp.x, first.left, first.right))) / first.length - course
    thinning = rng.uniform(1.05, 1.5)
    echoes = _along_shaft(cache, other, along * rng.choice([-1, 1]), below * thinning)
    echoes *= first.brightness / second.brightness * rng.uniform(0.65, 1.05)

    unevenness = smooth_noise(rng, cache.size, 9)
    echoes *= 1 + 0.12 * unevenness

    beside = np.clip((1.12 - abs(along)) * 6, 0, 1)
    bone = np.clip(1.6 - abs(below) * thinning / 0.06, 0, 1)
    muscle = np.clip(1.5 - abs(below + course / 3) / max(gap * 0.6, 0.06), 0, 1) * rng.uniform(0.15, 0.6)
    shadow = np.clip(below / 0.08, 0, 1) * np.clip((1 - abs(along) + 0.05 * unevenness) * 2.5, 0, 1)
    image *= 1 - shadow * rng.uniform(0.1, 0.5)
    # Echoes add as powers, which leaves no seam.
    return np.cbrt(image**3 + (echoes * beside * np.maximum(bone, muscle)) ** 3).astype(np.float32)


def spine(cache: StillCache, rng: Generator) -> Image:
    """Returns a spine along its length: converging rows of real bone echoes, between the skin and a real trunk."""
    trunks = [still for still in cache.outlined if still.anatomy == "abdomen"]
    if not (cache.thighs and trunks):
        return collage(cache, rng)
    x, y = pixel_centres(cache.size)
    along = x * ASPECT * float(rng.choice([-1, 1]))  # in heights of the image, towards the sacrum
    pitch = float(np.exp(rng.uniform(np.log(0.036), np.log(0.085))))
    end = rng.uniform(0.3, 0.9)
    taper = np.clip((end - along) / rng.uniform(0.25, 0.6), 0, 1) ** 0.6
    course = rng.uniform(-0.24, 0.08) + rng.normal(0, 0.17) * along + rng.normal(0.12, 0.16) * along**2
    course = course + rng.uniform(0, 0.025) * np.sin(4 * along + rng.uniform(0, 7)) - 0.5 * pitch * (1 - taper)
    below = (y - course + 0.003 * smooth_noise(rng, cache.size, 14)).astype(np.float32)
    is_coronal = rng.random() < 0.3
    skin = below + pitch * (rng.uniform(2, 3.5) if is_coronal else rng.uniform(0.6, 1.3))

    level = rng.uniform(0.14, 0.4)
    abdomen = any_of(trunks, rng)
    flesh = _flesh(cache, abdomen, rng)
    speckle = np.clip(grain(rng, cache.size) * (flesh + 0.1) / (blurred(flesh, 3) + 0.1), 0, 1.6)
    belly = skin - rng.uniform(0.42, 0.8) + rng.uniform(0, 0.5) * along**2
    lungs = 1 + rng.uniform(-0.1, 0.5) * np.clip((rng.uniform(-0.4, 0.1) - along + 0.5 * below) * 15, 0, 1)
    inside = np.clip(np.minimum(skin * 40, -belly * 25), 0, 1)
    around = Warp.draw(rng, cache.size, strength=0.6)
    thigh = any_of(cache.thighs, rng)
    shaft = shaft_of(cache, thigh)
    # Above the back lies what was above a real thigh.
    roof = float(shaft.depth((shaft.left + shaft.right) / 2)) - 0.12 * shaft.length
    outside = sampled(cache.pixels(thigh), around.x * 0.8, np.minimum(roof + skin * min(1, (roof + 0.5) / 0.3), roof))
    outside = np.where(skin < 0.1, outside, flesh[::-1] * level * rng.uniform(0.1, 1.1))
    outside *= np.clip(-skin / rng.uniform(0.01, 0.12) - rng.uniform(0, 1) * (1 + 6 * along**2), 0.15, 1) ** (skin < 0)
    image = outside + inside * (level * flesh * lungs - outside)
    image += (
        np.clip(1 - abs(skin) / rng.uniform(0.012, 0.03), 0, 1) * speckle * rng.uniform(0.05, 0.4) * _fading(x, rng)
    )

    gap = pitch * rng.uniform(1.1, 1.8) * (0.3 + 0.7 * taper)
    rows = 3 if is_coronal and rng.random() < 0.6 else 2
    shade = np.ones_like(image)
    darkness = np.clip(rng.uniform(0.15, 0.55) + 0.12 * smooth_noise(rng, cache.size, 6), 0, 0.8)
    brightness = min(level * rng.uniform(2, 3.5) + 0.15, 1)
    for row in range(rows):
        steps = (along + 0.12 * along**2) / pitch + rng.uniform(0, 0.5) + 0.1 * np.sin(rng.uniform(15, 40) * along)
        blocks = _blocks(cache, steps, (below - row * gap * (0.75 if rows == 3 else 1)) / pitch, rng)
        blocks *= np.clip((end - along) * 12, 0, 1) * _fading(x, rng)
        image = np.hypot(image, brightness * blocks * speckle / shade**0.8)
        above = (np.cumsum(blocks, axis=0) - blocks) / (0.35 * pitch * len(y))
        shade *= 1 - darkness * blurred(np.clip(above - 0.35, 0, 1), 0.009 * len(y))
        if not row and not is_coronal:  # the canal holds fluid
            image *= 1 - rng.uniform(0.2, 0.7) * np.clip(2 - abs(below / gap - 0.55) * 6, 0, 1) * (along < end)
    image *= shade * np.exp(-rng.uniform(0, 2.5) * np.clip(below - 0.15, 0, 1))
    # The sides are a real still's, with its sector and its text.
    sides = np.clip((abs(x) - rng.uniform(0.3, 0.55) - 0.15 * y + 0.02 * smooth_noise(rng, cache.size, 5)) * 10, 0, 1)
    return (image + sides * (around.apply(trunk_of(cache, abdomen).solid) - image)).astype(np.float32)


def _blocks(cache: StillCache, steps: np.ndarray, below: np.ndarray, rng: Generator) -> Image:
    """Returns a row of short pieces of one real femur, one for each whole step. `below` is in steps too."""
    still = any_of(cache.thighs, rng)
    index = np.floor(steps - np.floor(steps.min())).astype(int)
    start, lift, gain, width, lean = rng.uniform(-1, 1, (5, index.max() + 1)).astype(np.float32)[:, index]
    within = (steps % 1 - 0.5).astype(np.float32)
    below = (below + 0.1 * lift + (rng.normal(0, 0.2) + 0.2 * lean) * within) / rng.uniform(0.2, 0.4)
    echoes = _along_shaft(cache, still, 0.65 * start + 0.2 * within, np.clip(below, -4, 4) * 0.03)
    reach = (within / (rng.uniform(0.3, 0.5) + 0.08 * width)) ** 4 + (below / 1.3) ** 2
    pieces = np.minimum(echoes / shaft_of(cache, still).brightness, 1.15) * np.clip(1.2 - reach, 0, 1)
    spread = cache.size.width * rng.uniform(0.004, 0.009)  # the beam is wider than its pulse is long
    return blurred((pieces * (1.1 + 0.3 * gain)).astype(np.float32), spread, 0.4 * spread)


def _along_shaft(cache: StillCache, still: Still, along: np.ndarray, below: np.ndarray) -> Image:
    """Samples a thigh around its femur. `along` runs from −1 to 1 over it, and `below` is in its lengths."""
    shaft = shaft_of(cache, still)
    x = (shaft.left + shaft.right + along * (shaft.right - shaft.left)) / 2
    return sampled(cache.pixels(still), x, shaft.depth(np.clip(x, shaft.left, shaft.right)) + below * shaft.length)


def _flesh(cache: StillCache, still: Still, rng: Generator) -> Image:
    """Fills the frame with an abdomen's inside, folded back and forth at its own scale. Its mean is about 1."""
    trunk = trunk_of(cache, still)
    folded = []
    zoom = rng.uniform(0.55, 0.9)
    for position, centre, radius in zip(pixel_centres(cache.size), trunk.centre, trunk.radii, strict=True):
        phase = (zoom * position + 0.04 * smooth_noise(rng, cache.size, 3)) / (2.4 * radius) + rng.random()
        folded.append(centre + 2.4 * radius * (abs(phase - np.floor(phase) - 0.5) - 0.25))
    image = sampled(trunk.solid, folded[0], folded[1])
    return (image / (image.mean() + 0.01) * np.exp(0.15 * smooth_noise(rng, cache.size, 4))).astype(np.float32)


def _fading(x: Image, rng: Generator) -> Image:
    """Returns a gain that varies along a row, as its angle to the beam does."""
    return (1 - rng.uniform(0.1, 0.5) * np.sin(rng.uniform(2, 6) * x + rng.normal(0, 0.6)) ** 2).astype(np.float32)


@remembered
def _bright_lines(_: StillCache, still: Still) -> list[_Line]:
    """Returns a still's strongest long echoes whose close-ups miss most of its anatomy."""
    pixels = frames.prepare(still.pixels(), _SEARCH_SIZE)
    ridges = to_floats(cv2.morphologyEx(pixels, cv2.MORPH_TOPHAT, np.ones((7, 1), np.uint8)))
    turns = range(-36, 37, 12)
    # The square root favours a line that is bright all along over one bright spot.
    responses = np.array([cv2.filter2D(np.sqrt(ridges), -1, _line_kernel(turn)) for turn in turns]) ** 2
    x, y = pixel_centres(_SEARCH_SIZE)
    # Text lies at the edges, and a profile's face and limbs lie in its upper half.
    allowed = (abs(x) < 0.3) & (y < 0.36) & (y > (0.14 if still.plane == PROFILE else -0.4))
    strength = responses.max(axis=0) * allowed
    masks = list(still.masks(_SEARCH_SIZE).layers.values())
    lines = []
    for _attempt in range(3):
        row, column = np.unravel_index(strength.argmax(), strength.shape)
        if strength[row, column] < _MIN_LINE_CONTRAST:
            break
        line_x, line_y = float(x[0, column]), float(y[row, 0])
        for span in (0.58,) if still.plane == PROFILE else (0.75, 0.65, 0.55, 0.46):
            shown = np.maximum(abs(x - 0.85 * line_x), abs(y - line_y - 0.03 * span)) < span / 2
            if all(mask[shown].sum() <= _MAX_ANATOMY_SHOWN * mask.sum() for mask in masks):
                lines.append(_Line(line_x, line_y, turns[responses[:, row, column].argmax()], span))
                break
        strength *= np.hypot(x - line_x, y - line_y) > 0.18
    return lines


def _line_kernel(turn_deg: float) -> Image:
    down, across = np.mgrid[:_LINE_LENGTH, :_LINE_LENGTH] - _LINE_LENGTH // 2
    angle = np.radians(turn_deg)
    kernel = np.clip(1 - abs(down * np.cos(angle) - across * np.sin(angle)), 0, 1)
    return np.asarray(kernel / kernel.sum(), np.float32)
