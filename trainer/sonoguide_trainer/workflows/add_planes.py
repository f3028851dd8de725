"""Adds planes to a release, from their images alone."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sonoguide.anatomy import ANATOMIES, UNKNOWN
from sonoguide.errors import InvalidInput
from sonoguide.imaging import frames
from sonoguide.releases.manifest import DataSource, Manifest
from sonoguide_trainer.augment.painting import resized, to_pixels
from sonoguide_trainer.augment.scanner_styles import ScannerStyle
from sonoguide_trainer.augment.warps import Warp
from sonoguide_trainer.datasets.new_planes import Image
from sonoguide_trainer.datasets.splits import lot_of
from sonoguide_trainer.evaluation.scores import resting_on, scored
from sonoguide_trainer.models.planes.clusters import (
    Cluster,
    Method,
    estimated_forgetting,
    learn,
    with_labels,
    with_witness,
    witness_draws,
)
from sonoguide_trainer.models.planes.distillation import pr_aucs
from sonoguide_trainer.models.planes.network import GAZE_MAP_SIZE, Classifier, PlaneStatistics, descriptors
from sonoguide_trainer.release.files import Release, classifier_files

_ROWS_PER_PLANE = 900
_MAX_VIEWS = 30
_FOLDS = 5
_RIVALS_PER_PLANE = 200
_ONE_PLANE_MAY_LOSE = 3  # times the limit on the mean


@dataclass(frozen=True)
class NewPlane:
    label: str
    described: Tensor  # images × views × width; an image's first view is itself
    folds: Tensor  # of each image, by its patient


@dataclass(frozen=True)
class Addition:
    statistics: PlaneStatistics
    right: dict[str, list[bool]]  # each image of each new plane, by a head that had not seen its patient
    forgetting: dict[str, float]

    @property
    def mean_forgetting(self) -> float:
        return float(np.mean(list(self.forgetting.values()) or [0]))

    def images_lacking(self, label: str, min_recognised: float) -> int:
        """About how many more it takes, if misses fall with the square root of their number."""
        right = self.right[label]
        missed = 1 - sum(right) / len(right)
        allowed = max(1 - min_recognised, 0.01)
        return 0 if missed <= allowed + 1e-9 else math.ceil(len(right) * ((missed / allowed) ** 2 - 1))

    def regresses_past(self, limit: float) -> bool:
        return self.mean_forgetting > limit or max(self.forgetting.values(), default=0) > _ONE_PLANE_MAY_LOSE * limit


def describe_planes(base: Release, planes: Mapping[str, Sequence[Image]], rng: Generator) -> list[NewPlane]:
    """The descriptors of each image, and of varied copies of it."""
    strand = base.statistics().strand
    size = base.manifest.preparation.encoder_size
    described = []
    for label, images in planes.items():
        views = int(np.clip(_ROWS_PER_PLANE // len(images), 2, _MAX_VIEWS))
        rows = []
        for image in images:
            for view in range(views):
                frame = frames.prepare(image.pixels, size).copy()
                gaze_map = image.gaze_map
                if view:
                    warp = Warp.draw(rng, size, strength=rng.uniform(0.4, 1.2))
                    frame = ScannerStyle.of_real_image(rng, size).apply(warp.apply(image.pixels), rng)
                    gaze_map = warp.apply(to_pixels(gaze_map))
                gaze_map = resized(gaze_map, GAZE_MAP_SIZE, cv2.INTER_AREA)
                inputs = (torch.from_numpy(x)[None] for x in (frame, gaze_map / max(gaze_map.max(), np.float32(1e-9))))
                features = torch.from_numpy(base.encode(frame))[None]
                rows.append(descriptors(features, base.layout, strand(*inputs).detach() if strand else None))
        patients = sorted({image.patient for image in images}, key=lot_of)
        fold_of = {patient: place % _FOLDS for place, patient in enumerate(patients)}
        folds = torch.tensor([fold_of[image.patient] for image in images])
        described.append(NewPlane(label, torch.cat(rows).unflatten(0, (len(images), views)), folds))
    return described


def add_planes(
    known: PlaneStatistics, planes: Sequence[NewPlane], method: Method, replaced: Collection[str] = ()
) -> Addition:
    """Learns the planes, and measures them and the old ones' loss on patients that it did not learn from."""
    if not set(replaced) <= set(known.labels) - {UNKNOWN, *(each.standard_plane.label for each in ANATOMIES.values())}:
        raise InvalidInput(
            "bad_planes", "Only a plane that the release knows, and that is no target's, can be replaced."
        )
    known = with_labels(known, tuple(label for label in known.labels if label not in replaced))

    def learnt_without(fold: int) -> PlaneStatistics:
        rows = [plane.described[plane.folds != fold].flatten(0, 1) for plane in planes]
        clusters = [Cluster(p.label, x, p.label != UNKNOWN) for p, x in zip(planes, rows, strict=True)]
        return learn(known, clusters, method)

    # The first fold stays unlearnt, as the witness from which a later addition's forgetting is estimated.
    final = learnt_without(0)
    trials = [final, *map(learnt_without, range(1, max(int(plane.folds.max()) for plane in planes) + 1))]
    classifiers = list(map(Classifier, trials))
    found = {
        plane.label: torch.cat([each(plane.described[plane.folds == fold, 0]) for fold, each in enumerate(classifiers)])
        for plane in planes
    }
    right = {label: (rows.argmax(1) == final.labels.index(label)).tolist() for label, rows in found.items()}
    # With no old image at hand, draws from the old planes' witnesses are what a new plane must be told from.
    rivals = {label: classifiers[0](rows) for label, rows in witness_draws(known, _RIVALS_PER_PLANE).items()}
    final = _with_pr_aucs(final, rivals | found, first_new=len(known.labels))
    for plane in (plane for plane in planes if plane.label not in known.labels):
        final = with_witness(final, plane.label, plane.described[plane.folds == 0].flatten(0, 1))
    return Addition(final, right, estimated_forgetting(known, final))


def _with_pr_aucs(statistics: PlaneStatistics, probabilities: Mapping[str, Tensor], first_new: int) -> PlaneStatistics:
    truth = torch.cat([torch.full([len(rows)], statistics.labels.index(x)) for x, rows in probabilities.items()])
    areas = pr_aucs(torch.cat(list(probabilities.values())), truth)
    return replace(statistics, pr_aucs=torch.cat([statistics.pr_aucs[:first_new], areas[first_new:]]))


def publish_addition(
    base: Release, addition: Addition, planes: Sequence[NewPlane], output: Path, *, promote: bool
) -> Manifest:
    amount = ", ".join(f"{len(plane.described)} images of {plane.label}" for plane in planes)
    source = DataSource(name="Added planes", kind="real", amount=amount, trains=("classifier",), note="The user's own.")
    scores = [
        score
        for label, right in addition.right.items()
        for score in scored(f"{label}, accuracy on held-out patients", "real", right, "never name it", [0])
    ]
    files = classifier_files(addition.statistics, base.layout, base.manifest.preparation.encoder_size)
    return base.publish_changed(
        {"classifier": files},
        source,
        resting_on(("classifier",), scores),
        output,
        promote=promote,
        labels=addition.statistics.labels,
    )
