"""Turns a DICOM frame's three colour samples into brightness, whether or not the file names them rightly.

Programs that decompress a file often convert between RGB and YBR, and leave the old name in the tags. An ultrasound
screen is nearly all grey, so the pixels themselves show which of the two they are.
"""

import numpy as np
from PIL import Image

from sonoguide.arrays import Pixels

_STRIDE = 7  # a sample of the pixels is enough
_NEUTRAL = 128  # of YBR's two colour differences
_FROM_PARTIAL = ((np.arange(256) - 16) * 255 / 219).round().clip(0, 255).astype(np.uint8)


def brightness(pixels: Pixels, photometric: str) -> Pixels:
    """Returns a frame in grey. `photometric` is the PhotometricInterpretation that its file states."""
    if pixels.ndim == 2:
        return pixels
    if not _is_ybr(pixels, is_stated=photometric.startswith(("YBR_FULL", "YBR_PARTIAL"))):
        return np.asarray(Image.fromarray(pixels).convert("L"))
    luma = np.ascontiguousarray(pixels[..., 0])
    return _FROM_PARTIAL[luma] if photometric.startswith("YBR_PARTIAL") else luma


def _is_ybr(pixels: Pixels, *, is_stated: bool) -> bool:
    """Follows the tags, unless the frame is less than half as colourful when it is read the other way."""
    sample = pixels[::_STRIDE, ::_STRIDE].astype(np.int16)
    colour_as_ybr = np.abs(sample[..., 1:3] - _NEUTRAL).mean()
    colour_as_rgb = np.abs(sample[..., 1:3] - sample[..., :1]).mean()
    return bool(colour_as_ybr <= 2 * colour_as_rgb if is_stated else 2 * colour_as_ybr < colour_as_rgb)
