"""Marks the femur's ossified shaft with a model-labelled line, from two prompted ends.

A prompt gives the left end and then the right, in pixels of the image shrunk to at most `WIDTH`. An end marked exact
was corrected on review and stays as given. Images without a prompt show no femur with two clear ends.
"""

import csv
from itertools import product
from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter, gaussian_filter1d, map_coordinates

from sonoguide_trainer.datasets.outline_tables import Outline, write_outlines
from sonoguide_trainer.outlining import sheets

Array = NDArray[np.float64]

PROMPTS = Path(__file__).parent / "prompts" / "femur.csv"
OUTLINES = Path(__file__).parents[1] / "datasets" / "outlines" / "femur.csv"
WIDTH = 480
POINTS = 5
REACH = 5.0  # pixels that a rough end may move along the bone


def trace(image: Array, ends: Array, exact: tuple[bool, bool]) -> Array:
    """Returns points along the shaft, in pixels. An end that is not exact moves to where the bone fades."""
    smooth = gaussian_filter(image, 1.5)
    chord = ends[1] - ends[0]
    length = float(np.linalg.norm(chord))
    normal = np.array([-chord[1], chord[0]]) / length

    def curve(shapes: Array, along: Array) -> Array:
        # A cubic can follow the shaft's bow, but is too stiff to stray onto the fascia beside it.
        bow = 4 * along * (1 - along)
        across = shapes @ np.stack([1 - along, along, bow, bow * (2 * along - 1)])
        points: Array = ends[0] + along[:, None] * chord + across[..., None] * normal
        return points

    def brightness(points: Array) -> Array:
        # Pixel centres lie at halves.
        return np.asarray(map_coordinates(smooth, [points[..., 1] - 0.5, points[..., 0] - 0.5], order=1))

    shifts = [[0.0] if fixed else [-2.0, -1.0, 0.0, 1.0, 2.0] for fixed in exact]
    bows = length * np.linspace(-0.04, 0.14, 37)
    twists = length * np.linspace(-0.04, 0.04, 11)
    shapes = np.array(list(product(*shifts, bows, twists)))
    ridge = shapes[brightness(curve(shapes, np.linspace(0.02, 0.98, 50))).mean(axis=1).argmax()]

    def fade(end: int) -> float:
        steps = np.linspace(-2 * REACH, 2 * REACH, 81)
        along = end + (2 * end - 1) * steps / length
        fall = -gaussian_filter1d(brightness(curve(ridge, along)), 4, order=1)
        # Speckle makes falls too, so prefer one near the prompt.
        fall *= np.exp(-0.5 * (steps / REACH) ** 2) * (np.abs(steps) <= REACH)
        return float(along[fall.argmax()]) if fall.max() > 0 else end

    start = 0 if exact[0] else fade(0)
    stop = 1 if exact[1] else fade(1)
    return curve(ridge, np.linspace(start, stop, POINTS))


def outline(path: Path, prompt: dict[str, str]) -> Outline:
    """Marks the femur in one image, from its row of the prompts."""
    image = Image.open(path).convert("L")
    image.thumbnail((WIDTH, image.height))
    ends = np.array([[prompt["x0"], prompt["y0"]], [prompt["x1"], prompt["y1"]]], dtype=np.float64)
    exact = (prompt["exact0"] == "1", prompt["exact1"] == "1")
    points = trace(np.asarray(image, dtype=np.float64), ends, exact)
    return Outline(path.stem, "femur", "line", points / image.size)


def main(data: Path, output: Path = OUTLINES) -> None:
    """Mark the femur in each prompted image of DATA, and write the table of outlines."""
    paths = sheets.find_images(data)
    with PROMPTS.open(newline="") as file:
        outlines = [outline(paths[prompt["image"]], prompt) for prompt in csv.DictReader(file)]
    write_outlines(output, outlines)


if __name__ == "__main__":
    typer.run(main)
