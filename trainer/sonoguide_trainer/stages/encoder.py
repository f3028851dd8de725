"""Trains the encoder on every task together: planes, masks, landmarks, pose, familiar imagery and faults."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from sonoguide_trainer.corpus import Corpus
from sonoguide_trainer.examples import UNLABELLED, Example, Examples
from sonoguide_trainer.fitting import Losses, Workshop
from sonoguide_trainer.networks.encoder import FACING, MAP_STRIDE, POINTS, POSE, POSE_UNIT_DEG, Encoder, Encoding
from sonoguide_trainer.networks.layers import cell_centres
from sonoguide_trainer.recipe import fingerprint


class Batch(NamedTuple):
    frame: Tensor
    masks: Tensor
    coordinates: Tensor
    plane: Tensor
    target: Tensor
    pose_deg: Tensor
    pose_slack_deg: Tensor
    distance_deg: Tensor
    facing: Tensor
    points: Tensor
    faults: Tensor


def train_encoder(workshop: Workshop, corpus: Corpus) -> tuple[Encoder, str]:
    """Returns the encoder and the key of what it was made from. Skips a phase that brings only held-out volumes."""
    recipe = corpus.recipe.encoder
    torch.manual_seed(workshop.seed)
    encoder = Encoder(recipe)
    encoder.to(memory_format=torch.channels_last)
    key = fingerprint(recipe.model_dump(exclude={"phases"}))
    left_out: set[str] = set()
    for number, phase in enumerate(recipe.phases, start=1):
        joining, left_out = left_out - set(phase.without), set(phase.without)
        if joining and joining <= set(corpus.recipe.hold_out):
            continue
        key = fingerprint(key, phase.model_dump(exclude_none=True), corpus.key(phase.without))
        encoder.backbone.freeze(phase.frozen_stages or recipe.frozen_stages)
        examples = corpus.examples(phase=phase)
        workshop.fit(f"encoder-{number}", key, encoder, phase, partial(_draw, examples), _losses)
    return encoder, key


def _draw(examples: Examples, rng: Generator, count: int) -> Batch:
    return _collate([examples.draw(rng) for _ in range(count)])


def _collate(examples: Sequence[Example]) -> Batch:
    batch = Batch(*(torch.from_numpy(np.stack([getattr(e, name) for e in examples])) for name in Batch._fields))
    return batch._replace(
        masks=functional.avg_pool2d(batch.masks, MAP_STRIDE),
        coordinates=functional.avg_pool2d(batch.coordinates, MAP_STRIDE),
        pose_slack_deg=batch.pose_slack_deg.float(),
        distance_deg=batch.distance_deg.float(),
    )


def _losses(encoder: Encoder, batch: Batch) -> Losses:
    found: Encoding = encoder(batch.frame)
    masks = batch.masks.nan_to_num()
    # The CSP and the ventricle cover a cell or two, and would be lost among the empty ones.
    rarity = torch.tensor([1.0, 12.0, 12.0], device=masks.device)[:, None, None]
    mask_error = functional.binary_cross_entropy_with_logits(found.masks, masks, pos_weight=rarity, reduction="none")
    return {
        "plane": _cross_entropy(found.planes, batch.plane),
        "target": 0.4 * _cross_entropy(found.targets, batch.target),
        "pose": 2.5 * _pose_loss(found.features[:, POSE], batch) + 0.7 * _pose_loss(found.pooled_pose, batch),
        "distance": 1.5 * _regression(found.features[:, POSE].norm(dim=1), batch.distance_deg / POSE_UNIT_DEG, 0.15),
        "facing": 0.6 * _regression(found.features[:, FACING], batch.facing, 0.3),
        "coordinates": 5 * _regression(found.coordinates, batch.coordinates, 0.03, scale=(1, 2.5)),
        "masks": 3 * _mean_where_known(mask_error, batch.masks),
        "points": 0.25 * _heatmap_loss(found, batch.points)
        + 3 * _regression(found.features[:, POINTS], batch.points.flatten(1), 0.02),
        "faults": 4 * _regression(found.faults, batch.faults, 0.3),
    }


def _pose_loss(pose: Tensor, batch: Batch) -> Tensor:
    error_deg = (pose * POSE_UNIT_DEG - batch.pose_deg.nan_to_num()).abs() - batch.pose_slack_deg[:, None]
    return _mean_where_known(_huber(error_deg.relu() / POSE_UNIT_DEG, 0.15), batch.pose_deg)


def _heatmap_loss(found: Encoding, points: Tensor) -> Tensor:
    rows, columns = found.masks.shape[-2:]
    cells_away = (cell_centres(found.masks) - points.nan_to_num()[:, :, None]) * points.new_tensor([columns, rows])
    wanted = (-cells_away.square().sum(-1) / (2 * 0.6**2)).softmax(-1)
    return _mean_where_known(-(wanted * found.heatmaps).sum(-1), points[..., 0])


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    total = functional.cross_entropy(logits, labels, ignore_index=UNLABELLED, label_smoothing=0.03, reduction="sum")
    return total / (labels != UNLABELLED).sum().clamp(min=1)


def _regression(found: Tensor, truth: Tensor, knee: float, scale: Sequence[float] | None = None) -> Tensor:
    error = found - truth.nan_to_num()
    if scale is not None:
        error = error * error.new_tensor(scale)[:, None, None]
    return _mean_where_known(_huber(error, knee), truth)


def _huber(error: Tensor, knee: float) -> Tensor:
    return functional.smooth_l1_loss(error, torch.zeros_like(error), beta=knee, reduction="none")


def _mean_where_known(error: Tensor, truth: Tensor) -> Tensor:
    known = ~truth.isnan()
    return (error * known).sum() / known.sum().clamp(min=1)
