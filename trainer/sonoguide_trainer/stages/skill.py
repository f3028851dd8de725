"""Trains the skill score without skill labels: it predicts how well the segmenter does."""

import hashlib
from functools import cache, partial

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from sonoguide_trainer.examples import Example, Examples, spoiled
from sonoguide_trainer.export import FrameModel, export_landmarks
from sonoguide_trainer.fitting import Losses
from sonoguide_trainer.networks.heads import Segmenter, SkillHead
from sonoguide_trainer.networks.skill_pair import SharedPair
from sonoguide_trainer.recipe import fingerprint
from sonoguide_trainer.stages.bilevel import Windows, train_pair
from sonoguide_trainer.stages.features import Features
from sonoguide_trainer.stages.landmarks import dice
from sonoguide_trainer.tables import Row, Table, random_rows


def train_skill(features: Features, segmenter: Segmenter, fault_reader: Table) -> SharedPair:
    """Trains the segmenter on, too."""
    corpus, recipe = features.corpus, features.corpus.recipe.skill
    head, key = _started_head(features, segmenter, fault_reader)
    pair = SharedPair(recipe.window, segmenter, head)
    windows = (Windows(scans, recipe.window, features.encode) for scans in corpus.bilevel_scans())
    train_pair(features.workshop, fingerprint(key, recipe, corpus.clips_key()), pair, recipe.bilevel, *windows)
    return pair


def _started_head(features: Features, segmenter: Segmenter, fault_reader: Table) -> tuple[SkillHead, str]:
    """Solves the upper level once on cached frames. Alternating steps alone would take a hundred times as long."""
    workshop, corpus, recipe = features.workshop, features.corpus, features.corpus.recipe.skill
    graph = export_landmarks(segmenter, corpus.recipe.landmarks.size)
    segment, examples = FrameModel(graph), cache(partial(corpus.examples_of, "skill"))

    def make(rng: Generator) -> Row:
        example = _fully_masked(examples(), rng)
        return {
            "features": features.encode(example.frame),
            "overlaps": dice(torch.from_numpy(segment(example.frame)).round(), torch.from_numpy(example.masks)),
            "fault": np.nan_to_num(example.faults).max(),
        }

    key = fingerprint(features.key, hashlib.sha256(graph).hexdigest(), recipe.patient_share)
    table = workshop.collect("skill-features", key, recipe.examples, make)
    torch.manual_seed(workshop.seed)
    head, key = SkillHead(), fingerprint(key, recipe.model_dump(exclude={"window", "bilevel"}))
    head.faults.load_state_dict(fault_reader)
    workshop.fit("skill", key, head, recipe, partial(random_rows, table), partial(_losses, recipe.fault_penalty))
    return head, key


def _fully_masked(examples: Examples, rng: Generator) -> Example:
    while True:
        if rng.random() < 0.4:
            example = examples.draw(rng)
        else:
            example = examples.of_masked_still(rng)
            while rng.random() < 0.45:
                example = spoiled(example, rng)
        if not np.isnan(example.masks).any():
            return example


def _losses(fault_penalty: float, head: SkillHead, batch: Table) -> Losses:
    # A frame is worth no more than what is left of it, even if the segmenter can guess the rest.
    wanted = batch["overlaps"] * (1 - fault_penalty * batch["fault"][:, None])
    return {"parts": 10 * nn.functional.mse_loss(head(batch["features"]), wanted)}
