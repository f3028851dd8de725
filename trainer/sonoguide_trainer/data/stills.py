"""The real still images: FETAL_PLANES_DB with its head masks, and HC18. Splits never share a patient."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy.ndimage import binary_fill_holes

from sonoguide import frames
from sonoguide.errors import InvalidInput
from sonoguide.readers.tables import Row, read_table
from sonoguide.vocabulary import LANDMARKS, UNKNOWN, Pixels

Split = Literal["train", "validation", "test"]

_VALIDATION_SHARE = 0.12
_TEST_SHARE = 0.15  # only for a table that brings no split of its own
_PLANES = {
    "fetal abdomen": "abdomen",
    "fetal femur": "femur",
    "fetal thorax": "thorax",
    "trans-ventricular": "brain_transventricular",
    "trans-thalamic": "brain_transthalamic",
    "trans-cerebellum": "brain_transcerebellar",
    "other": UNKNOWN,
    "maternal cervix": UNKNOWN,
}


@dataclass(frozen=True)
class Masks:
    """One layer for each of LANDMARKS. A layer that is not `labelled` is unknown, not empty."""

    layers: Pixels
    labelled: tuple[bool, bool, bool]


@dataclass(frozen=True)
class Still:
    source: Literal["fetal-planes", "hc18"]
    path: Path
    patient: str
    split: Split
    plane: str | None  # HC18 does not say which brain plane it shows
    shows_head: bool
    machine: str = ""
    mask_path: Path | None = None
    pixel_size_mm: float | None = None
    head_circumference_mm: float | None = None

    def pixels(self) -> Pixels:
        with self.path.open("rb") as file:
            return frames.decode(file)

    def masks(self, size: frames.Size) -> Masks:
        layers = np.zeros((len(LANDMARKS), size.height, size.width), dtype=np.uint8)
        if self.mask_path is None:
            return Masks(layers, (not self.shows_head,) * 3)
        with Image.open(self.mask_path) as image:
            colours = np.asarray(image.convert("RGB")) > 127
        if self.source == "hc18":
            # The original masks are outlines.
            layers[0] = _shrink(binary_fill_holes(colours[..., 0]), size)
            return Masks(layers, (True, False, False))
        layers[:] = [_shrink(mask, size) for mask in (colours.any(axis=-1), colours[..., 1], colours[..., 2])]
        return Masks(layers, (bool(colours[..., 0].any()), True, True))


def read_stills(data: Path) -> list[Still]:
    """Reads `fetal-planes`, `head-landmarks` and `hc18` under `data`."""
    return [*_fetal_planes(data / "fetal-planes", data / "head-landmarks"), *_hc18(data / "hc18")]


def lot_of(name: str) -> float:
    """From 0 to 1. It depends on the name alone, so that no seed or added data can move a patient."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) / 2**32


def split_of(patient: str, *, is_test: bool | None) -> Split:
    draw = lot_of(patient)
    if is_test or (is_test is None and draw > 1 - _TEST_SHARE):
        return "test"
    return "validation" if draw < _VALIDATION_SHARE else "train"


def _fetal_planes(folder: Path, landmarks: Path) -> Iterator[Still]:
    images, masks = _images(folder / "Images"), _images(landmarks / "SegmentationClass")
    columns = ("image_name", "patient_num", "plane", "brain_plane", "us_machine", "train")
    for row in _rows(folder / "FETAL_PLANES_DB_data.csv", columns):
        name, patient = row.cells["image_name"].lower(), f"planes-{row.number('patient_num'):.0f}"
        shows_head = row.cells["plane"].lower() == "fetal brain"
        plane = _PLANES.get(row.cells["brain_plane" if shows_head else "plane"].lower())
        if plane is None or name not in images or row.number("train") not in (0, 1):
            raise row.problem("the plane is unknown, the image is missing or 'train' is neither 0 nor 1")
        split = split_of(patient, is_test=row.number("train") == 0)
        yield Still(
            "fetal-planes", images[name], patient, split, plane, shows_head, row.cells["us_machine"], masks.get(name)
        )


def _hc18(folder: Path) -> Iterator[Still]:
    images = _images(folder / "training_set")
    columns = ("filename", "pixel size(mm)", "head circumference (mm)")
    for row in _rows(folder / "training_set_pixel_size_and_HC.csv", columns):
        name, given_split = Path(row.cells["filename"]).stem.lower(), row.cells.get("split")
        if name not in images or f"{name}_annotation" not in images:
            raise row.problem("the image or its annotation is missing")
        if given_split is not None and given_split.lower() not in ("train", "test"):
            raise row.problem("'split' is neither train nor test")
        exam = f"hc18-{name.split('_')[0]}"
        yield Still(
            "hc18",
            images[name],
            exam,
            split_of(exam, is_test=None if given_split is None else given_split.lower() == "test"),
            plane=None,
            shows_head=True,
            mask_path=images[f"{name}_annotation"],
            pixel_size_mm=row.number("pixel size(mm)"),
            head_circumference_mm=row.number("head circumference (mm)"),
        )


def _rows(path: Path, columns: tuple[str, ...]) -> list[Row]:
    if not path.is_file():
        raise InvalidInput("missing_data", f"The data folder has no {path.parent.name}/{path.name}.")
    with path.open("rb") as file:
        return list(read_table(file, path.name, columns))


def _images(folder: Path) -> dict[str, Path]:
    return {path.stem.lower(): path for path in folder.glob("*") if path.suffix.lower() in (".png", ".jpg", ".jpeg")}


def _shrink(mask: ArrayLike, size: frames.Size) -> Pixels:
    return frames.prepare(np.asarray(mask, dtype=np.uint8) * 255, size)
