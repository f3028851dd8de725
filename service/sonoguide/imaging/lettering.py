"""Finds text, on any ground.

A beam is wide, so echoes are blurred from left to right. Letters are rows of sharp, upright strokes.
"""

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.imaging import filters
from sonoguide.imaging.filters import Mask
from sonoguide.imaging.texture import Texture, at_least

_WORD = (2, 11)  # cells
_STROKES_IN_A_WORD = 7
_LARGE_STROKES = 4
_MARGIN = (3, 5)
_SPACE = (1, 13)
_FAINTEST = 4  # grey levels
_SHARP = 0.16  # an edge, as a share of the contrast nearby
_FAIRLY_SHARP = 0.1
_HARD = 0.3
_CLEAR = 2.4  # an edge, as a multiple of the speckle's
_FAIRLY_CLEAR = 1.6
_GLARING = 4
_ROUGHEST = 0.15  # speckle's edges, as a share of its brightness; a screen full of text must not set the standard


def lettering(texture: Texture, echoes: Mask) -> Mask:
    """The cells in and around text. `echoes` need only be mostly right, and must hold a cell."""
    speckle = _edges_of_speckle(texture, echoes)
    contrast = texture.contrast

    def strokes(sharp: float, clear: float) -> Mask:
        return np.asarray(texture.edge > np.maximum(np.maximum(sharp * contrast, clear * speckle), _FAINTEST))

    words = at_least(_STROKES_IN_A_WORD, strokes(_SHARP, _CLEAR), _WORD)
    words |= at_least(_LARGE_STROKES, strokes(_HARD, _GLARING), _WORD)  # large letters have few strokes
    # A line goes on through fainter strokes, as where it crosses a bone.
    faint = words | at_least(_STROKES_IN_A_WORD, strokes(_FAIRLY_SHARP, _FAIRLY_CLEAR), _WORD)
    starts = np.diff(faint, prepend=False) & faint
    lines = starts.cumsum().reshape(faint.shape) * faint
    has_a_word = np.bincount(lines[words], minlength=lines.max() + 1) > 0
    return filters.closed(filters.dilate(has_a_word[lines], _MARGIN), _SPACE)


def _edges_of_speckle(texture: Texture, echoes: Mask) -> Floats:
    """How sharp each cell would be with no text in it: by its brightness, or by the cells above and below its line."""
    brightness = texture.brightness
    bright = echoes & (brightness >= np.percentile(brightness[echoes], 70))
    by_brightness = brightness * min(np.median(texture.edge[bright] / (brightness[bright] + 1)), _ROUGHEST)
    around = filters.opened(filters.mean(texture.edge, (1, 7)), (11, 1))
    most = 2 * np.maximum(by_brightness, np.median(texture.edge[echoes]))  # in a paragraph, all around is text too
    return np.asarray(np.clip(around, by_brightness, most))
