"""The table of outlines: one row for each landmark of each image."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

HEADER = ("image", "landmark", "shape", "points")


@dataclass(frozen=True)
class Outline:
    """A landmark's outline: an `ellipse` (both ends of each axis), a `line` (an open polyline) or `none` (absent)."""

    image: str
    landmark: str
    shape: str
    points: NDArray[np.float64]  # (n, 2): x and y as fractions of the width and height, from the top left corner


def parse_points(text: str) -> NDArray[np.float64]:
    """Turn `x y x y ...` into an (n, 2) array."""
    return np.array(text.split(), dtype=np.float64).reshape(-1, 2)


def read(path: Path) -> list[Outline]:
    """Read a table of outlines."""
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [Outline(row["image"], row["landmark"], row["shape"], parse_points(row["points"])) for row in rows]


def write(path: Path, outlines: Iterable[Outline]) -> None:
    """Write a table of outlines, in the order given."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(HEADER)
        for outline in outlines:
            points = " ".join(f"{value:.4f}" for value in outline.points.flat)
            writer.writerow((outline.image, outline.landmark, outline.shape, points))
