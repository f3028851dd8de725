"""Scores the measured lengths against experts' calipers, and the cardiothoracic ratio against people's ellipses.

Nothing is ever fitted to the calipers, because their licence would then bind the weights.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sonoguide.anatomy import ANATOMIES
from sonoguide.imaging.shapes import Ellipse
from sonoguide.messages import Include, Measurement, Ratio
from sonoguide.readers.tables import read_table
from sonoguide.releases.manifest import Score
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.scores import make_score
from sonoguide_trainer.evaluation.served import ServedRelease

_TABLE = "calipers/calipers.csv"
_PERIMETERS = {"hc": ("bpd", "ofd"), "ac": ("tad", "apad")}  # the table has only the diameters


class _Marked(NamedTuple):
    pixel_size_mm: float
    lengths_mm: dict[str, float]


def score_biometry(served: ServedRelease, data: Path, stills: Sequence[Still]) -> Iterator[Score]:
    """Yields the scores of each length, on single stills. It yields none if `data` has no table of calipers."""
    marked = _read(data / _TABLE) if (data / _TABLE).is_file() else {}
    cases: dict[str, list[tuple[float, Measurement | None]]] = defaultdict(list)
    for still in (still for still in stills if still.anatomy and still.path.stem.lower() in marked):
        pixel_size_mm, truths = marked[still.path.stem.lower()]
        anatomy = ANATOMIES[str(still.anatomy)]
        if still.plane not in anatomy.measured_planes:
            continue
        step = served.still(still.pixels(), include=Include(landmarks=True, pixel_size_mm=pixel_size_mm))
        found = {each.name: each for each in step.landmarks.measurements} if step.landmarks else {}
        for name in (each.name for each in anatomy.measurements if each.name in truths):
            cases[name].append((truths[name], found.get(name)))
    for kind in (each for anatomy in ANATOMIES.values() for each in anatomy.measurements):
        yield from length_scores(kind.name.upper(), cases[kind.name])


def length_scores(title: str, cases: Sequence[tuple[float, Measurement | None]]) -> Iterator[Score]:
    """Yields the scores of one kind of length, from each true length and its measurement, if it got one."""
    yield from make_score(f"{title} measured", "real", (found is not None for _, found in cases), "measure all", [1])
    if not (taken := [(truth, found) for truth, found in cases if found]):
        return
    truths = np.array([truth for truth, _ in taken])
    errors = 100 * np.abs([found.mm for _, found in taken] / truths - 1)
    guesses = 100 * np.abs(np.median(truths) / truths - 1)
    yield from make_score(f"{title}, median error in %", "real", errors, "median length", guesses, median=True)
    tail, guessed_tail = np.quantile([errors, guesses], 0.95, axis=1)
    yield from make_score(
        f"{title}, 95% of errors within, in %", "real", [tail] * len(taken), "median length", [guessed_tail]
    )
    held = (found.low_mm <= truth <= found.high_mm for truth, found in taken)
    yield from make_score(f"{title} inside its 90% interval", "real", held, "nominal", [0.9])


def score_ratio(served: ServedRelease, stills: Sequence[Still], training: Sequence[Still]) -> Iterator[Score]:
    """Yields the scores of the cardiothoracic ratio, beside a constant from the `training` stills."""
    known = [ratio for still in training if (ratio := still.area_ratio)]
    cases = []
    for still in stills if known else ():
        if truth := still.area_ratio:
            landmarks = served.still(still.pixels(), include=Include(landmarks=True)).landmarks
            cases.append((truth, landmarks.cardiothoracic_ratio if landmarks else None))
    yield from ratio_scores(cases, known)


def ratio_scores(cases: Sequence[tuple[float, Ratio | None]], known: Sequence[float]) -> Iterator[Score]:
    """Yields the scores from each true ratio and the one found, if any. The constant is the median of `known`."""
    title = "Cardiothoracic ratio"
    yield from make_score(f"{title} measured", "real", (found is not None for _, found in cases), "measure all", [1])
    if not (taken := [(truth, found) for truth, found in cases if found]):
        return
    truths = np.array([truth for truth, _ in taken])
    errors = np.abs([found.value for _, found in taken] - truths)
    yield from make_score(f"{title}, mean error", "real", errors, "a constant", np.abs(np.median(known) - truths))
    held = (found.low <= truth <= found.high for truth, found in taken)
    yield from make_score(f"{title} inside its 90% interval", "real", held, "nominal", [0.9])
    widths = (found.high - found.low for _, found in taken)
    constant_width = np.ptp(np.quantile(known, [0.05, 0.95]))
    yield from make_score(f"{title}, width of its 90% interval", "real", widths, "a constant", [constant_width])


def _read(path: Path) -> dict[str, _Marked]:
    marked: dict[str, _Marked] = {}
    with path.open("rb") as file:
        for row in read_table(file, path.name, ("image", "diameter", "pixel_size_mm", "length_mm")):
            image = marked.setdefault(row.cells["image"].lower(), _Marked(row.number("pixel_size_mm"), {}))
            image.lengths_mm[row.cells["diameter"].lower()] = row.number("length_mm")
    for _, lengths in marked.values():
        for name, diameters in _PERIMETERS.items():
            if set(diameters) <= set(lengths):
                short, long = sorted(lengths[each] / 2 for each in diameters)
                lengths[name] = Ellipse(np.zeros(2), np.array([long, 0]), np.array([0, short])).perimeter
    return marked
