"""Keeps what a scanner prints out of the pictures that people are shown. docs/privacy.md gives the measured limits."""

import numpy as np

from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging import filters
from sonoguide.imaging.filters import Mask
from sonoguide.imaging.lettering import lettering
from sonoguide.imaging.texture import CELL, Texture

_THINNEST = 9  # cells; a line of text is thinner than any patch of echoes
_MIN_ECHOES = 0.04  # of the picture
_MIN_PATCH = 0.1  # of the largest; thumbnails of earlier images are smaller
_MIN_RELIEF = 20  # grey levels
_LIT = 4
_DIM = 10
_BONE_CONTRAST = 40
_BONE_SHARPNESS = 0.16
_BONE_REACH = 12  # cells
_MIN_ARC = 100  # cells
_STRETCH = 16  # pixels of a straight edge


def echoes_alone(pixels: Pixels) -> Pixels | None:
    """Blacks out all that is not surely echoes. None if too little is left. Made for up to 600 pixels across."""
    if min(pixels.shape) < 2 * _THINNEST * CELL:
        return None
    texture = Texture.of(pixels)
    speckled = texture.speckled & np.outer(_between_banners(pixels), _between_banners(pixels.T))
    if not speckled.any():
        return None
    text = lettering(texture, speckled)
    echoes = _tissue(texture, speckled & ~text)
    if echoes.mean() < max(_MIN_ECHOES, (text & speckled).mean()):
        return None
    echoes = _with_bones(texture, echoes, speckled & ~text)
    shown = filters.erode(_with_gaps(texture, echoes), 3) & ~text
    return np.asarray(pixels * shown.repeat(CELL, 0).repeat(CELL, 1)[: pixels.shape[0], : pixels.shape[1]])


def _between_banners(pixels: Pixels) -> Mask:
    """The rows of cells that no long, straight edge cuts off. Whatever its texture, a banner ends in one."""
    height, width = pixels.shape
    stretches = pixels[:, : width - width % _STRETCH].reshape(height, -1, _STRETCH).mean(2, dtype=np.float32)
    steps = abs(stretches[2:] - stretches[:-2])
    abrupt = steps > 2 * filters.mean(steps, (17, 1)) + 1
    edges = np.flatnonzero(abrupt.mean(1) > 0.45) + 1
    tops = np.arange(0, height, CELL)
    below_header = tops > edges[edges < height / 3].max(initial=-1)
    return np.asarray(below_header & (tops + CELL <= edges[edges > height * 2 / 3].min(initial=height + CELL)))


def _tissue(texture: Texture, speckled: Mask) -> Mask:
    """Large, thick patches with light and dark parts. Under text, or on a patterned panel, the ground stays level."""
    patches, areas = filters.regions(filters.opened(speckled & (texture.brightness > _LIT), _THINNEST))
    is_tissue = areas > _MIN_PATCH * areas.max()
    grounds = (texture.darkest, texture.lightest)
    for patch in np.flatnonzero(is_tissue):
        is_tissue[patch] = all(_relief(ground, patches == patch) > _MIN_RELIEF for ground in grounds)
    return np.asarray(is_tissue[patches])


def _relief(levels: Floats, patch: Mask) -> float:
    """The span of grey levels that a plain gradient does not explain."""
    places = np.column_stack([np.argwhere(patch), np.ones(patch.sum())])
    gradient = places @ np.linalg.solve(places.T @ places, places.T @ levels[patch])
    return float(np.ptp(np.percentile(levels[patch] - gradient, (5, 95))))


def _with_bones(texture: Texture, echoes: Mask, speckled: Mask) -> Mask:
    """A skull runs on between fluid and shadow, as thin as text but much softer."""
    soft = filters.dilate(texture.edge, 3) < _BONE_SHARPNESS * texture.contrast
    bone = speckled & soft & (texture.contrast > _BONE_CONTRAST)
    # The far side of a dark head lies alone, below the other echoes.
    arcs, areas = filters.regions(bone & np.maximum.accumulate(echoes))
    echoes = echoes | (areas > _MIN_ARC)[arcs]
    for _ in range(_BONE_REACH):
        echoes |= filters.dilate(echoes, 3) & bone
    return echoes


def _with_gaps(texture: Texture, echoes: Mask) -> Mask:
    """Fluid and smooth tissue lie among echoes. A dim gap that is open to the outside may be the screen's ground."""
    down, across = (
        np.maximum.accumulate(echoes, axis) & np.flip(np.maximum.accumulate(np.flip(echoes, axis), axis), axis)
        for axis in (0, 1)
    )
    return np.where(texture.brightness > _DIM, down | across, down & across)
