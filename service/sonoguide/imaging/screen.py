"""Finds the echoes and the text on a scanner's screen with a small learnt model, for the crop and for pictures.

`sonoguide train screen` makes the model. docs/privacy.md gives its measured limits.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnxruntime

from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging import filters, frames
from sonoguide.imaging.crops import ASPECT, Box, Corners, Crop
from sonoguide.imaging.filters import Mask
from sonoguide.imaging.frames import Size

MODEL = Path(__file__).with_suffix(".onnx")
CELL = 4  # the model scores squares of this many pixels
THUMBNAIL = Size(288, 192)  # a whole frame is stretched to this size to find its layout

_STRIDE = 32  # the model's input must be a multiple of this
_MIN_SIDE = 48  # pixels
_MIN_ECHOES = 0.04  # of the frame
# These are logits, so 0 would be even odds. They were chosen on screens made from the validation patients.
_SURE_ECHOES = 1.0
_LIKELY_TEXT = 0.5
_POSSIBLE_TEXT = -4.5


class ScreenMap(NamedTuple):
    """What is where in a frame. Each mask is a coarse grid that is stretched over the whole frame."""

    echoes: Mask  # the sector or sectors, with their fluid and shadows
    text: Mask


def read_screen(pixels: Pixels) -> ScreenMap:
    """Returns the layout of a frame, from a quick look at its thumbnail. Small text may be missed."""
    echoes, text = _logits(frames.prepare(pixels, THUMBNAIL))
    return ScreenMap(_sectors(echoes > 0) & (min(pixels.shape) >= _MIN_SIDE), text > 0)


def find_crop(pixels: Pixels, region: Corners | None = None, *, upside_down: bool = False) -> tuple[Crop, bool]:
    """Returns the crop around the image, and whether it was found. If not, the crop is the frame or all of `region`."""
    if upside_down:
        mirrored = region and (region[0], 1 - region[3], region[2], 1 - region[1])
        crop, found = find_crop(pixels[::-1], mirrored)
        return crop.turned_over(), found
    whole = Crop.whole(pixels, region)
    screen = read_screen(whole.kept.cut(pixels))
    if not screen.echoes.any():
        return whole, False
    return _crop_around(screen, whole), True


def echoes_alone(pixels: Pixels) -> Pixels | None:
    """Blacks out all but the sector, and any text in it. Returns None if there is no sector."""
    height, width = pixels.shape
    if min(height, width) < _MIN_SIDE:
        return None
    padded = np.pad(pixels, ((0, -height % _STRIDE), (0, -width % _STRIDE)))
    echoes, text = _logits(padded)[:, : -(-height // CELL), : -(-width // CELL)]
    # A patterned panel can pass for echoes in detail, but seldom in the thumbnail too.
    overview = cv2.resize(_logits(frames.prepare(pixels, THUMBNAIL))[0], echoes.shape[::-1])
    sectors = _sectors(np.minimum(echoes, overview) > _SURE_ECHOES)
    if not sectors.any():
        return None
    # Enlarging a blurred mask gives the sector a smooth edge, where the cells themselves would give steps.
    inside = cv2.resize(filters.mean(sectors, 3), None, fx=CELL, fy=CELL) > 0.5
    is_text = _lines_of_text(text).repeat(CELL, 0).repeat(CELL, 1)
    return np.asarray(pixels * (inside & ~is_text)[:height, :width])


def _crop_around(screen: ScreenMap, whole: Crop) -> Crop:
    """Returns a crop of the models' usual shape around the echoes, or `whole` if that is mostly image already."""
    searched = whole.kept
    left, top, columns, rows = cv2.boundingRect(screen.echoes.view(np.uint8))
    cells = Box(left - 1, top - 1, left + columns + 1, top + rows + 1).within(Box.of(screen.echoes.view(np.uint8)))
    corners = np.reshape(cells, (2, 2)) / screen.echoes.shape[::-1] * searched.size + searched[:2]
    kept = Box(*corners.round().astype(int).ravel().tolist())
    # Echoes fade with depth, so an image that is too flat has lost its bottom.
    width, height = kept.size
    margin = max(round((height * ASPECT - width) / 2), 0)
    depth = max(round(width / ASPECT), height)
    window = Box(kept.left - margin, kept.top, kept.right + margin, kept.top + depth)

    # The models learnt from stills with black margins, but not from screens with text around the image.
    text_around = screen.text.sum() - cells.cut(screen.text.view(np.uint8)).sum()
    is_screen = text_around >= 4 or searched.size.width > 1.7 * searched.size.height
    if window.within(searched).area >= (0.8 if is_screen else 0.4) * searched.area:
        return whole
    if window.bottom - searched.bottom > depth / 4:  # no screen ends there: this is the foreground of a photograph
        return whole
    return Crop(whole.frame, kept, window)


def _sectors(echoes: Mask) -> Mask:
    """Returns the large patches of echoes with their holes filled, or an empty mask if they cover too little."""
    patches, areas = filters.regions(filters.opened(echoes, 3))
    # A shadow may cut the image in pieces. Thumbnails of earlier images are smaller than those.
    large = (areas > 0.15 * areas.max())[patches].view(np.uint8)
    outlines, _ = cv2.findContours(large, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(large, outlines, -1, 1, cv2.FILLED)
    return np.asarray(large.view(bool) & (large.mean() > _MIN_ECHOES))


def _lines_of_text(logits: Floats) -> Mask:
    """Returns the likely text with a margin. A line goes on through fainter letters, as where it crosses a bone."""
    lines, _ = filters.regions(filters.dilate(logits > _POSSIBLE_TEXT, (1, 5)))
    likely = logits > _LIKELY_TEXT
    return filters.dilate(np.isin(lines, lines[likely]) & filters.dilate(likely, (3, 61)), (3, 1))


def _logits(pixels: Pixels) -> Floats:
    """Returns the model's scores for echoes and for text, in each cell."""
    return np.asarray(_session().run(None, {"pixels": pixels[None, None].astype(np.float32)})[0][0])


@cache
def _session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # cores are better spent on other frames than on splitting one
    return onnxruntime.InferenceSession(MODEL, options, providers=["CPUExecutionProvider"])
