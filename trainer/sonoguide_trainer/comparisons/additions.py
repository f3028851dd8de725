"""Compares the two methods of `add-planes`, by adding the thorax to a release that has seen no real one."""

import time
from collections.abc import Iterator
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from sonoguide.anatomy import UNKNOWN
from sonoguide.imaging import frames
from sonoguide_trainer.comparisons.forgetting import forgetting
from sonoguide_trainer.datasets.new_planes import Image
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.labels import TARGETS, main_plane
from sonoguide_trainer.models.planes.clusters import Method
from sonoguide_trainer.models.planes.network import PlaneStatistics, ServedClassifier
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.workflows.add_planes import add_planes, describe_planes

ADDED = "thorax"

_OLD = tuple(target for target in TARGETS if target != ADDED)
_CLASSES = (*_OLD, ADDED, UNKNOWN)


def compare_additions(
    runner: Runner, release: Release, training: list[Still], tests: list[Still]
) -> Iterator[tuple[str, dict[str, float]]]:
    """Yields each method with its measures. The brain's planes count as one class, and all other labels as one too."""
    features = torch.from_numpy(np.stack([release.encode(still.pixels()) for still in tests]))
    truth = torch.tensor([_class_of(still.plane) for still in tests])

    def answers(statistics: PlaneStatistics) -> Tensor:
        merging = list(map(_class_of, statistics.labels))
        return ServedClassifier(statistics, release.layout)(features) @ torch.eye(len(_CLASSES))[merging]

    started = time.monotonic()
    size = release.image_size
    images = [
        Image(still.patient, frames.prepare(still.pixels(), size), np.zeros(size[::-1], np.float32))
        for still in training
        if still.plane == ADDED
    ]
    planes = describe_planes(release, {ADDED: images}, runner.rng("views"))
    describing = time.monotonic() - started
    before = answers(release.statistics())
    for method in get_args(Method):
        started = time.monotonic()
        addition = add_planes(release.statistics(), planes, method)
        seconds = describing + time.monotonic() - started
        measures = forgetting(before, answers(addition.statistics), truth, len(_OLD))
        by_target = [[x for label, x in addition.forgetting.items() if main_plane(label) == old] for old in _OLD]
        estimate = float(np.mean([np.mean(losses or [0]) for losses in by_target]))
        competing = {name: value for name, value in measures.items() if "own task" not in name}
        yield method, competing | {"estimated AccDiff": estimate, "seconds": seconds}


def _class_of(label: str | None) -> int:
    name = main_plane(label)
    return _CLASSES.index(name if name in _CLASSES else UNKNOWN)
