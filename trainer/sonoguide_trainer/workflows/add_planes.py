"""The `add-planes` command: adds planes to a release, from the new images alone."""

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
from sonoguide_trainer.datasets.splits import hash_fraction
from sonoguide_trainer.evaluation.scores import depending_on, make_score
from sonoguide_trainer.models.planes.clusters import (
    Cluster,
    Method,
    add_clusters,
    estimated_forgetting,
    held_out_samples,
    with_held_out_gaussian,
    with_labels,
)
from sonoguide_trainer.models.planes.distillation import pr_aucs
from sonoguide_trainer.models.planes.network import GAZE_MAP_SIZE, Classifier, PlaneStatistics, to_descriptors
from sonoguide_trainer.release.files import Release, classifier_files

_ROWS_PER_PLANE = 900
_MAX_VIEWS = 30
_FOLDS = 5
_RIVALS_PER_PLANE = 200
_MAX_RATIO_TO_MEAN_LOSS = 3  # one plane may lose this many times the limit on the mean


@dataclass(frozen=True)
class NewPlane:
    """The descriptors of one new plane's images."""

    label: str
    descriptors: Tensor  # images × views × width; an image's first view is itself
    folds: Tensor  # each image's fold, which follows its patient


@dataclass(frozen=True)
class Addition:
    """A classifier with new planes, and how well it does on the new ones and the old."""

    statistics: PlaneStatistics
    right: dict[str, list[bool]]  # whether a head that had not seen an image's patient recognised it
    forgetting: dict[str, float]

    @property
    def mean_forgetting(self) -> float:
        """Returns the accuracy that the old planes lose on average."""
        return float(np.mean(list(self.forgetting.values()) or [0]))

    def images_needed(self, label: str, min_recognised: float) -> int:
        """Estimates how many more images a plane needs, if misses fall with the square root of their number."""
        right = self.right[label]
        missed = 1 - sum(right) / len(right)
        allowed = max(1 - min_recognised, 0.01)
        return 0 if missed <= allowed + 1e-9 else math.ceil(len(right) * ((missed / allowed) ** 2 - 1))

    def forgets_more_than(self, limit: float) -> bool:
        """Returns whether the mean loss is over `limit`, or one plane's loss is far over it."""
        return (
            self.mean_forgetting > limit or max(self.forgetting.values(), default=0) > _MAX_RATIO_TO_MEAN_LOSS * limit
        )


def describe_planes(base: Release, planes: Mapping[str, Sequence[Image]], rng: Generator) -> list[NewPlane]:
    """Returns the descriptors of each image and of augmented copies of it."""
    strand = base.statistics().strand
    size = base.manifest.preparation.encoder_size
    descriptors = []
    for label, images in planes.items():
        views = int(np.clip(_ROWS_PER_PLANE // len(images), 2, _MAX_VIEWS))
        rows = []
        for image in images:
            for view in range(views):
                frame = frames.prepare(image.pixels, size).copy()
                gaze_map = image.gaze_map
                if view:
                    warp = Warp.draw(rng, size, strength=rng.uniform(0.4, 1.2))
                    frame = ScannerStyle.for_real_image(rng, size).apply(warp.apply(image.pixels), rng)
                    gaze_map = warp.apply(to_pixels(gaze_map))
                gaze_map = resized(gaze_map, GAZE_MAP_SIZE, cv2.INTER_AREA)
                inputs = (torch.from_numpy(x)[None] for x in (frame, gaze_map / max(gaze_map.max(), np.float32(1e-9))))
                features = torch.from_numpy(base.encode(frame))[None]
                rows.append(to_descriptors(features, base.layout, strand(*inputs).detach() if strand else None))
        patients = sorted({image.patient for image in images}, key=hash_fraction)
        fold_of = {patient: place % _FOLDS for place, patient in enumerate(patients)}
        folds = torch.tensor([fold_of[image.patient] for image in images])
        descriptors.append(NewPlane(label, torch.cat(rows).unflatten(0, (len(images), views)), folds))
    return descriptors


def add_planes(
    known: PlaneStatistics, planes: Sequence[NewPlane], method: Method, replaced: Collection[str] = ()
) -> Addition:
    """Learns the planes, and measures the result on patients that it did not learn from."""
    if not set(replaced) <= set(known.labels) - {UNKNOWN, *(each.standard_plane.label for each in ANATOMIES.values())}:
        raise InvalidInput(
            "bad_planes", "Only a plane that the release knows, and that is no target's, can be replaced."
        )
    known = with_labels(known, tuple(label for label in known.labels if label not in replaced))

    def learnt_without(fold: int) -> PlaneStatistics:
        rows = [plane.descriptors[plane.folds != fold].flatten(0, 1) for plane in planes]
        clusters = [Cluster(p.label, x, p.label != UNKNOWN) for p, x in zip(planes, rows, strict=True)]
        return add_clusters(known, clusters, method)

    # The first fold is never learnt, so that a later addition's forgetting can be estimated from it.
    final = learnt_without(0)
    trials = [final, *map(learnt_without, range(1, max(int(plane.folds.max()) for plane in planes) + 1))]
    classifiers = list(map(Classifier, trials))
    found = {
        plane.label: torch.cat(
            [each(plane.descriptors[plane.folds == fold, 0]) for fold, each in enumerate(classifiers)]
        )
        for plane in planes
    }
    right = {label: (rows.argmax(1) == final.labels.index(label)).tolist() for label, rows in found.items()}
    # There are no old images, so samples of the old planes' Gaussians are the negatives for a new plane's PR-AUC.
    old_planes = {label: classifiers[0](rows) for label, rows in held_out_samples(known, _RIVALS_PER_PLANE).items()}
    final = _with_pr_aucs(final, old_planes | found, first_new=len(known.labels))
    for plane in (plane for plane in planes if plane.label not in known.labels):
        final = with_held_out_gaussian(final, plane.label, plane.descriptors[plane.folds == 0].flatten(0, 1))
    return Addition(final, right, estimated_forgetting(known, final))


def _with_pr_aucs(statistics: PlaneStatistics, probabilities: Mapping[str, Tensor], first_new: int) -> PlaneStatistics:
    truth = torch.cat([torch.full([len(rows)], statistics.labels.index(x)) for x, rows in probabilities.items()])
    areas = pr_aucs(torch.cat(list(probabilities.values())), truth)
    return replace(statistics, pr_aucs=torch.cat([statistics.pr_aucs[:first_new], areas[first_new:]]))


def publish_addition(
    base: Release, addition: Addition, planes: Sequence[NewPlane], output: Path, *, promote: bool
) -> Manifest:
    """Publishes `base` with the new classifier, and returns the manifest."""
    amount = ", ".join(f"{len(plane.descriptors)} images of {plane.label}" for plane in planes)
    source = DataSource(name="Added planes", kind="real", amount=amount, trains=("classifier",), note="The user's own.")
    scores = [
        score
        for label, right in addition.right.items()
        for score in make_score(f"{label}, accuracy on held-out patients", "real", right, "never name it", [0])
    ]
    files = classifier_files(addition.statistics, base.layout, base.manifest.preparation.encoder_size)
    return base.publish_changed(
        {"classifier": files},
        source,
        depending_on(("classifier",), scores),
        output,
        promote=promote,
        labels=addition.statistics.labels,
    )
