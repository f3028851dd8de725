"""Visual attention maps, from the gaze samples that fell on a frame."""

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.imaging.crops import ASPECT
from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_centres

# An image 28 cm wide, seen from 65 cm. No tracker's log says how far away the screen was.
_IMAGE_DEG = np.array([24, 24 / ASPECT])
_MERGE_DEG = _SPREAD_DEG = 0.5
_TRUNCATED_AT = 3  # standard deviations


def fixations(positions: Floats) -> Floats:
    """Merges each run of samples that stay within 0.5° of their mean. Returns rows of x, y and the sample count."""
    merged: list[Floats] = []
    for position in positions:
        if merged and np.hypot(*(position - merged[-1][:2]) * _IMAGE_DEG) < _MERGE_DEG:
            merged[-1][2] += 1
            merged[-1][:2] += (position - merged[-1][:2]) / merged[-1][2]
        else:
            merged.append(np.array([*position, 1.0]))
    return np.reshape(merged, (-1, 3))


def gaze_map(positions: Floats, size: Size) -> Floats:
    """Draws a Gaussian on each fixation, and scales the map's peak to 1. Positions run from −0.5 to 0.5."""
    x, y = pixel_centres(size)
    attention = np.zeros(size[::-1], np.float32)
    for across, down, samples in fixations(positions):
        squared = (((y - down) * _IMAGE_DEG[1]) ** 2 + ((x - across) * _IMAGE_DEG[0]) ** 2) / _SPREAD_DEG**2
        attention += samples * np.exp(-squared / 2) * (squared <= _TRUNCATED_AT**2)
    return attention / max(attention.max(), np.float32(1e-9))
