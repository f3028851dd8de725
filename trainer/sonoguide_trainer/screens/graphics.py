"""Draws what a scanner shows besides echoes and text: panels, grey bars, rulers, calipers and colour Doppler."""

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.arrays import Points
from sonoguide.imaging import filters
from sonoguide_trainer.screens.canvas import Canvas, log_uniform, smooth_noise, to_pixels
from sonoguide_trainer.screens.writing import Pen


def panel(canvas: Canvas, rng: Generator) -> None:
    """Covers the canvas with a plain, graded, striped or grainy ground."""
    size = canvas.box.size
    if not canvas.box.area:
        return
    down = np.arange(size.height, dtype=np.float32)[:, None]
    across = np.arange(size.width, dtype=np.float32)
    level = rng.choice([0, rng.uniform(10, 130), rng.uniform(130, 250)], p=[0.2, 0.62, 0.18])
    ground = np.full(size[::-1], level, np.float32)
    if rng.random() < 0.3:
        ground *= 1 + rng.uniform(-0.6, 0.6) * down / size.height + rng.uniform(-0.6, 0.6) * across / size.width
    if rng.random() < 0.15:
        ground += rng.uniform(2, 14) * np.sin(down * rng.uniform(0, 2.2) + across * rng.choice([0, rng.random()]))
    if level and rng.random() < 0.35:
        grain = log_uniform(rng, 1, 9)
        ground += rng.uniform(2, 15) * smooth_noise(rng, size, grain, grain)
    canvas.paste(Canvas.blank(size), 0, 0)
    canvas.pixels[:] = to_pixels(ground)
    if rng.random() < 0.3:  # buttons, or the cells of a table
        line = rng.integers(256)
        canvas.pixels[:: rng.integers(18, 70)] = line
        canvas.pixels[:, :: rng.integers(50, 250)] = line


def grey_bar(canvas: Canvas, rng: Generator) -> None:
    """Covers the canvas with a scale from white to black."""
    if canvas.box.area:
        step = rng.choice([1, 1, 16])
        canvas.paste(Canvas.blank(canvas.box.size), 0, 0)
        canvas.pixels[:] = (np.linspace(255, 0, canvas.box.bottom) // step * step)[:, None]


def ruler(canvas: Canvas, x: int, depths: Points, pen: Pen, rng: Generator, *, numbered: bool) -> None:
    """Draws a tick at each depth, in pixels. Every fifth tick, or every second one, is longer."""
    unit = max(canvas.box.bottom / 500, 1)
    length = round(rng.uniform(1.5, 6) * unit)
    thickness = round(rng.uniform(0.8, 2.2) * unit)
    period = 5 if numbered else rng.choice([1, 2, 5])
    level = rng.uniform(110, 255)
    for index, y in enumerate(np.round(depths).astype(int).tolist()):
        is_major = index % period == 0
        canvas.stamp(np.full((thickness, length * (1 + is_major)), 255, np.uint8), x, y, level)
        if numbered and is_major:
            pen.write(canvas, str(index), x + 2 * length + 5 * unit, y - pen.size / 3)


def calipers(canvas: Canvas, ends: Points, outline: Points, pen: Pen, rng: Generator) -> None:
    """Draws a cross at each end, and dots along the outline. A caliper's own number is not labelled as text."""
    level = rng.uniform(170, 255)
    thickness = 1 + int(rng.random() < 0.4 and pen.size > 10)
    path = ends if len(outline) == 2 else np.vstack([outline, outline[:1]])
    along = np.append(0, np.hypot(*np.diff(path, axis=0).T).cumsum())
    places = np.arange(0, along[-1], rng.uniform(0.25, 0.9) * max(pen.size, 10))
    dots = np.column_stack([np.interp(places, along, axis) for axis in path.T])
    dash = rng.choice([0, 0.4, 1], p=[0.75, 0.18, 0.07])
    width = thickness + int(not dash and rng.random() < 0.5)
    ink = np.zeros_like(canvas.pixels)
    for start, stop in zip(dots, dots[:-1] + dash * np.diff(dots, axis=0), strict=False):
        cv2.line(ink, _point(start), _point(stop), 255, width)
    marker = cv2.MARKER_CROSS if rng.random() < 0.7 else cv2.MARKER_TILTED_CROSS
    for end in ends:
        cv2.drawMarker(ink, _point(end), 255, marker, round(pen.size * rng.uniform(0.6, 1.3)), thickness)
        if rng.random() < 0.2:
            cv2.circle(ink, _point(end), thickness, 0, cv2.FILLED)
    if pen.shadow:
        canvas.pixels[np.roll(ink, (1, 1), (0, 1)) > 0] = 0
    canvas.pixels[ink > 0] = level
    canvas.marks |= filters.dilate(ink, 7)
    if rng.random() < 0.5:
        pen.write(canvas, str(rng.integers(1, 5)), *(ends[0] + pen.size * 0.5), is_private=False)


def doppler(canvas: Canvas, rng: Generator) -> None:
    """Draws a colour box and patches of flow over the echoes, in the grey levels that their colours turn into."""
    size = canvas.box.size
    if min(size) < 12:
        return
    grain = log_uniform(rng, 6, 40)
    flow = smooth_noise(rng, size, grain * rng.uniform(0.6, 2), grain)
    if rng.random() < 0.5:  # thin, branching vessels
        flow = 1.4 - 2.5 * abs(flow) + 0.6 * smooth_noise(rng, size, 3 * grain, 3 * grain)
    flow += rng.uniform(0, 0.35) * smooth_noise(rng, size, 4, 3)
    colours = (
        rng.uniform(30, 220) + rng.uniform(0, 80) * (flow - 1) + rng.uniform(0, 35) * smooth_noise(rng, size, 7, 5)
    )
    is_flow = (flow > rng.uniform(0.6, 1.5)) & (canvas.echoes > 0)
    np.copyto(canvas.pixels, to_pixels(colours), where=is_flow)
    canvas.marks[is_flow] = 255
    slant = round(size.width * rng.choice([0, rng.uniform(0, 0.2)]))
    right, bottom = size.width - 2, size.height - 2
    corners = np.array([(1 + slant, 1), (right - slant, 1), (right, bottom), (1, bottom)])
    cv2.polylines(canvas.pixels, [corners], True, rng.uniform(120, 255), int(rng.integers(1, 3)))


def _point(position: Points) -> tuple[int, int]:
    return round(position[0]), round(position[1])
