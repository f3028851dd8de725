"""Composes the screens that the model learns from, each in a layout drawn at random."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.arrays import Pixels, Points
from sonoguide.imaging import filters
from sonoguide.imaging.crops import Box
from sonoguide.imaging.frames import Size
from sonoguide_trainer.screens import graphics, sectors
from sonoguide_trainer.screens.canvas import Canvas, log_uniform, to_pixels
from sonoguide_trainer.screens.writing import Pen, write_lines


def random_screen(sources: Sequence[Canvas], rng: Generator) -> Canvas:
    """Returns a labelled screen with echoes from `sources`, as a frame grabber or a saved file would give it."""
    width = round(log_uniform(rng, 330, 1050))
    size = Size(width, round(width / rng.uniform(1.15, 1.8)))
    screen = Canvas.blank(size, 0 if rng.random() < 0.75 else rng.uniform(0, 50))
    text_size = size.height * (log_uniform(rng, 0.015, 0.04) if rng.random() < 0.65 else log_uniform(rng, 0.04, 0.14))
    kind = rng.choice(["still", "screen", "dual", "form"], p=[0.24, 0.52, 0.14, 0.1])

    room = screen.box if kind == "still" else _add_panels(screen, sources, text_size, rng)
    if kind == "form":
        if rng.random() < 0.5:
            graphics.panel(screen.cut(room), rng)
        for _ in range(rng.integers(4)):
            write_lines(screen.cut(_part(room, rng, 0.2, 0.9)), Pen.random(rng, text_size), rng, 14, 5)
    else:
        panes = _panes(room, rng, dual=kind == "dual", filled=kind == "still")
        for pane in panes:
            _add_image(screen, pane, sources[int(rng.integers(len(sources)))], rng, as_it_is=kind == "still")
            _add_graphics(screen, pane, rng)
        if kind != "still" or rng.random() < 0.5:
            _add_text_around(screen, room, panes, text_size, rng)
        for _ in range(rng.choice([0, 1, 3, 6])):
            share = log_uniform(rng, 0.016, rng.choice([0.04, 0.1]))
            pen = Pen.random(rng, max(size.height * share, 8), min_contrast=50)
            pen.write(screen, pen.words(rng, int(rng.integers(1, 4))), *_part(panes[-1], rng, 0.1, 0.2)[:2])
    screen.pixels = captured(screen.pixels, rng)
    return screen


def captured(pixels: Pixels, rng: Generator) -> Pixels:
    """Blurs, lifts black, adds noise and compresses, each by chance."""
    if rng.random() < 0.4:
        pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.4, 1.3)))
    if rng.random() < 0.6:
        black = rng.choice([0, rng.uniform(0, 45)], p=[0.3, 0.7])
        noise = log_uniform(rng, 0.5, 11) * rng.standard_normal(pixels.shape, np.float32)
        pixels = to_pixels(pixels * np.float32(1 - black / 255) + np.float32(black) + noise)
    if rng.random() < 0.6:
        _, file = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(28, 96))])
        pixels = np.asarray(cv2.imdecode(file, cv2.IMREAD_GRAYSCALE))
    return pixels


def _add_panels(screen: Canvas, sources: Sequence[Canvas], text_size: float, rng: Generator) -> Box:
    """Adds banners and side panels with their text and thumbnails, and returns the room that is left."""
    width, height = screen.box.size
    top, bottom = (round(min(text_size * rng.uniform(1.15, 3), height / 4)) * (rng.random() < p) for p in (0.85, 0.35))
    left, right = (round(width * rng.uniform(0.08, 0.22)) * (rng.random() < 0.35) for _ in range(2))
    for box in (Box(0, 0, width, top), Box(0, height - bottom, width, height)):
        banner = screen.cut(box)
        graphics.panel(banner, rng)
        pen = Pen.random(rng, text_size)
        starts = np.sort(rng.integers(int(width * 0.8), size=int(rng.integers(1, 4)))).tolist()
        for start, stop in zip(starts, [*starts[1:], width], strict=True):
            write_lines(banner.cut(Box(start, 0, stop, height)), pen, rng, 3, 4)
    for box in (Box(0, top, left, height - bottom), Box(width - right, top, width, height - bottom)):
        if box.area:
            side = screen.cut(box)
            graphics.panel(side, rng)
            write_lines(side, Pen.random(rng, text_size), rng, int(rng.integers(2, 16)))
            small = Size(box.size.width * 3 // 4, box.size.width // 2)
            for row in range(rng.choice([0, 0, 1, 3])):
                thumbnail = sources[int(rng.integers(len(sources)))].resized(small)
                thumbnail.echoes[:] = 0
                thumbnail.unsure[:] = 255
                side.paste(thumbnail, 4, box.size.height - (row + 1) * (small.height + 6))
    return Box(left, top, width - right, height - bottom)


def _panes(room: Box, rng: Generator, *, dual: bool, filled: bool) -> list[Box]:
    if filled:
        return [room]
    place = room if rng.random() < 0.45 else _part(room, rng, 0.8 if dual else 0.55, 1)
    if not dual:
        spare = max(place.size.width - round(place.size.height * rng.uniform(1, 1.9)), 0) // 2
        return [place._replace(left=place.left + spare, right=place.right - spare)]
    middle = (place.left + place.right) // 2
    place = place._replace(bottom=place.top + round(place.size.height * rng.uniform(0.6, 1)))
    return [place._replace(right=middle - int(rng.choice([0, 0, 4, 20]))), place._replace(left=middle)]


def _add_image(screen: Canvas, pane: Box, source: Canvas, rng: Generator, *, as_it_is: bool) -> None:
    if rng.random() < (0.8 if as_it_is else 0.5):
        screen.paste(sectors.whole_still(source, pane.size, rng), pane.left, pane.top)
    else:
        image, mask = sectors.new_sector(source, pane.size, rng)
        screen.paste(image, pane.left, pane.top, mask)


def _add_graphics(screen: Canvas, pane: Box, rng: Generator) -> None:
    width, height = screen.box.size
    pen = Pen.random(rng, max(height * rng.uniform(0.016, 0.036), 7), min_contrast=120)
    if rng.random() < 0.2:
        graphics.doppler(screen.cut(_part(pane, rng, 0.25, 0.7)), rng)
    for _ in range(rng.choice([0, 1, 2, 3])):
        part = screen.cut(_part(_part(pane, rng, 0.7, 0.9), rng, 0.2, 0.8))
        graphics.calipers(part, *_measured(part, rng), pen, rng)
    sides = [max(pane.left - int(rng.integers(30)), 2), min(pane.right + int(rng.integers(-20, 20)), width - 14)]
    ruler_left, bar_left = rng.permutation(sides).tolist()
    if rng.random() < 0.6:
        depths = np.arange(pane.top + rng.uniform(0, 20), pane.bottom, pane.size.height / rng.uniform(5, 36))
        graphics.ruler(screen, ruler_left, depths, pen, rng, numbered=rng.random() < 0.5)
    if rng.random() < 0.5:
        top = pane.top + int(rng.integers(height // 4))
        right = bar_left + round(width * rng.uniform(0.008, 0.025))
        graphics.grey_bar(screen.cut(Box(bar_left, top, right, top + height // int(rng.integers(2, 6)))), rng)


def _measured(image: Canvas, rng: Generator) -> tuple[Points, Points]:
    """Returns two calipers and their outline: along the brightest echo, as on a bone, or on an ellipse anywhere."""
    if rng.random() < 0.6:
        smooth = filters.mean(image.pixels, 5)
        patches, areas = filters.regions(smooth >= np.percentile(smooth, rng.uniform(88, 98)))
        points = np.argwhere((patches == areas.argmax()).T).astype(float)
        ends = points[[0, -1]]
        outline = cv2.convexHull(points.astype(np.float32))[:, 0].astype(float)
        return ends, outline if rng.random() < 0.25 else ends
    middle = np.divide(image.box.size, 2)
    angles = rng.uniform(0, np.pi) + np.linspace(0, 2 * np.pi, 40, endpoint=False)
    ellipse = middle + 0.85 * middle * np.column_stack([np.cos(angles), np.sin(angles)])
    return ellipse[[0, 20]], ellipse if rng.random() < 0.6 else ellipse[[0, 20]]


def _add_text_around(screen: Canvas, room: Box, panes: list[Box], text_size: float, rng: Generator) -> None:
    """Writes in the corners of the panes, between them and under them, right up to the sectors' edges."""
    for _ in range(rng.integers(1, 5)):
        pen = Pen.random(rng, text_size * rng.uniform(0.8, 1.2))
        pane = panes[rng.integers(len(panes))]
        width = round(room.size.width * rng.uniform(0.1, 0.3))
        left = max(int(rng.choice([room.left, room.right - width, pane.left - width // 2, pane.right - width // 2])), 0)
        top = int(rng.choice([room.top, pane.top, pane.bottom - 2 * pen.size, pane.bottom], p=[0.4, 0.3, 0.15, 0.15]))
        block = screen.cut(Box(left, max(top, 0), left + width, room.bottom))
        if not block.box.area:
            continue
        # Faint text is only fair to ask for on a dark ground, so it goes behind the echoes.
        behind = Canvas(*(layer.copy() for layer in block.layers))
        write_lines(block, pen, rng, int(rng.integers(1, 12)), 3)
        if pen.contrast < 70 or rng.random() < 0.5:
            is_lit = cv2.blur(behind.pixels, (5, 5)) > rng.uniform(3, 10)
            block.paste(behind, 0, 0, behind.echoes * is_lit)


def _part(box: Box, rng: Generator, smallest: float, largest: float) -> Box:
    """Returns a box anywhere inside `box`, whose sides are between the two shares of its sides."""
    size = np.multiply(box.size, rng.uniform(smallest, largest, 2))
    corner = box[:2] + rng.random(2) * (box.size - size)
    return Box(*np.concatenate([corner, corner + size]).astype(int).tolist())
