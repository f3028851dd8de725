"""Reads the numbers that are printed beside a ruler's ticks, by comparing each digit with those of a few fonts."""

from functools import cache
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.ticks import Ticks, top_hat

Boxes = NDArray[np.int32]  # a row for each: left, top, width and height

_GLYPH_SIZE = (12, 16)
_MIN_HEIGHT = 6  # pixels; a smaller digit cannot be read
_MIN_MATCH = 0.7  # a correlation
_MIN_LEAD = 0.025  # over the next best digit


def read_labels(pixels: Pixels, ticks: Ticks) -> dict[int, float]:
    """Returns the number beside each tick that has one, by the tick's index. It reads the side that has more."""
    x = round(ticks.x)
    reach = len(pixels) // 9
    right = _labels_in(pixels[:, x : x + reach], ticks, near_edge=0)
    left = _labels_in(pixels[:, max(x - reach, 0) : x + 1], ticks, near_edge=min(x, reach))
    return max(right, left, key=len)


def _labels_in(strip: Pixels, ticks: Ticks, near_edge: int) -> dict[int, float]:
    """Returns the numbers in a strip of the frame, which has the ticks at x = `near_edge`."""
    tallest = max(len(strip) // 24, 12)
    ink = top_hat(strip, tallest // 2 | 1, tallest // 2 | 1)
    brightest = cv2.dilate(ink, np.ones((7, 7), np.uint8))
    is_ink = (ink > brightest // 2) & (ink > 40)
    boxes: Boxes = np.asarray(cv2.connectedComponentsWithStats(is_ink.view(np.uint8))[2][1:, :4], np.int32)
    boxes = boxes[np.argsort(boxes[:, 0])]
    _, tops, widths, heights = boxes.T
    places = (tops + heights / 2 - ticks.top) / ticks.spacing
    indices = places.round().astype(int)
    is_digit = (heights >= max(_MIN_HEIGHT, len(strip) / 120)) & (heights <= tallest) & (widths <= 2 * heights)
    is_digit &= abs(places - indices) * ticks.spacing <= 0.75 * heights
    labels = {}
    for index in set(indices[is_digit].tolist()) & set(range(-1, len(ticks.sizes) + 1)):
        line = boxes[is_digit & (indices == index)]
        word = _nearest_word(line[line[:, 3] >= 0.85 * line[:, 3].max()], near_edge)
        if (number := _number(ink, word, boxes)) is not None:
            labels[index] = number
    return labels


def _nearest_word(line: Boxes, edge: int) -> Boxes:
    """Returns the glyphs of the word that is nearest to the ticks, which are at this edge of the strip."""
    gaps = line[1:, 0] - line[:-1, 0] - line[:-1, 2]
    words = np.split(line, np.flatnonzero(gaps > 1.4 * line[0, 3]) + 1)
    return words[-1 if edge else 0]


def _number(ink: Pixels, word: Boxes, boxes: Boxes) -> float | None:
    """Returns the number that a word spells, if it does. Its decimal point is one of the other `boxes`."""
    text = ""
    for position, (left, top, width, height) in enumerate(word.tolist()):
        if position and "." not in text:
            after = boxes[(boxes[:, 0] > word[position - 1, 0]) & (boxes[:, 0] < left)]
            is_point = (after[:, 3] <= height / 3) & (abs(after[:, 1] + after[:, 3] - top - height) <= 1)
            text += "." * bool(is_point.any())
        digits = _digits(ink[top : top + height, left : left + width])
        if digits is None:
            return None
        text += digits
    return float(text)


def _digits(ink: Pixels) -> str | None:
    """Returns the one digit in a patch or, in a wide one, the two that touch."""
    height, width = ink.shape
    if width <= height:
        return str(only[1]) if (only := _best_match(ink)) else None
    readings = [
        (left, right)
        for cut in range(width // 3, 2 * width // 3 + 1)
        if (left := _best_match(ink[:, :cut])) and (right := _best_match(ink[:, cut:]))
    ]
    return "".join(str(digit) for _, digit in max(readings, key=min)) if readings else None


def _best_match(ink: Pixels) -> tuple[float, int] | None:
    """Returns how well a glyph matches a digit, and that digit, if one fits clearly best. A blob fits none."""
    matches = (_templates() @ _features(ink)).reshape(-1, 10).max(0)
    *_, second, first = sorted(matches.tolist())
    if first < _MIN_MATCH or first - second < _MIN_LEAD:
        return None
    strokes = cv2.copyMakeBorder((ink > ink.max() // 2).view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    is_solid = cv2.distanceTransform(strokes, cv2.DIST_L2, 3).max() > len(ink) / 4 + 0.5
    return None if is_solid else (first, int(matches.argmax()))


def _features(ink: Pixels) -> Floats:
    """Returns a glyph at a standard size, as a vector whose dot product with another is their correlation."""
    left, top, width, height = cv2.boundingRect((ink > ink.max() // 2).view(np.uint8))
    glyph = ink[top : top + max(height, 1), left : left + max(width, 1)].astype(np.float32)
    margin = max(round((0.55 * height - width) / 2), 0)  # a narrow 1 is not stretched to a block
    padded = cv2.copyMakeBorder(glyph, 0, 0, margin, margin, cv2.BORDER_CONSTANT)
    soft = cv2.GaussianBlur(cv2.resize(padded, _GLYPH_SIZE, interpolation=cv2.INTER_AREA), (0, 0), 0.8)
    centred = (soft - soft.mean()).ravel()
    return np.asarray(centred / max(float(np.linalg.norm(centred)), 1e-6))


@cache
def _templates() -> Floats:
    """Returns the features of the digits 0 to 9 in each font and weight. The fonts come with Pillow and OpenCV."""
    glyphs = []
    fonts = {size: ImageFont.load_default(size) for size in (14, 48)}
    for size, weight, typewriter, digit in product(fonts, (0, 0.03), (False, True), "0123456789"):
        image = Image.new("L", (2 * size, 2 * size))
        pen = ImageDraw.Draw(image)
        pen.text((size // 2, 0), digit, 255, fonts[size], stroke_width=weight * size)
        left, top, right, bottom = image.getbbox() or (0, 0, 0, 0)
        line = max(round((0.08 + 2 * weight) * size), 1)
        if typewriter and digit == "1":  # it stands on a foot
            pen.rectangle((left, bottom - line, 2 * right - left - line - 1, bottom - 1), 255)
        if typewriter and digit == "0":  # it has a dot inside
            pen.circle(((left + right - 1) / 2, (top + bottom - 1) / 2), line * 0.7, 255)
        glyphs.append(np.asarray(image))
    for face, weight, digit in product((cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_COMPLEX), (2, 5), "0123456789"):
        glyphs.append(np.asarray(cv2.putText(np.zeros((64, 64), np.uint8), digit, (8, 50), face, 1.6, 255, weight)))
    return np.array([_features(glyph) for glyph in glyphs])
