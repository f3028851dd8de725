"""Adds planes to a release, from their images alone."""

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
)
from sonoguide_trainer.models.planes.distillation import pr_aucs
from sonoguide_trainer.models.planes.network import GAZE_MAP_SIZE, Classifier, PlaneStatistics, descriptors
from sonoguide_trainer.release.files import Release, classifier_files

_ROWS_PER_PLANE = 900
_MOST_VIEWS = 30
_HELD_OUT_SHARE = 0.2
_ONE_PLANE_MAY_LOSE = 3  # times the limit on the mean


@dataclass(frozen=True)
class NewPlane:
    label: str
    described: Tensor  # images × views × width; an image's first view is itself
    held_out: Tensor


@dataclass(frozen=True)
class Addition:
    statistics: PlaneStatistics
    right: dict[str, list[bool]]  # each held-out image of each new plane, before it was learnt from too
    forgetting: dict[str, float]

    @property
    def mean_forgetting(self) -> float:
        return float(np.mean(list(self.forgetting.values()) or [0]))

    def regresses_past(self, limit: float) -> bool:
        return self.mean_forgetting > limit or max(self.forgetting.values(), default=0) > _ONE_PLANE_MAY_LOSE * limit


def describe_planes(base: Release, planes: Mapping[str, Sequence[Image]], rng: Generator) -> list[NewPlane]:
    strand = base.statistics().strand
    size = base.manifest.preparation.encoder_size
    described = []
    for label, images in planes.items():
        views = int(np.clip(_ROWS_PER_PLANE // len(images), 2, _MOST_VIEWS))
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
        apart = set(patients[: max(round(_HELD_OUT_SHARE * len(patients)), 1)])
        held_out = torch.tensor([image.patient in apart for image in images])
        described.append(NewPlane(label, torch.cat(rows).unflatten(0, (len(images), views)), held_out))
    return described


def add_planes(
    known: PlaneStatistics, planes: Sequence[NewPlane], method: Method, replaced: Collection[str] = ()
) -> Addition:
    if not set(replaced) <= set(known.labels) - {UNKNOWN, *(each.standard_plane.label for each in ANATOMIES.values())}:
        raise InvalidInput(
            "bad_planes", "Only a plane that the release knows, and that is no target's, can be replaced."
        )
    known = with_labels(known, tuple(label for label in known.labels if label not in replaced))

    def learnt(*, with_held_out: bool) -> PlaneStatistics:
        rows = [plane.described[~plane.held_out | with_held_out].flatten(0, 1) for plane in planes]
        return learn(
            known, [Cluster(p.label, x, p.label != UNKNOWN) for p, x in zip(planes, rows, strict=True)], method
        )

    trial = learnt(with_held_out=False)
    final = learnt(with_held_out=True)
    probabilities = [Classifier(trial)(plane.described[plane.held_out, 0]) for plane in planes]
    truth = [
        torch.full([len(found)], trial.labels.index(p.label)) for p, found in zip(planes, probabilities, strict=True)
    ]
    is_new = torch.arange(len(final.labels)) >= len(known.labels)
    final = replace(
        final, pr_aucs=torch.where(is_new, pr_aucs(torch.cat(probabilities), torch.cat(truth)), final.pr_aucs)
    )
    for plane in (plane for plane in planes if plane.label not in known.labels):
        final = with_witness(final, plane.label, plane.described.flatten(0, 1))
    right = {p.label: (found.argmax(1) == t).tolist() for p, found, t in zip(planes, probabilities, truth, strict=True)}
    return Addition(final, right, estimated_forgetting(known, final))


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
