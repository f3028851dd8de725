"""Reads and writes tables of outlines, which have a row for each landmark of each image."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from sonoguide.arrays import Pixels, Points
from sonoguide.errors import InvalidInput
from sonoguide.imaging.frames import Size
from sonoguide.imaging.shapes import Ellipse, fit_ellipse
from sonoguide.readers.tables import read_table
from sonoguide_trainer.labels import LANDMARKS

HEADER = ("image", "landmark", "shape", "points")
SHIPPED = Path(__file__).with_name("outlines")  # model-labelled, for the public training images

_POINTS = {"ellipse": range(4, 5), "line": range(2, 1000), "polygon": range(3, 10_000), "none": range(1)}
_SHAFT_WIDTH = 0.09  # a bone's width as a share of its length
_SUPERSAMPLING = 4  # masks are drawn this much larger, since filling includes the pixels under the outline


class Outline(NamedTuple):
    """One landmark's shape on one image.

    An `ellipse` is given by both ends of each axis, and a `line` runs along a bone. The other shapes are `polygon`, and
    `none` for a landmark that does not show.
    """

    image: str
    landmark: str
    shape: str
    points: Points  # in fractions of the image, from its top left

    @property
    def ellipse(self) -> Ellipse | None:
        """The ellipse that it is or that fits it, in fractions of the image."""
        return Ellipse.on_axes(self.points) if self.shape == "ellipse" else fit_ellipse(self.points)

    def mask(self, size: Size) -> Pixels:
        """Returns the filled shape as an 8-bit mask of `size`."""
        canvas = np.zeros((size.height * _SUPERSAMPLING, size.width * _SUPERSAMPLING), np.uint8)
        points = self.points * size * _SUPERSAMPLING
        if self.shape == "line":
            draw_shaft(canvas, points)
        elif self.shape != "none":
            polygon = Ellipse.on_axes(points).points if self.shape == "ellipse" else points
            cv2.fillPoly(canvas, [(polygon - 0.5).round().astype(np.int32)], 255)
        return np.asarray(cv2.resize(canvas, size, interpolation=cv2.INTER_AREA))


def draw_shaft(canvas: Pixels, line: Points) -> None:
    """Draws a bone as a bar with round tips, which end exactly where the line does."""
    radius = _SHAFT_WIDTH * float(np.linalg.norm(line[-1] - line[0])) / 2
    line = line.copy()
    for end, inner in ((0, 1), (-1, -2)):
        line[end] += radius * (line[inner] - line[end]) / (np.linalg.norm(line[inner] - line[end]) + 1e-9)
    cv2.polylines(canvas, [(line - 0.5).round().astype(np.int32)], False, 255, max(round(2 * radius), 1))


def read_outlines(path: Path) -> Iterator[Outline]:
    """Yields a table's outlines. A bad row raises an error that names its line."""
    if not path.is_file():
        raise InvalidInput("missing_data", f"There is no table of outlines named {path.name}.")
    with path.open("rb") as file:
        for row in read_table(file, path.name, HEADER):
            image, landmark, shape, text = (row.cells[column] for column in HEADER)
            if landmark.lower() not in LANDMARKS or shape.lower() not in _POINTS:
                raise row.problem(f"the landmark is one of {', '.join(LANDMARKS)}, the shape of {', '.join(_POINTS)}")
            try:
                points = np.array(text.replace(",", ".").split(), dtype=float).reshape(-1, 2)
            except ValueError:
                raise row.problem("the points are not pairs of numbers with spaces between") from None
            if len(points) not in _POINTS[shape.lower()] or not (abs(points - 0.5) <= 1).all():
                raise row.problem("the points are too few or too many for the shape, or not fractions of the image")
            yield Outline(image, landmark.lower(), shape.lower(), points)


def write_outlines(path: Path, outlines: Iterable[Outline]) -> None:
    """Writes a table that `read_outlines` reads."""
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(HEADER)
        table.writerows((*each[:3], " ".join(f"{value:.4f}" for value in each.points.flat)) for each in outlines)
