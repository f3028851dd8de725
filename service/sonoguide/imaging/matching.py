"""How alike two small pictures are, and whether one is the other magnified."""

import cv2
import numpy as np
from PIL import Image

from sonoguide.arrays import Floats, Pixels

_MAGNIFICATIONS = (1.04 ** np.arange(2, 9)).tolist() + (1.37 * 1.05 ** np.arange(1, 9)).tolist()  # up to twice
_MARGIN = 0.1  # of each side of the closer picture; the probe may have moved as well
_DETAIL_PIXELS = 2.5
_FAINT = 3  # grey levels
_MIN_TEXTURE = 0.3  # a picture that is mostly flat says too little
_MIN_MATCH = 0.62  # zoomed stills gave over 0.72, and unrelated ones up to 0.5
_MIN_GAIN = 0.15


def likeness(one: Pixels, other: Pixels) -> float:
    """Their correlation, or 0 if either is flat."""
    first: Floats = (one - one.mean()).ravel()
    second: Floats = (other - other.mean()).ravel()
    return float(first @ second / max(float(np.linalg.norm(first) * np.linalg.norm(second)), 1e-9))


def magnification(before: Pixels, after: Pixels) -> float | None:
    """By how much `after` is `before` enlarged or reduced, about any point. None unless it clearly is."""
    earlier = _Search(before)
    later = _Search(after)
    least = max(_MIN_MATCH, earlier.best_match(later, 1) + _MIN_GAIN)
    if least >= 1:
        return None
    match, ratio = max(
        pair
        for ratio in _MAGNIFICATIONS
        for pair in ((earlier.best_match(later, ratio), ratio), (later.best_match(earlier, ratio), 1 / ratio))
    )
    return ratio if match > least else None


class _Search:
    """A picture's detail, ready to be searched. Its broad shading would match at any scale."""

    def __init__(self, pixels: Pixels) -> None:
        values = pixels.astype(np.float32)
        detail = values - cv2.GaussianBlur(values, (0, 0), _DETAIL_PIXELS, borderType=cv2.BORDER_REFLECT)
        detail = np.tanh(detail / _FAINT)  # or one bright ring would decide, and rings of all sizes are alike
        self._image = Image.fromarray(detail)
        self._detail = detail
        self._energy = np.pad(np.square(detail, dtype=float).cumsum(0).cumsum(1), ((1, 0), (1, 0)))

    def best_match(self, closer: "_Search", ratio: float) -> float:
        """The highest correlation of any part of this picture with the middle of `closer`, reduced by `ratio`."""
        size = np.array(self._image.size)
        width, height = (size * (1 - 2 * _MARGIN) / ratio).astype(int).tolist()
        half = np.multiply((width, height), ratio / 2)
        box = (*(size / 2 - half), *(size / 2 + half))
        template = np.asarray(closer._image.resize((width, height), Image.Resampling.BICUBIC, box))
        products = cv2.matchTemplate(self._detail, template, cv2.TM_CCORR)
        sums = self._energy
        energy = sums[height:, width:] - sums[:-height, width:] - sums[height:, :-width] + sums[:-height, :-width]
        least = _MIN_TEXTURE * template.size
        norms = np.sqrt(np.maximum(energy, least) * max(np.square(template).sum(), least))
        return float((products / norms).max())
