"""Reads the images for `add-planes`: a folder for each new plane, with stills, clips and optional gaze."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sonoguide.arrays import Floats, Pixels
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.imaging.frames import Size
from sonoguide.readers.formats import is_clip, read_clip
from sonoguide.readers.sensors.logs import read_gaze
from sonoguide.sensors.gaze_maps import gaze_map
from sonoguide.step.preparation import crop_of
from sonoguide.stores.files import named, opened
from sonoguide.timing import STEP_US

MIN_IMAGES = 10  # fewer give a poor plane, and a mean that is close to one patient's features
_MAX_IMAGES_PER_CLIP = 12


@dataclass(frozen=True)
class Image:
    """One image of a new plane."""

    patient: str
    pixels: Pixels
    gaze_map: Floats  # at the same size; zeros with no gaze


def read_new_planes(folder: Path, size: Size) -> dict[str, list[Image]]:
    """Returns each plane's images. A subfolder is one patient, and a file outside any counts as its own patient."""
    planes: dict[str, list[Image]] = {}
    for plane in (path for path in sorted(folder.glob("[!.]*")) if path.is_dir()):
        label = "_".join(re.findall(r"[^\W_]+", plane.name.lower()))
        if not label or label in planes or len(label) > 64:
            raise named(plane, InvalidInput("bad_planes", "The folder needs a short name of its own."))
        planes[label] = []
        for path in (path for path in sorted(plane.rglob("[!.]*")) if path.is_file()):
            planes[label] += _images(path, path.relative_to(plane).parts[0], size)
        if len(planes[label]) < MIN_IMAGES or len({image.patient for image in planes[label]}) < 2:
            raise named(plane, InvalidInput("bad_planes", f"The folder needs {MIN_IMAGES} images, of 2 patients."))
    if not planes:
        raise InvalidInput("bad_planes", "The folder must hold a folder of images for each new plane.")
    return planes


def _images(path: Path, patient: str, size: Size) -> list[Image]:
    with _reading(path) as file:
        if not is_clip(file):
            return []
    gaze = _gaze_beside(path)
    images = []
    with _reading(path) as file:
        footage = read_clip(file)
        stride = -(-(footage.length or 1) // _MAX_IMAGES_PER_CLIP)
        for time_us, decode in islice(footage.frames, 0, stride * _MAX_IMAGES_PER_CLIP, stride):
            pixels = decode()
            crop, _ = crop_of(pixels, footage.setup)
            seen = gaze if time_us is None else gaze[np.abs(gaze[:, 0] - time_us + STEP_US / 2) <= STEP_US / 2]
            images.append(Image(patient, crop.prepare(pixels, size), gaze_map(crop.from_fractions(seen[:, 1:]), size)))
    return images


def _gaze_beside(path: Path) -> Floats:
    for table in (path.with_suffix(suffix) for suffix in (".csv", ".tsv", ".CSV", ".TSV")):
        if table.is_file():
            with _reading(table) as file:
                samples = read_gaze(file)
            return samples[~np.isnan(samples).any(axis=1)]
    return np.empty((0, 3))


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    with opened(path) as file:
        try:
            yield file
        except SonoguideError as error:
            raise named(path, error, "bad_planes") from None
