"""Gives the task predictor its start: the segmenter of the head, the CSP and the ventricle, on single frames."""

import copy
from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from sonoguide_trainer.corpus import Corpus
from sonoguide_trainer.examples import Example
from sonoguide_trainer.fitting import Losses, Workshop
from sonoguide_trainer.networks.heads import Segmenter
from sonoguide_trainer.networks.layers import Backbone
from sonoguide_trainer.recipe import fingerprint
from sonoguide_trainer.tables import Table, stacked


def train_landmarks(workshop: Workshop, corpus: Corpus, backbone: Backbone, encoder_key: str) -> Segmenter:
    recipe = corpus.recipe.landmarks
    torch.manual_seed(workshop.seed)
    segmenter = Segmenter(copy.deepcopy(backbone))
    segmenter.to(memory_format=torch.channels_last)
    examples = cache(lambda close_up: corpus.examples_of("task", close_up=close_up))

    def mostly_real_heads(rng: Generator) -> Example:
        if (kind := rng.random()) < 0.78:
            return examples(kind < 0.38).of_masked_still(rng)
        while np.isnan((example := examples(False).draw(rng)).masks).all():
            pass
        return example

    def draw(rng: Generator, count: int) -> Table:
        chosen = [mostly_real_heads(rng) for _ in range(count)]
        return stacked([{"frame": example.frame, "masks": example.masks} for example in chosen])

    key = fingerprint(encoder_key, recipe, corpus.recipe.skill.patient_share)
    workshop.fit("landmarks", key, segmenter, recipe, draw, _losses)
    return segmenter


def dice(found: Tensor, truth: Tensor) -> Tensor:
    """Over the last two dimensions. An absent landmark counts as 0, even when nothing is found."""
    return 2 * (found * truth).sum((-2, -1)) / (found + truth).sum((-2, -1)).clamp(min=1)


def pixel_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """For each frame, over its labelled landmarks. The two small ones would be lost among the empty pixels."""
    rarity = masks.new_tensor([1, 4, 4])[:, None, None]
    errors = nn.functional.binary_cross_entropy_with_logits(
        logits, masks.nan_to_num(), pos_weight=rarity, reduction="none"
    )
    return 8 * (errors.mean((-2, -1)) * ~masks[..., 0, 0].isnan()).mean(-1)


def _losses(segmenter: Segmenter, batch: Table) -> Losses:
    logits, truth = segmenter(batch["frame"]), batch["masks"].nan_to_num()
    found = logits.sigmoid() * ~batch["masks"][..., :1, :1].isnan()
    # Dice over the whole batch, so that a landmark drawn on a frame that has none is a fault too.
    overlap = dice(found.transpose(0, 1).flatten(1, 2), truth.transpose(0, 1).flatten(1, 2))
    has_head = truth[:, 0].amax((1, 2)) > 0.5
    return {
        "pixels": 1.5 * pixel_loss(logits, batch["masks"]).mean(),
        # Its logarithm keeps pulling when the overlap is tiny. Under plain Dice the CSP is never found.
        "dice": -(overlap + 0.002).log().mean(),
        # Frame by frame, so that a small head counts as much as a large one.
        "head": 3 * ((1 - dice(found[:, 0], truth[:, 0])) * has_head).mean(),
    }
