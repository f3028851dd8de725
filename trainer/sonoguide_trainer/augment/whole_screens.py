"""Draws a plain scanner screen around an image, for tests and scores. The screen model never trains on this layout."""

import io

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from sonoguide.arrays import Pixels
from sonoguide.imaging import frames
from sonoguide.imaging.crops import Box
from sonoguide.imaging.frames import Size

_SCREENS = (Size(800, 600), Size(1024, 768), Size(1280, 720), Size(1920, 1080))


def on_screen(image: Pixels, rng: Generator) -> tuple[Pixels, Box]:
    """Returns a screen with a header, menus, a grey bar and thumbnails, and the image's box. Half are compressed."""
    width, height = _SCREENS[rng.integers(len(_SCREENS))]
    screen = np.full((height, width), rng.choice([0, 0, 0, 16, 35]), np.uint8)
    bar = height // 12
    menu = width // 7
    line = height // 28
    screen[:bar] = screen[-bar:] = rng.integers(30, 110)
    screen[bar:-bar, :menu] = rng.choice([screen[bar, 0], 45])
    screen[2 * bar : 6 * bar, -menu + 4 : -menu + 16] = np.linspace(255, 0, 4 * bar)[:, None]
    for row in range(rng.integers(3)):
        size = Size(menu * 2 // 3, menu // 2)
        top = 6 * bar + row * (size.height + 8)
        screen[top : top + size.height, -size.width :] = frames.prepare(image, size)

    corners = [(x, y) for x in range(8, width, width // 4) for y in (bar * 2 // 3, height - bar // 3)]
    for corner in [*corners, *((8, bar + line * row) for row in range(1, rng.integers(6, 20)))]:
        text = "".join(map(chr, rng.integers(48, 91, 9 if corner[0] == 8 else 14)))
        cv2.putText(screen, text, corner, cv2.FONT_HERSHEY_SIMPLEX, width / 1900, 230, 1, cv2.LINE_AA)

    room = np.array([width - 2 * menu - 8, height - 2 * bar - 8])
    size = Size(
        *(np.array(image.shape[::-1]) * (room / image.shape[::-1]).min() * rng.uniform(0.7, 1)).astype(int).tolist()
    )
    left, top = (np.array([menu + 4, bar + 4]) + rng.uniform(0, 1, 2) * (room - size)).astype(int).tolist()
    place = Box(left, top, left + size.width, top + size.height)
    place.cut(screen)[:] = frames.prepare(image, size)
    if rng.random() < 0.5:
        return screen, place
    file = io.BytesIO()
    Image.fromarray(screen).save(file, "JPEG", quality=85)
    return frames.decode(file), place
