"""Bi-level training of the task and skill predictors: each learns on its own patients while the other is held fixed."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sonoguide.arrays import Floats, Pixels
from sonoguide_trainer.batches import Columns, Row, stacked
from sonoguide_trainer.keys import Key, Part
from sonoguide_trainer.labels import LANDMARKS
from sonoguide_trainer.models.landmarks.training import dice, pixel_loss
from sonoguide_trainer.models.runner import Losses, Runner
from sonoguide_trainer.models.skill.network import landmark_weights
from sonoguide_trainer.models.skill.pairs import SkillPair, counted_mean
from sonoguide_trainer.recipe import Bilevel, Weighting
from sonoguide_trainer.sampling.sequences import SequenceSampler

Draw = Callable[[Generator, int], Columns]

_MIN_AREA = 0.003  # the smallest share of the frame; an absent landmark would otherwise have an infinite weight


@dataclass(frozen=True)
class WindowSampler:
    """Draws batches of windows from one group of patients."""

    scans: SequenceSampler
    pair: SkillPair
    encode: Callable[[Pixels], Floats] | None  # for a skill predictor that reads the shared encoder

    def __call__(self, rng: Generator, count: int) -> Columns:
        rows: list[Row] = []
        layers = [LANDMARKS.index(name) for name in self.pair.landmarks]
        for scan in (self.scans.draw(rng) for _ in range(count)):
            pictures, masks = scan.window(self.pair.definition, rng)
            features = np.stack([self.encode(picture) if self.encode else np.empty(0) for picture in pictures])
            weights = landmark_weights(scan.plane, self.pair.landmarks)
            rows.append(
                {
                    "frames": pictures,
                    "masks": masks[:, layers],
                    "weights": weights,
                    "features": features,
                    "label": scan.label,
                }
            )
        return stacked(rows)


def train_pair(
    runner: Runner,
    key: Key,
    pair: SkillPair,
    recipe: Bilevel,
    task: Draw,
    skill: Draw,
    check: Draw,
) -> None:
    """Trains both predictors, and keeps the round with the lowest skill error on `check`.

    `task` and `skill` draw each predictor's windows. `check` draws from the task predictor's patients.
    """
    # These only choose among the rounds, so a run with more rounds goes on from the ones that it has.
    trained_by = set(Bilevel.model_fields) - {"rounds", "burn_in_rounds", "selection_batches"}
    key = Key("bilevel", recipe={"bilevel": Part(recipe, only=trained_by)}, after=key)
    checks = [check(runner.rng("selection", number), recipe.batch_size) for number in range(recipe.selection_batches)]
    min_error = np.inf
    best = None

    def draw(rng: Generator, count: int) -> dict[str, Columns]:
        return {"task": task(rng, count), "skill": skill(rng, count)}

    for number in range(1, recipe.rounds + 1):
        losses = partial(_losses, pair, recipe)
        runner.fit(f"bilevel-{number}", key, pair, recipe, draw, losses, faster={pair.skill: recipe.skill_rate_ratio})
        with torch.no_grad():
            errors = [pair.score(b["frames"], b["features"], b["weights"])[0] - _true_skill(pair, b)[0] for b in checks]
        error = torch.cat(errors).square().mean().item()
        runner.console.print(f"bilevel-{number}: the skill predictor's mean squared error is {error:.4f}")
        if number > recipe.burn_in_rounds and error < min_error:
            min_error = error
            best = copy.deepcopy(pair.state_dict())
    if best is not None:
        pair.load_state_dict(best)


def train_supervised(
    runner: Runner, key: Key, pair: SkillPair, recipe: Bilevel, labelled: WindowSampler, span: tuple[float, float]
) -> None:
    """Trains the baseline, whose skill predictor learns the user's label, scaled from `span` to between 0 and 1."""

    def losses(trained: SkillPair, batch: Columns) -> Losses:
        _, scores, _ = trained(batch["frames"][:1], batch["frames"], batch["features"], batch["weights"])
        return {"label": (scores - (batch["label"] - span[0]) / (span[1] - span[0])).square().mean()}

    pair.task.requires_grad_(False)
    schedule = recipe.model_copy(update={"steps": recipe.steps * recipe.rounds})
    runner.fit("supervised", key, pair, schedule, labelled, losses, faster={pair.skill: recipe.skill_rate_ratio})


def normalised(scores: Tensor, weighting: Weighting) -> Tensor:
    """Turns a batch's skill scores into weights for the task's loss."""
    if weighting == "rank":
        return (scores.argsort().argsort() + 1) / len(scores)
    spread = scores.max() - scores.min()
    return (scores - scores.min()) / spread if spread > 0 and weighting == "minmax" else torch.ones_like(scores)


def generalised_dice_loss(found: Tensor, masks: Tensor) -> Tensor:
    """Returns each frame's loss. A landmark's weight is the inverse square of its area, or 0 if it is unlabelled."""
    truth = masks.nan_to_num()
    weights = ~masks[..., 0, 0].isnan() / truth.mean((-2, -1)).clamp(min=_MIN_AREA).square()
    shared, total = ((weights * area.mean((-2, -1))).sum(-1) for area in (found * truth, found + truth))
    return 1 - (2 * shared + 1) / (total + 1)


def overlap_error(predicted: Tensor, overlaps: Tensor) -> Tensor:
    """Returns the mean squared error of predicted Dice. That of an unlabelled landmark is NaN, and counts as none."""
    return ((predicted - overlaps.nan_to_num()) * ~overlaps.isnan()).square().mean()


@torch.no_grad()
def _true_skill(pair: SkillPair, batch: Columns) -> tuple[Tensor, Tensor]:
    """Returns each window's true skill, the paper's 1 − L, and the Dice of each landmark in each frame."""
    overlaps = dice(pair.segment(batch["frames"]).sigmoid().round(), batch["masks"])
    return counted_mean((overlaps.nan_to_num() * batch["weights"][:, None]).sum(-1), pair.definition), overlaps


def _losses(pair: SkillPair, recipe: Bilevel, trained: SkillPair, batch: dict[str, Columns]) -> Losses:
    """Returns both predictors' losses. Neither has a gradient in the other network: the first-order approximation."""
    task = batch["task"]
    skill = batch["skill"]
    pair.eval()
    with torch.no_grad():
        weights = normalised(pair.score(task["frames"], task["features"], task["weights"])[0], recipe.weighting)
        truth, overlaps = _true_skill(pair, skill)
    pair.train()
    logits, scores, parts = trained(task["frames"], skill["frames"], skill["features"], skill["weights"])
    terms = recipe.losses
    dice_losses = terms.dice * generalised_dice_loss(logits.sigmoid(), task["masks"])
    pixel_losses = terms.pixels * pixel_loss(logits, task["masks"], pair.landmarks, terms.small_landmark_pixel)
    losses = {
        "task": (weights * (dice_losses + pixel_losses).mean(1)).mean(),
        "window_skill": terms.window_skill * (scores - truth).square().mean(),
    }
    return losses if parts is None else losses | {"frame_dice": terms.frame_dice * overlap_error(parts, overlaps)}
