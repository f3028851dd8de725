"""First-order bi-level training: each predictor takes a step on its own patients, holding the other fixed."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sonoguide.release import SkillDefinition
from sonoguide.vocabulary import Floats, Pixels
from sonoguide_trainer.fitting import Losses, Workshop
from sonoguide_trainer.networks.skill_pair import SkillPair, counted_mean
from sonoguide_trainer.recipe import Bilevel, Weighting
from sonoguide_trainer.sequences import Scans
from sonoguide_trainer.stages.landmarks import dice, pixel_loss
from sonoguide_trainer.tables import Row, Table, stacked

_LEAST_AREA = 0.003  # of the frame; an absent landmark would otherwise have an infinite weight


@dataclass(frozen=True)
class Windows:
    """Draws batches of windows from one group of patients."""

    scans: Scans
    definition: SkillDefinition
    encode: Callable[[Pixels], Floats] | None  # for a skill predictor that reads the shared encoder

    def __call__(self, rng: Generator, count: int) -> Table:
        rows: list[Row] = []
        for scan in (self.scans.draw(rng) for _ in range(count)):
            pictures, masks = scan.window(self.definition, rng)
            features = np.stack([self.encode(picture) if self.encode else np.empty(0) for picture in pictures])
            rows.append({"frames": pictures, "masks": masks, "features": features, "label": scan.label})
        return stacked(rows)


def train_pair(
    workshop: Workshop, key: str, pair: SkillPair, recipe: Bilevel, task: Windows, skill: Windows, check: Windows
) -> None:
    """Keeps the round whose skill predictor errs least on `check`, which holds the task predictor's patients."""
    checks = [check(workshop.rng("selection", number), recipe.batch_size) for number in range(recipe.selection_batches)]
    least, best = np.inf, None

    def draw(rng: Generator, count: int) -> dict[str, Table]:
        return {"task": task(rng, count), "skill": skill(rng, count)}

    for number in range(1, recipe.rounds + 1):
        losses = partial(_losses, pair, recipe.weighting)
        workshop.fit(f"bilevel-{number}", key, pair, recipe, draw, losses, faster={pair.skill: recipe.skill_rate_ratio})
        with torch.no_grad():
            errors = [pair.score(b["frames"], b["features"])[0] - _true_skill(pair, b)[0] for b in checks]
        error = torch.cat(errors).square().mean().item()
        workshop.console.print(f"bilevel-{number}: the skill predictor's mean squared error is {error:.4f}")
        if number > recipe.burn_in_rounds and error < least:
            least, best = error, copy.deepcopy(pair.state_dict())
    if best is not None:
        pair.load_state_dict(best)


def train_supervised(
    workshop: Workshop, key: str, pair: SkillPair, recipe: Bilevel, labelled: Windows, span: tuple[float, float]
) -> None:
    """The baseline: the skill predictor regresses the user's label, scaled from its `span` to 0 and 1."""

    def losses(trained: SkillPair, batch: Table) -> Losses:
        _, scores, _ = trained(batch["frames"][:1], batch["frames"], batch["features"])
        return {"label": (scores - (batch["label"] - span[0]) / (span[1] - span[0])).square().mean()}

    pair.task.requires_grad_(False)
    schedule = recipe.model_copy(update={"steps": recipe.steps * recipe.rounds})
    workshop.fit("supervised", key, pair, schedule, labelled, losses, faster={pair.skill: recipe.skill_rate_ratio})


def normalised(scores: Tensor, weighting: Weighting) -> Tensor:
    """Within a batch, for training only."""
    if weighting == "rank":
        return (scores.argsort().argsort() + 1) / len(scores)
    spread = scores.max() - scores.min()
    return (scores - scores.min()) / spread if spread > 0 else torch.ones_like(scores)


def generalised_dice_loss(found: Tensor, masks: Tensor) -> Tensor:
    """For each frame. A landmark weighs the inverse square of its area, and nothing if it is unlabelled."""
    truth = masks.nan_to_num()
    weights = ~masks[..., 0, 0].isnan() / truth.mean((-2, -1)).clamp(min=_LEAST_AREA).square()
    shared, total = ((weights * area.mean((-2, -1))).sum(-1) for area in (found * truth, found + truth))
    return 1 - (2 * shared + 1) / (total + 1)


@torch.no_grad()
def _true_skill(pair: SkillPair, batch: Table) -> tuple[Tensor, Tensor]:
    """1 − L for each window, and the Dice of each of its frames' landmarks."""
    overlaps = dice(pair.segment(batch["frames"]).sigmoid().round(), batch["masks"])
    return counted_mean(overlaps.mean(-1), pair.definition), overlaps


def _losses(pair: SkillPair, weighting: Weighting, trained: SkillPair, batch: dict[str, Table]) -> Losses:
    """No gradient passes from either loss to the other's network: that is the first-order approximation."""
    task, skill = batch["task"], batch["skill"]
    pair.eval()
    with torch.no_grad():
        weights = normalised(pair.score(task["frames"], task["features"])[0], weighting)
        truth, overlaps = _true_skill(pair, skill)
    pair.train()
    logits, scores, parts = trained(task["frames"], skill["frames"], skill["features"])
    frame_losses = generalised_dice_loss(logits.sigmoid(), task["masks"]) + 3 * pixel_loss(logits, task["masks"])
    losses = {"task": (weights * frame_losses.mean(1)).mean(), "skill": (scores - truth).square().mean()}
    return losses if parts is None else losses | {"parts": (parts - overlaps).square().mean()}
