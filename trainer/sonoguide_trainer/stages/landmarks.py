"""Trains the segmenter of the head, the CSP and the ventricle."""

import copy
from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from sonoguide_trainer.corpus import Corpus
from sonoguide_trainer.examples import Example, Examples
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
    examples = cache(lambda: corpus.examples(size=recipe.size))

    def draw(rng: Generator, count: int) -> Table:
        chosen = [_mostly_real_heads(examples(), rng) for _ in range(count)]
        return stacked([{"frame": example.frame, "masks": example.masks} for example in chosen])

    workshop.fit("landmarks", fingerprint(encoder_key, recipe), segmenter, recipe, draw, _losses)
    return segmenter


def dice(found: Tensor, truth: Tensor) -> Tensor:
    """Over the last two dimensions. An absent landmark counts as 0, even when nothing is found."""
    return 2 * (found * truth).sum((-2, -1)) / (found + truth).sum((-2, -1)).clamp(min=1)


def _mostly_real_heads(examples: Examples, rng: Generator) -> Example:
    if rng.random() < 0.7:
        return examples.of_masked_still(rng)
    while np.isnan((example := examples.draw(rng)).masks).all():
        pass
    return example


def _losses(segmenter: Segmenter, batch: Table) -> Losses:
    logits, truth = segmenter(batch["frame"]), batch["masks"].nan_to_num()
    labelled = ~batch["masks"][:, :, 0, 0].isnan()
    rarity = truth.new_tensor([1, 4, 4])[:, None, None]
    pixels = nn.functional.binary_cross_entropy_with_logits(logits, truth, pos_weight=rarity, reduction="none")
    # Dice over the whole batch, so that a landmark drawn on a frame that has none is a fault too.
    found = logits.sigmoid() * labelled[..., None, None]
    overlap = dice(found.transpose(0, 1).flatten(1, 2), truth.transpose(0, 1).flatten(1, 2))
    # Its logarithm keeps pulling when the overlap is tiny. Under plain Dice the CSP is never found.
    return {"pixels": 8 * pixels.mean((2, 3))[labelled].mean(), "dice": -(overlap + 0.002).log().mean()}
