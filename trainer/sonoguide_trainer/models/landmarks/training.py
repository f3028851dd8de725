"""Trains the segmenter on single frames. The skill stage then trains it further, as its task predictor."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, partial

import torch
from jaxtyping import Float
from numpy.random import Generator
from torch import Tensor, nn

from sonoguide.arrays import Pixels, Points
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.frames import Size
from sonoguide_trainer.batches import Columns, stacked
from sonoguide_trainer.keys import Key
from sonoguide_trainer.labels import LANDMARKS, OUTLINES, PLANES, SHAPES
from sonoguide_trainer.models.encoder.network import Encoder
from sonoguide_trainer.models.encoder.training import plane_loss
from sonoguide_trainer.models.landmarks.network import Segmenter, WithOpinion
from sonoguide_trainer.models.layers import cell_centres
from sonoguide_trainer.models.quantisation import rounded_weights
from sonoguide_trainer.models.runner import Losses, Runner
from sonoguide_trainer.recipe.losses import LandmarksLosses
from sonoguide_trainer.sampling.corpus import Corpus
from sonoguide_trainer.sampling.example import Example

Masks = Float[Tensor, "*frames landmarks rows columns"]

_LABEL_SMOOTHING = 0.02


def train_landmarks(
    runner: Runner, corpus: Corpus, encoder: Encoder, encoder_key: Key | None, start: Segmenter | None = None
) -> Segmenter:
    """Trains a segmenter that starts from a copy of the encoder's backbone, or from an earlier segmenter."""
    recipe = corpus.recipe.landmarks
    torch.manual_seed(runner.seed)
    segmenter = Segmenter(copy.deepcopy(encoder.backbone), LANDMARKS, PLANES)
    if start is not None:
        segmenter.start_from(start)
    segmenter.to(memory_format=torch.channels_last)
    locate = partial(_likeliest_outline, encoder, corpus.recipe.encoder.size)
    whole = cache(partial(corpus.examples_for, "task"))
    close = cache(partial(corpus.examples_for, "task", locate=locate))

    def example(rng: Generator) -> Example:
        kind = recipe.sampling.choose(rng)
        if kind in ("close_up", "whole_still"):
            return (close if kind == "close_up" else whole)().from_masked_still(rng)
        if kind == "plane_slice":
            return whole().near_a_plane(rng)
        either = close if rng.random() < 0.5 else whole
        if kind == "any_still":
            return either().from_any_still(rng)
        return either().distractor(rng) if kind == "look_alike" else whole().draw(rng)

    def draw(rng: Generator, count: int) -> Columns:
        chosen = [example(rng) for _ in range(count)]
        return stacked([{"frame": each.frame, "masks": each.masks, "planes": each.planes} for each in chosen])

    def losses(model: nn.Module, batch: Columns) -> Losses:
        masks, planes = model(batch["frame"])
        opinion = recipe.losses.plane * plane_loss(planes, batch["planes"], _LABEL_SMOOTHING)
        return {**mask_losses(LANDMARKS, recipe.losses, masks, batch["masks"]), "plane": opinion}

    settings = {"landmarks": recipe, "patient_share": corpus.recipe.skill.patient_share, **corpus.frame_settings}
    started = start and [weight.sum().item() for weight in start.parameters()]
    key = Key("landmarks", corpus.key(), settings, model=started, after=encoder_key)
    assert segmenter.opinion is not None
    faster: dict[nn.Module, float] = dict.fromkeys([segmenter.decoder, segmenter.opinion], recipe.head_rate_ratio)
    with rounded_weights(segmenter) if corpus.recipe.encoder.eight_bit else nullcontext():
        runner.fit("landmarks", key, WithOpinion(segmenter), recipe, draw, losses, faster)
    return segmenter


@torch.no_grad()
def _likeliest_outline(encoder: Encoder, size: Size, pixels: Pixels) -> Points:
    """Returns the points that the encoder most takes for an anatomy, where the service would look closer."""
    crop = Crop.whole(pixels)
    masks = encoder(torch.from_numpy(crop.prepare(pixels, size))[None]).masks[0, OUTLINES].sigmoid()
    mask = masks[masks.amax((1, 2)).argmax()]
    return crop.to_pixels(cell_centres(mask)[mask.flatten() >= mask.max() / 2].numpy())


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
    """Returns the losses on a batch of single frames, for a network that gives only masks."""
    return mask_losses(landmarks, weights, segmenter(batch["frame"]), batch["masks"])


def mask_losses(landmarks: Sequence[str], weights: LandmarksLosses, logits: Masks, masks: Masks) -> Losses:
    """Returns the losses of single frames' masks, which are those of `landmarks`."""
    outlines = [index for index, name in enumerate(landmarks) if SHAPES[name] != "region"]
    truth = masks.nan_to_num()
    found = logits.sigmoid() * ~masks[..., :1, :1].isnan()
    # Dice over the whole batch, so that a landmark drawn on a frame that has none is a fault too.
    overlap = dice(found.transpose(0, 1).flatten(1, 2), truth.transpose(0, 1).flatten(1, 2))
    has_outline = truth[:, outlines].amax((2, 3)) > 0.5
    return {
        "pixels": weights.pixels * pixel_loss(logits, masks, landmarks, weights.small_landmark_pixel).mean(),
        # Its logarithm keeps pulling when the overlap is tiny. Under plain Dice the CSP is never found.
        "dice": -weights.dice * ((overlap + 0.002).log() * (truth.amax((0, 2, 3)) > 0.5)).mean(),
        # Frame by frame, so that a small anatomy counts as much as a large one.
        "outlines": weights.outlines * ((1 - dice(found[:, outlines], truth[:, outlines])) * has_outline).sum(1).mean(),
    }
