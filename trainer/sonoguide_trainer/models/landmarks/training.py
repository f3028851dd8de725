"""Trains the segmenter on single frames. The skill stage then trains it further, as its task predictor."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, partial

import numpy as np
import torch
from jaxtyping import Float
from numpy.random import Generator
from torch import Tensor, nn

from sonoguide_trainer.batches import Columns, stacked
from sonoguide_trainer.keys import Key
from sonoguide_trainer.labels import LANDMARKS, OUTLINES, SHAPES
from sonoguide_trainer.models.landmarks.network import Segmenter
from sonoguide_trainer.models.layers import Backbone
from sonoguide_trainer.models.quantisation import rounded_weights
from sonoguide_trainer.models.runner import Losses, Runner
from sonoguide_trainer.recipe.losses import LandmarksLosses
from sonoguide_trainer.sampling.corpus import Corpus
from sonoguide_trainer.sampling.example import Example

Masks = Float[Tensor, "*frames landmarks rows columns"]


def train_landmarks(runner: Runner, corpus: Corpus, backbone: Backbone, encoder_key: Key | None) -> Segmenter:
    """Trains a segmenter that starts from a copy of the encoder's `backbone`."""
    recipe = corpus.recipe.landmarks
    torch.manual_seed(runner.seed)
    segmenter = Segmenter(copy.deepcopy(backbone), LANDMARKS)
    segmenter.to(memory_format=torch.channels_last)
    examples = cache(lambda close_up: corpus.examples_for("task", close_up=close_up))

    def mostly_outlined(rng: Generator) -> Example:
        if (kind := recipe.sampling.choose(rng)) != "any_frame":
            return examples(kind == "close_up").from_masked_still(rng)
        while np.isnan((example := examples(False).draw(rng)).masks).all():
            pass
        return example

    def draw(rng: Generator, count: int) -> Columns:
        chosen = [mostly_outlined(rng) for _ in range(count)]
        return stacked([{"frame": example.frame, "masks": example.masks} for example in chosen])

    settings = {"landmarks": recipe, "patient_share": corpus.recipe.skill.patient_share, **corpus.frame_settings}
    key = Key("landmarks", corpus.key(), settings, after=encoder_key)
    with rounded_weights(segmenter) if corpus.recipe.encoder.eight_bit else nullcontext():
        runner.fit("landmarks", key, segmenter, recipe, draw, partial(segmentation_losses, LANDMARKS, recipe.losses))
    return segmenter


def dice(
    found: Float[Tensor, "*masks rows columns"], truth: Float[Tensor, "*masks rows columns"]
) -> Float[Tensor, " *masks"]:
    """Returns the Dice over the last two dimensions. An absent landmark gives 0, even when nothing is found."""
    return 2 * (found * truth).sum((-2, -1)) / (found + truth).sum((-2, -1)).clamp(min=1)


def pixel_loss(logits: Masks, masks: Masks, landmarks: Sequence[str], small_weight: float) -> Float[Tensor, " *frames"]:
    """Returns each frame's cross-entropy over its labelled landmarks.

    A pixel of a bone or a small landmark counts `small_weight` times, or the empty pixels would swamp it.
    """
    rarity = masks.new_tensor([1 if SHAPES[name] == "ellipse" else small_weight for name in landmarks])[:, None, None]
    errors = nn.functional.binary_cross_entropy_with_logits(
        logits, masks.nan_to_num(), pos_weight=rarity, reduction="none"
    )
    return 8 / 3 * (errors.mean((-2, -1)) * ~masks[..., 0, 0].isnan()).sum(-1)


def segmentation_losses(
    landmarks: Sequence[str], weights: LandmarksLosses, segmenter: nn.Module, batch: Columns
) -> Losses:
    """Returns the losses on a batch of single frames, whose masks are those of `landmarks`."""
    outlines = [index for index, name in enumerate(landmarks) if LANDMARKS.index(name) in OUTLINES]
    logits = segmenter(batch["frame"])
    truth = batch["masks"].nan_to_num()
    found = logits.sigmoid() * ~batch["masks"][..., :1, :1].isnan()
    # Dice over the whole batch, so that a landmark drawn on a frame that has none is a fault too.
    overlap = dice(found.transpose(0, 1).flatten(1, 2), truth.transpose(0, 1).flatten(1, 2))
    has_outline = truth[:, outlines].amax((2, 3)) > 0.5
    return {
        "pixels": weights.pixels * pixel_loss(logits, batch["masks"], landmarks, weights.small_landmark_pixel).mean(),
        # Its logarithm keeps pulling when the overlap is tiny. Under plain Dice the CSP is never found.
        "dice": -weights.dice * ((overlap + 0.002).log() * (truth.amax((0, 2, 3)) > 0.5)).mean(),
        # Frame by frame, so that a small anatomy counts as much as a large one.
        "outlines": weights.outlines * ((1 - dice(found[:, outlines], truth[:, outlines])) * has_outline).sum(1).mean(),
    }
