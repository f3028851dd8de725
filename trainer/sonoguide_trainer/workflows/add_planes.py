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
    stand_ins,
    with_held_out_gaussian,
    with_labels,
    with_min_leads,
)
from sonoguide_trainer.models.planes.distillation import pr_aucs
from sonoguide_trainer.models.planes.network import GAZE_MAP_SIZE, Classifier, PlaneStatistics, to_descriptors
from sonoguide_trainer.release.files import Release, classifier_files

_ROWS_PER_PLANE = 900
_MAX_VIEWS = 30
_FOLDS = 5
_RIVALS_PER_PLANE = 200
_MAX_RATIO_TO_MEAN_LOSS = 3  # one plane may lose this many times the limit on the mean
_KEPT = (*(each.standard_plane.label for each in ANATOMIES.values() if each.measurements), UNKNOWN)  # exams need them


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
    unknown_loss: float  # the share of other views that the added planes draw in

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
    if not set(replaced) <= set(known.labels) - set(_KEPT):
        message = f"Only a plane that the release knows can be replaced, and none of these: {', '.join(_KEPT)}."
        raise InvalidInput("bad_planes", message)
    known = with_labels(known, tuple(label for label in known.labels if label not in replaced))

    def learnt_without(fold: int) -> PlaneStatistics:
        rows = [plane.descriptors[plane.folds != fold].flatten(0, 1) for plane in planes]
        clusters = [Cluster(p.label, x, p.label != UNKNOWN) for p, x in zip(planes, rows, strict=True)]
        return add_clusters(known, clusters, method)

    # The first fold is never learnt, so that a later addition's forgetting can be estimated from it.
    trials = list(map(learnt_without, range(max(int(plane.folds.max()) for plane in planes) + 1)))
    leads = _held_out_leads(trials, planes)
    trials = [with_min_leads(trial, leads) for trial in trials]
    final = trials[0]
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
    return Addition(final, right, estimated_forgetting(known, final), _unknown_loss(known, final, found))


def _held_out_leads(trials: Sequence[PlaneStatistics], planes: Sequence[NewPlane]) -> dict[int, Tensor]:
    """Returns each added cluster's leads over `unknown`, on every view of the patients that a trial left out."""
    classifiers = list(map(Classifier, trials))
    return {
        index: torch.cat(
            [
                each.leads(plane.descriptors[plane.folds == fold].flatten(0, 1))[:, index]
                for fold, each in enumerate(classifiers)
            ]
        )
        for index, plane in enumerate(planes, start=len(trials[0].owners) - len(planes))
        if plane.label != UNKNOWN
    }


def _unknown_loss(before: PlaneStatistics, after: PlaneStatistics, found: Mapping[str, Tensor]) -> float:
    """Returns the share of other views that get an added label.

    It is the worse of two figures: on stand-ins for the release's unknown images, and on the user's own, if any.
    """
    samples = stand_ins(before, before.means[~before.is_plane])
    samples = samples[Classifier(before)(samples).argmax(1) == before.labels.index(UNKNOWN)]
    added = torch.tensor([label in found and label != UNKNOWN for label in after.labels])
    # Samples lie further from every plane than real images do, so the limits on distance would flatter the estimate.
    unlimited = replace(after, limits=after.limits * 1000)
    answers = [Classifier(unlimited)(samples), *([found[UNKNOWN]] if UNKNOWN in found else [])]
    return max((added[each.argmax(1)].float().mean().item() for each in answers if len(each)), default=0)


def _with_pr_aucs(statistics: PlaneStatistics, probabilities: Mapping[str, Tensor], first_new: int) -> PlaneStatistics:
    truth = torch.cat([torch.full([len(rows)], statistics.labels.index(x)) for x, rows in probabilities.items()])
    areas = pr_aucs(torch.cat(list(probabilities.values())), truth)
    return replace(statistics, pr_aucs=torch.cat([statistics.pr_aucs[:first_new], areas[first_new:]]))


def publish_addition(
    base: Release,
    addition: Addition,
    planes: Sequence[NewPlane],
    output: Path,
    *,
    promote: bool,
    checklist: bool = True,
) -> Manifest:
    """Publishes `base` with the new classifier. With `checklist`, exams ask for the new planes."""
    added = [plane.label for plane in planes if plane.label not in base.manifest.labels]
    optional = {*base.manifest.optional_planes, *([] if checklist else added)}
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
        optional_planes=tuple(label for label in addition.statistics.labels if label in optional),
    )
