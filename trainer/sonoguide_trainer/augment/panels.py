"""Surrounds an image with a scanner's panels and text, as the encoder sees a whole screen."""

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.imaging.frames import Size
from sonoguide_trainer.augment.painting import Image, resized, size_of, to_floats

_DETAIL = 3  # text is drawn this many times larger, and then reduced


def amid_panels(image: Image, rng: Generator) -> Image:
    """Returns a screen of the same size, with the image shrunk between banners, menus and thumbnails."""
    width, height = size = size_of(image)
    screen = np.full((height, width), rng.choice([0, rng.uniform(0, 0.15)], p=[0.7, 0.3]), np.float32)
    margins = rng.uniform(0.04, 0.22, 4) * (rng.random(4) < 0.7)
    top, bottom, left, right = (margins * np.repeat(size[::-1], 2)).astype(int)
    middle = slice(top, height - bottom)
    for panel in (screen[:top], screen[height - bottom :], screen[middle, :left], screen[middle, width - right :]):
        if min(panel.shape) > 3:
            _fill_panel(panel, image, rng)
    room = screen[middle, left : width - right]
    room[:] = resized(image, size_of(room), cv2.INTER_AREA)
    return screen


def _fill_panel(panel: Image, image: Image, rng: Generator) -> None:
    if rng.random() < 0.5:
        panel[:] = rng.uniform(0, 0.4)
    side = min(panel.shape)
    if rng.random() < 0.25:  # a row or a column of earlier images
        lengthwise = panel if panel.shape[0] == side else panel.T
        thumbnail = resized(image, Size(side, side), cv2.INTER_AREA)
        for start in range(0, lengthwise.shape[1] - side, side + 2)[: rng.integers(1, 9)]:
            lengthwise[:, start : start + side] = thumbnail if lengthwise is panel else thumbnail.T
        return
    ink = np.zeros(np.multiply(panel.shape, _DETAIL), np.uint8)
    scale = rng.uniform(0.25, 0.45)
    for row in range(8, len(ink), round(scale * 36)):
        for column in range(2, _DETAIL * panel.shape[1], int(rng.integers(70, 200))):
            text = "".join(map(chr, rng.integers(48, 91, rng.integers(0, 12))))
            cv2.putText(ink, text, (column, row), cv2.FONT_HERSHEY_SIMPLEX, scale, 230)
    np.maximum(panel, resized(to_floats(ink), size_of(panel), cv2.INTER_AREA), out=panel)
