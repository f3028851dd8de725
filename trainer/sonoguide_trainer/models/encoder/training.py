"""Trains the encoder on all of its tasks together: planes, masks, points, pose, target and faults."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from sonoguide.releases.contract import POSE_UNIT_DEG, Layout
from sonoguide_trainer.keys import Key, Part, graph_digest
from sonoguide_trainer.labels import LANDMARKS, SHAPES
from sonoguide_trainer.models.earlier_checkpoints import start_encoder_from, start_encoder_from_graph
from sonoguide_trainer.models.encoder.network import FLAGS, MAP_STRIDE, Encoder, Encoding
from sonoguide_trainer.models.layers import cell_centres
from sonoguide_trainer.models.quantisation import rounded_weights
from sonoguide_trainer.models.runner import Losses, Runner
from sonoguide_trainer.recipe.losses import EncoderLosses
from sonoguide_trainer.sampling.corpus import Corpus
from sonoguide_trainer.sampling.example import UNLABELLED, Example
from sonoguide_trainer.sampling.frame_sampler import FrameSampler

_IMPLIED_CHANCE = 0.9  # that an expert's still of a plane shows a landmark which no one has marked on it
_STATISTICS_FRAMES = 256
_SHAFT_GAIN = 3.0  # a bone fills at most a third of a cell, and would never count as present


class Batch(NamedTuple):
    """A batch of `Example` fields. NaN marks a label that is not known."""

    frame: Tensor
    masks: Tensor
    coordinates: Tensor
    planes: Tensor
    target: Tensor
    pose_deg: Tensor
    pose_slack_deg: Tensor
    distance_deg: Tensor
    facing: Tensor
    points: Tensor
    faults: Tensor
    upside_down: Tensor
    implied: Tensor
    early: Tensor
    other_mode: Tensor


def train_encoder(runner: Runner, corpus: Corpus, start: Path | bytes | None = None) -> tuple[Encoder, Key | None]:
    """Trains each phase in turn, and returns the encoder and its last phase's key.

    It starts from `start` if that is given, which is a checkpoint or a release's graph.
    """
    recipe = corpus.recipe.encoder
    corpus.key()  # this reports a mistake in the data before a backbone is downloaded
    torch.manual_seed(runner.seed)
    encoder = Encoder(recipe)
    if isinstance(start, Path):
        start_encoder_from(start, encoder)
    elif start is not None:
        first = _draw(corpus.examples(phase=recipe.phases[0]), runner.rng("batch statistics"), _STATISTICS_FRAMES)
        start_encoder_from_graph(start, encoder, first.frame)
    started = graph_digest(start.read_bytes() if isinstance(start, Path) else start) if start else None
    encoder.to(memory_format=torch.channels_last)
    shared = {"encoder": Part(recipe, without={"phases", "eight_bit"}), "sampling": corpus.recipe.sampling}
    losses = partial(_losses, encoder.layout, recipe.losses)
    key = None
    for number, phase in enumerate(recipe.phases, start=1):
        encoder.backbone.freeze(phase.frozen_stages or recipe.frozen_stages)
        examples = corpus.examples(phase=phase)
        is_rounded = recipe.eight_bit and number == len(recipe.phases)
        settings = {**shared, "phase": phase, "rounded": is_rounded}
        key = Key("encoder", corpus.key(phase.without), settings, model=started, after=key)
        with rounded_weights(encoder) if is_rounded else nullcontext():
            runner.fit(f"encoder-{number}", key, encoder, phase, partial(_draw, examples), losses)
    return encoder, key


def _draw(examples: FrameSampler, rng: Generator, count: int) -> Batch:
    return _collate([examples.draw(rng) for _ in range(count)])


def _collate(examples: Sequence[Example]) -> Batch:
    batch = Batch(*(torch.from_numpy(np.stack([getattr(e, name) for e in examples])) for name in Batch._fields))
    gains = torch.tensor([_SHAFT_GAIN if SHAPES[name] == "shaft" else 1 for name in LANDMARKS])[:, None, None]
    return batch._replace(
        masks=(gains * functional.avg_pool2d(batch.masks, MAP_STRIDE)).clamp(max=1),
        coordinates=functional.avg_pool2d(batch.coordinates, MAP_STRIDE),
        pose_slack_deg=batch.pose_slack_deg.float(),
        distance_deg=batch.distance_deg.float(),
        upside_down=batch.upside_down.float(),
        early=batch.early.float(),
        other_mode=batch.other_mode.float(),
    )


def _losses(layout: Layout, weights: EncoderLosses, encoder: Encoder, batch: Batch) -> Losses:
    found: Encoding = encoder(batch.frame)
    pose = found.features[:, layout["pose"]]
    upside_down, early, other_mode = (found.features[:, layout[name].start] for name in FLAGS)
    return {
        "plane": weights.plane * plane_loss(found.planes, batch.planes, weights.label_smoothing),
        "target": weights.target * _cross_entropy(found.targets, batch.target, weights.label_smoothing),
        "pose": weights.pose * _pose_loss(pose, batch) + weights.pooled_pose * _pose_loss(found.pooled_pose, batch),
        "distance": weights.distance * _regression(pose.norm(dim=1), batch.distance_deg / POSE_UNIT_DEG, 0.15),
        "facing": weights.facing * _regression(found.features[:, layout["facing"]], batch.facing, 0.3),
        "coordinates": weights.coordinates * _regression(found.coordinates, batch.coordinates, 0.03, scale=(1, 2.5)),
        "masks": weights.masks * _mask_loss(found.masks, batch.masks, weights),
        "presence": weights.presence * _presence_loss(found.masks, batch.masks, batch.implied),
        "points": weights.heatmaps * _heatmap_loss(found, batch.points)
        + weights.points * _regression(found.features[:, layout["points"]], batch.points.flatten(1), 0.02),
        "faults": weights.faults * _regression(found.features[:, layout["faults"]], batch.faults, 0.3),
        "upside_down": weights.upside_down * _yes_or_no(upside_down, batch.upside_down),
        "early": weights.early * _yes_or_no(early, batch.early),
        "other_mode": weights.other_mode * _yes_or_no(other_mode, batch.other_mode),
    }


def plane_loss(logits: Tensor, allowed: Tensor, smoothing: float) -> Tensor:
    """Counts any allowed label as right. A little smoothing stops the features from growing apart without end."""
    log_shares = logits.log_softmax(1)
    errors = -log_shares.masked_fill(~allowed, -torch.inf).logsumexp(1) * (1 - smoothing) - smoothing * log_shares.mean(
        1
    )
    labelled = ~allowed.all(1)
    return (errors * labelled).sum() / labelled.sum().clamp(min=1)


def _mask_loss(logits: Tensor, masks: Tensor, weights: EncoderLosses) -> Tensor:
    by_shape = {"ellipse": 1, "shaft": weights.shaft_pixel, "region": weights.region_pixel}
    rarity = masks.new_tensor([by_shape[SHAPES[name]] for name in LANDMARKS])[:, None, None]
    errors = functional.binary_cross_entropy_with_logits(
        logits, masks.nan_to_num(), pos_weight=rarity, reduction="none"
    )
    return _mean_where_known(errors, masks)


def _presence_loss(logits: Tensor, masks: Tensor, implied: Tensor) -> Tensor:
    """Trains each mask's peak, which is served as its landmark's visibility. A barely cut landmark is ignored."""
    peaks = masks.amax((2, 3))
    present = torch.where((peaks > 0) & (peaks < 0.3), torch.nan, (peaks > 0).float() + 0 * peaks)
    return _yes_or_no(logits.amax((2, 3)), torch.where(peaks.isnan(), _IMPLIED_CHANCE * implied, present))


def _yes_or_no(logits: Tensor, truth: Tensor) -> Tensor:
    errors = functional.binary_cross_entropy_with_logits(logits, truth.nan_to_num(), reduction="none")
    return _mean_where_known(errors, truth)


def _pose_loss(pose: Tensor, batch: Batch) -> Tensor:
    error_deg = (pose * POSE_UNIT_DEG - batch.pose_deg.nan_to_num()).abs() - batch.pose_slack_deg[:, None]
    return _mean_where_known(_huber(error_deg.relu() / POSE_UNIT_DEG, 0.15), batch.pose_deg)


def _heatmap_loss(found: Encoding, points: Tensor) -> Tensor:
    rows, columns = found.masks.shape[-2:]
    cells_away = (cell_centres(found.masks) - points.nan_to_num()[:, :, None]) * points.new_tensor([columns, rows])
    wanted = (-cells_away.square().sum(-1) / (2 * 0.6**2)).softmax(-1)
    return _mean_where_known(-(wanted * found.heatmaps).sum(-1), points[..., 0])


def _cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    total = functional.cross_entropy(
        logits, labels, ignore_index=UNLABELLED, label_smoothing=smoothing, reduction="sum"
    )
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
