"""Trains the skill score without skill labels: it predicts how well the segmenter does on the frame."""

import hashlib
from functools import cache, partial

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from sonoguide_trainer.examples import Example, Examples, spoiled
from sonoguide_trainer.export import FrameModel
from sonoguide_trainer.fitting import Losses
from sonoguide_trainer.networks.heads import Head
from sonoguide_trainer.recipe import fingerprint
from sonoguide_trainer.stages.features import Features
from sonoguide_trainer.stages.landmarks import dice
from sonoguide_trainer.tables import Row, Table, random_rows


def train_skill(features: Features, landmarks_graph: bytes) -> nn.Module:
    workshop, corpus, recipe = features.workshop, features.corpus, features.corpus.recipe.skill
    segment = FrameModel(landmarks_graph)
    examples = cache(lambda: corpus.examples(size=corpus.recipe.landmarks.size))

    def make(rng: Generator) -> Row:
        example = _fully_masked(examples(), rng)
        overlap = dice(torch.from_numpy(segment(example.frame)), torch.from_numpy(example.masks))
        # A frame is worth no more than what is left of it, even if the segmenter can guess the rest.
        intact = 1 - np.nan_to_num(example.faults).max() ** 2
        return {"features": features.encode(example.frame), "score": overlap.mean().item() * intact}

    key = fingerprint(features.key, hashlib.sha256(landmarks_graph).hexdigest())
    table = workshop.collect("skill-features", key, recipe.examples, make)
    torch.manual_seed(workshop.seed)
    head = Head(1)
    workshop.fit("skill", fingerprint(key, recipe), head, recipe, partial(random_rows, table), _losses)
    return nn.Sequential(head, nn.Sigmoid())


def _fully_masked(examples: Examples, rng: Generator) -> Example:
    while True:
        if rng.random() < 0.5:
            example = examples.draw(rng)
        else:
            example = examples.of_masked_still(rng)
            example = spoiled(example, rng) if rng.random() < 0.4 else example
        if not np.isnan(example.masks).any():
            return example


def _losses(head: nn.Module, batch: Table) -> Losses:
    return {"score": 10 * nn.functional.mse_loss(head(batch["features"])[:, 0].sigmoid(), batch["score"])}
