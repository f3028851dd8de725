"""A hospital's own planes: a folder for each, of stills and clips, with optional gaze."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from sonoguide.arrays import Floats, Pixels
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.imaging.frames import Size
from sonoguide.inference.preparation import crop_of
from sonoguide.readers.formats import is_clip, read_clip
from sonoguide.readers.sensor_logs import read_gaze
from sonoguide.sensors.gaze_maps import gaze_map
from sonoguide.timing import STEP_US

LEAST_IMAGES = 10  # fewer give a poor plane, and a mean that is close to one patient's features
_MOST_OF_A_CLIP = 12


@dataclass(frozen=True)
class Image:
    patient: str
    pixels: Pixels
    gaze_map: Floats  # at the same size; zeros with no gaze


def read_new_planes(folder: Path, size: Size) -> dict[str, list[Image]]:
    """A subfolder of a plane's folder is one patient. A file outside any counts as a patient of its own."""
    planes: dict[str, list[Image]] = {}
    for number, plane in enumerate((path for path in sorted(folder.glob("[!.]*")) if path.is_dir()), start=1):
        label = "_".join(re.findall(r"[^\W_]+", plane.name.lower()))
        if not label or label in planes or len(label) > 64:
            raise InvalidInput("bad_planes", f"Folder {number} in order of name needs a short name of its own.")
        planes[label] = []
        for position, path in enumerate((p for p in sorted(plane.rglob("[!.]*")) if p.is_file()), start=1):
            try:
                planes[label] += _images(path, path.relative_to(plane).parts[0], size)
            except (SonoguideError, OSError) as error:  # counted, since a file may be named after its patient
                cause = error.message if isinstance(error, SonoguideError) else f"{error.strerror}."
                raise InvalidInput(
                    "bad_planes", f"Folder {number}, file {position} in order of name: {cause}"
                ) from None
        if len(planes[label]) < LEAST_IMAGES or len({image.patient for image in planes[label]}) < 2:
            raise InvalidInput(
                "bad_planes", f"Folder {number} in order of name needs {LEAST_IMAGES} images, of 2 patients."
            )
    if not planes:
        raise InvalidInput("bad_planes", "The folder must hold a folder of images for each new plane.")
    return planes


def _images(path: Path, patient: str, size: Size) -> Iterator[Image]:
    with path.open("rb") as file:
        if not is_clip(file):
            return
        footage = read_clip(file)
        gaze = _gaze_beside(path)
        stride = -(-(footage.length or 1) // _MOST_OF_A_CLIP)
        for time_us, decode in islice(footage.frames, 0, stride * _MOST_OF_A_CLIP, stride):
            pixels = decode()
            crop, _ = crop_of(pixels, footage.setup)
            seen = gaze if time_us is None else gaze[np.abs(gaze[:, 0] - time_us + STEP_US / 2) <= STEP_US / 2]
            yield Image(patient, crop.prepare(pixels, size), gaze_map(crop.from_fractions(seen[:, 1:]), size))


def _gaze_beside(path: Path) -> Floats:
    for table in (path.with_suffix(suffix) for suffix in (".csv", ".tsv", ".CSV", ".TSV")):
        if table.is_file():
            with table.open("rb") as file:
                samples = read_gaze(file)
            return samples[~np.isnan(samples).any(axis=1)]
    return np.empty((0, 3))
