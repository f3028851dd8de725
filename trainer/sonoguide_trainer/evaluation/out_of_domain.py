"""Scores a release on images that show no fetus, and that no stage has seen."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from sonoguide.anatomy import UNKNOWN
from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput
from sonoguide.readers.formats import read_clip
from sonoguide.releases.manifest import Score
from sonoguide_trainer.evaluation.scores import make_score
from sonoguide_trainer.evaluation.served import ServedRelease

_CROPS = 20


def score_out_of_domain(served: ServedRelease, data: Path) -> Iterator[Score]:
    """Yields how often other organs, phantoms and photographs are called `unknown`."""
    for name, images in (
        ("Other organs and phantoms", _middle_frames(data / "devices")),
        ("Crops of two photographs", _photographs()),
    ):
        planes = (served.still(image).plane for image in images)
        unknown = (plane is not None and plane.label == UNKNOWN for plane in planes)
        yield from make_score(f"{name} called unknown", "real", unknown, "never abstain", [0])


def _middle_frames(folder: Path) -> Iterator[Pixels]:
    for path in sorted(folder.glob("*/*")):
        with path.open("rb") as file:
            try:
                footage = read_clip(file)
            except InvalidInput:  # the file is a log or a licence
                continue
            yield next(islice(footage.frames, (footage.length or 0) // 2, None))[1]()


def _photographs() -> Iterator[Pixels]:
    rng = np.random.default_rng(0)
    for photograph in load_sample_images().images:
        grey = np.asarray(Image.fromarray(photograph).convert("L"))
        for share in np.linspace(1, 0.25, _CROPS):
            rows, columns = (np.array(grey.shape) * share).astype(int)
            top, left = rng.integers(np.subtract(grey.shape, (rows, columns)) + 1)
            yield grey[top : top + rows, left : left + columns]
