"""Scores the parts of guidance that a still can test: the distance, the gaze centres and withheld advice."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from sonoguide.anatomy import ANATOMIES, DEFAULT_TARGET
from sonoguide.releases.manifest import Score
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.real_stills.answers import GRID, Answer, GridMasks, true_masks
from sonoguide_trainer.evaluation.scores import make_score
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.labels import LANDMARKS, standard_layers

_Position = tuple[float, float]


def distance(answers: Sequence[Answer]) -> Iterator[Score]:
    """Yields how well the distance tells an anatomy's standard plane from its furthest other plane."""
    for anatomy in (anatomy for anatomy in ANATOMIES.values() if len(anatomy.planes) > 1):
        standard = anatomy.standard_plane.label
        furthest = max(anatomy.planes, key=lambda plane: np.hypot(*plane.pose[:2])).label
        on, off = ([a.probe.distance_deg for a in answers if a.still.plane == label] for label in (standard, furthest))
        yield from make_score(f"Distance given, {standard}", "real", (d is not None for d in on), "always answer", [1])
        near, far = ([d for d in distances if d is not None] for distances in (on, off))
        yield from make_score(
            f"Distance in degrees, {standard} median", "real", near, "constant 15°", [15], median=True
        )
        if near and far:
            auc = [roc_auc_score([0] * len(near) + [1] * len(far), near + far)] * len(near + far)
            yield from make_score(f"Distance tells {standard} from {furthest}, AUC", "real", auc, "chance", [0.5])


def gaze(answers: Sequence[Answer], train: Sequence[Still]) -> Iterator[Score]:
    """Yields how often a gaze centre lies on an inner landmark, for each anatomy that has those marked."""
    for name in ANATOMIES:
        _, *inner = standard_layers(name)
        if not (cases := [case for case in answers if case.truth[inner].any()]):
            continue
        shown = [case.truth[inner].max(axis=0) for case in cases]
        centres = ([(centre.mean.x, centre.mean.y) for centre in case.gaze.centres or []] for case in cases)
        marked = (true_masks(s)[inner].max(axis=0) for s in train if s.anatomy == name and s.has_masks)
        fixed = _best_two_points([mask for mask in marked if mask.any()])
        title = f"A gaze centre on the {' or '.join(LANDMARKS[index] for index in inner)}"
        yield from make_score(
            title, "real", map(_hits, centres, shown), "best two fixed points", (_hits(fixed, x) for x in shown)
        )


def refusals(served: ServedRelease, answers: Sequence[Answer]) -> Iterator[Score]:
    """Yields how often advice is withheld on other anatomy, and on an image that is upside down."""

    def refuses(pixels: np.ndarray) -> bool:
        probe = served.still(np.ascontiguousarray(pixels)).probe
        return probe is not None and probe.distance_deg is None

    others = (refuses(case.still.pixels()) for case in answers if case.still.anatomy != DEFAULT_TARGET)
    yield from make_score(
        f"No {DEFAULT_TARGET} guidance on images of anything else", "real", others, "always answer", [0]
    )
    standard = ANATOMIES[DEFAULT_TARGET].standard_plane.label
    turned = (refuses(case.still.pixels()[::-1]) for case in answers if case.still.plane == standard)
    yield from make_score(
        f"No guidance on a real {DEFAULT_TARGET} shown upside down", "simulated", turned, "always answer", [0]
    )
    for name in (name for name in ANATOMIES if name != DEFAULT_TARGET):
        refused = (case.probe.status == "unfamiliar_imagery" for case in answers if case.still.anatomy == name)
        yield from make_score(f"No pose is claimed for a real {name}", "real", refused, "always answer", [0])


def _hits(points: Sequence[_Position], shown: GridMasks) -> bool:
    return any(shown[int(y * GRID.height), int(x * GRID.width)] for x, y in points if 0 <= x < 1 and 0 <= y < 1)


def _best_two_points(masks: Sequence[GridMasks]) -> list[_Position]:
    remaining = np.reshape(masks, (-1, GRID.height, GRID.width)).astype(bool)
    points = []
    for _ in range(2):
        row, column = np.unravel_index(remaining.sum(0).argmax(), remaining.shape[1:])
        points.append(((int(column) + 0.5) / GRID.width, (int(row) + 0.5) / GRID.height))
        remaining = remaining[~remaining[:, row, column]]
    return points
