"""Draws contact sheets: images under a grid from which to read prompts, with their outlines to check."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from sonoguide_trainer.datasets.outline_tables import Outline, read_outlines
from sonoguide_trainer.evaluation.contact_sheets import TILE_WIDTH, save_sheets

GAMMA = 0.7  # lifts the shadows, where the side walls of the body lie
COLOURS = ("lime", "magenta", "cyan", "orange")


def find_images(data: Path) -> dict[str, Path]:
    """Returns the path of each image in the two sets of planes, by its stem."""
    paths = [path for folder in ("fetal-planes", "african-planes") for path in (data / folder).rglob("*")]
    return {path.stem: path for path in paths if path.suffix in (".jpg", ".png")}


def trace(outline: Outline) -> NDArray[np.float64]:
    """Returns the points along an outline, in its own units."""
    if outline.shape != "ellipse":
        return outline.points
    centre = outline.points.mean(axis=0)
    half_axes = (outline.points[::2] - outline.points[1::2]) / 2
    angles = np.linspace(0, 2 * np.pi, 91)
    return np.asarray(centre + np.column_stack([np.cos(angles), np.sin(angles)]) @ half_axes)


def tile(path: Path, caption: str, outlines: Sequence[Outline] = ()) -> Image.Image:
    """Draws an image with its outlines, under a grid numbered in percent of its width and height."""
    image = Image.open(path).convert("RGB").point(lambda level: round(255 * (level / 255) ** GAMMA))
    image = image.resize((TILE_WIDTH, round(TILE_WIDTH * image.height / image.width)), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    steps = range(10, 100, 10)
    # Dots, because lines would hide the edges that are being judged.
    for column, row in product(steps, steps):
        draw.circle((column * image.width / 100, row * image.height / 100), 1, "yellow")
    for step in steps:
        draw.text((step * image.width / 100, image.height), str(step), "yellow", anchor="md", font_size=11)
        draw.text((2, step * image.height / 100), str(step), "yellow", anchor="lm", font_size=11)
    for index, outline in enumerate(outlines):
        if outline.shape == "none":
            caption += f" (no {outline.landmark})"
        else:
            draw.line((trace(outline) * image.size).ravel().tolist(), COLOURS[index % len(COLOURS)])
    draw.text((2, 2), caption, "cyan", font_size=14, stroke_width=2, stroke_fill="black")
    return image


def main(data: Path, outlines: Path, folder: Path) -> None:
    """Draw the table OUTLINES on its images from DATA, as contact sheets in FOLDER."""
    paths = find_images(data)
    by_image: dict[str, list[Outline]] = {}
    for outline in read_outlines(outlines):
        by_image.setdefault(outline.image, []).append(outline)
    save_sheets([tile(paths[name], name, drawn) for name, drawn in by_image.items()], folder)


if __name__ == "__main__":
    typer.run(main)
