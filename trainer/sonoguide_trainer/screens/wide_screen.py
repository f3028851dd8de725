"""A layout that is left out of training: a wide screen with a small, unzoomed sector, and text on both sides."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from sonoguide.arrays import Pixels, Points
from sonoguide.imaging import filters
from sonoguide.imaging.crops import Box
from sonoguide.imaging.frames import Size
from sonoguide_trainer.screens import graphics
from sonoguide_trainer.screens.canvas import Canvas, smooth_noise, to_pixels
from sonoguide_trainer.screens.sectors import fan
from sonoguide_trainer.screens.sources import MIDDLE, labelled
from sonoguide_trainer.screens.writing import Pen, write_lines

SIZE = Size(1898, 874)


class WideScreen(NamedTuple):
    """A composed screen, and where the still lies on it."""

    canvas: Canvas  # its `pixels`, and where its `echoes` and `text` are
    magnification: float  # the screen's pixels for each of the still's
    offset: Points  # of the still's top left corner

    def to_screen(self, points: ArrayLike) -> Points:
        """Returns where points of the still, in its pixels, are on the screen."""
        return np.multiply(points, self.magnification) + self.offset


def wide_screen(
    still: Pixels, anatomy: ArrayLike, rng: Generator, pixel_size_mm: float | None = None, *, calipers: bool = True
) -> WideScreen:
    """Puts a still in a deep sector, so that its anatomy is a fifth to a third of the sector's height.

    `anatomy` holds the (x, y) points of an outline, or the two ends of a bone, whose length then counts as its height.
    Simulated tissue fills the rest of the sector. The ruler's ticks are 10 mm apart if `pixel_size_mm`, the still's
    own, is given. Otherwise the ruler means nothing.
    """
    points = np.asarray(anatomy, float)
    height = round(rng.uniform(600, 720))
    size = Size(round(height * rng.uniform(1.35, 1.5)), height)
    corner = np.array([(SIZE.width - size.width) // 2 + rng.integers(-40, 40), rng.integers(85, 125)])
    extent = np.hypot(*(points[1] - points[0])) if len(points) == 2 else np.ptp(points[:, 1])
    magnification = float(rng.uniform(1 / 5, 1 / 3) * height / extent)
    middle = (points.min(0) + points.max(0)) / 2
    offset = (np.multiply(size, (rng.uniform(0.42, 0.58), rng.uniform(0.36, 0.62))) - middle * magnification).round()

    sector = Canvas.blank(size)
    sector.pixels = _among_tissue(still, points, magnification, offset, size, rng)
    sector.echoes[:] = 255
    screen = Canvas.blank(SIZE)
    screen.paste(sector, corner[0], corner[1], fan(size, np.radians(rng.uniform(32, 37)), 0.24))
    composed = WideScreen(screen, magnification, offset + corner)

    pen = Pen(int(rng.integers(17, 22)), contrast=rng.uniform(170, 240))
    ends = points if len(points) == 2 else points[[points[:, 0].argmin(), points[:, 0].argmax()]]
    if calipers:
        graphics.calipers(screen, composed.to_screen(ends), composed.to_screen(points), pen, rng)
    spacing = 10 * magnification / pixel_size_mm if pixel_size_mm else height / 16
    graphics.ruler(
        screen, corner[0] + size.width + 25, corner[1] + np.arange(0, height, spacing), pen, rng, numbered=True
    )
    screen.pixels[:62] = 38
    for left in (20, 520, 1100, 1560):
        write_lines(screen.cut(Box(left, 6, left + 330, 62)), pen, rng, 2, 3)
    write_lines(screen.cut(Box(20, 100, 260, 700)), pen, rng, 16)
    write_lines(screen.cut(Box(1660, 100, 1890, 860)), pen, rng, 22)
    graphics.grey_bar(screen.cut(Box(300, 140, 320, 420)), rng)
    _, file = cv2.imencode(".jpg", screen.pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])
    screen.pixels = np.asarray(cv2.imdecode(file, cv2.IMREAD_GRAYSCALE))
    return composed


def _among_tissue(
    still: Pixels, anatomy: Points, magnification: float, offset: Points, size: Size, rng: Generator
) -> Pixels:
    """Blends the still, without its print, into simulated tissue that has a dark near field."""
    kept = np.zeros_like(still)
    Box.of(still, MIDDLE).cut(kept)[:] = 255
    kept = filters.erode(kept & labelled(still).echoes, 15)
    around = np.zeros_like(still)
    cv2.fillConvexPoly(around, cv2.convexHull(anatomy.round().astype(np.int32)), 255)
    kept |= filters.dilate(around, 41)

    def placed(layer: Pixels) -> Pixels:
        method = cv2.INTER_AREA if magnification < 1 else cv2.INTER_CUBIC
        scaled = cv2.resize(layer, None, fx=magnification, fy=magnification, interpolation=method)
        return np.asarray(cv2.warpAffine(scaled, np.column_stack([np.eye(2), offset]), size))

    depth = np.linspace(0, 1, size.height, dtype=np.float32)[:, None]
    level = np.clip(still[kept > 0].mean(), 35, 90) * np.interp(
        depth, (0, 0.04, 0.12, 0.3, 0.7, 1), (1, 0.5, 0.3, 1, 1, 0.3)
    )
    layers = 0.4 * smooth_noise(rng, size, 170, 70) + 0.25 * smooth_noise(rng, size, 45, 9)
    tissue = level * np.exp(layers + 0.2 * smooth_noise(rng, size, 6, 2.5))
    weight = placed(filters.mean(kept, 21).astype(np.uint8)) / np.float32(255)
    return to_pixels(tissue + weight * (placed(still) - tissue))
