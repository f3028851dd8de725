"""Trains the skill score with no skill labels: it learns to predict how well the segmenter does."""

from functools import cache, partial

import numpy as np
import torch
from numpy.random import Generator

from sonoguide_trainer.batches import Columns, Row, random_rows
from sonoguide_trainer.keys import Key, Part, graph_digest
from sonoguide_trainer.labels import OUTLINES
from sonoguide_trainer.models.encoder.features import Features
from sonoguide_trainer.models.graphs import FrameModel
from sonoguide_trainer.models.landmarks.network import Segmenter, export_segmenter
from sonoguide_trainer.models.landmarks.training import dice
from sonoguide_trainer.models.runner import Losses
from sonoguide_trainer.models.skill.bilevel import WindowSampler, overlap_error, train_pair
from sonoguide_trainer.models.skill.network import SkillHead
from sonoguide_trainer.models.skill.pairs import SharedPair
from sonoguide_trainer.recipe import SkillRecipe
from sonoguide_trainer.recipe.sampling import SkillSampling
from sonoguide_trainer.sampling.example import Example
from sonoguide_trainer.sampling.frame_sampler import FrameSampler


def train_skill(features: Features, segmenter: Segmenter) -> SharedPair:
    """Trains the skill head, and then trains it and the segmenter together."""
    corpus = features.corpus
    recipe = features.corpus.recipe.skill
    head, key = _pretrained_head(features, segmenter)
    pair = SharedPair(recipe.window, segmenter, head)
    windows = (WindowSampler(scans, pair, features.encode) for scans in corpus.bilevel_scans(recipe.bilevel.sampling))
    key = Key("windows", corpus.clips_key(), {"skill": Part(recipe, only={"window"})}, after=key)
    train_pair(features.runner, key, pair, recipe.bilevel, *windows)
    return pair


def _pretrained_head(features: Features, segmenter: Segmenter) -> tuple[SkillHead, Key]:
    """Trains the head alone on cached frames. Bi-level steps alone would take a hundred times as long."""
    runner = features.runner
    corpus = features.corpus
    recipe = features.corpus.recipe.skill
    graph = export_segmenter(segmenter, corpus.recipe.landmarks.size)
    segment = FrameModel(graph)
    examples = cache(partial(corpus.examples_for, "skill"))

    def make(rng: Generator) -> Row:
        example = _outlined(examples(), recipe.sampling, rng)
        return {
            "features": features.encode(example.frame),
            "overlaps": dice(torch.from_numpy(segment(example.frame)).round(), torch.from_numpy(example.masks)),
            "fault": np.nan_to_num(example.faults).max(),
        }

    settings = {"skill": Part(recipe, only={"patient_share", "sampling"}), **corpus.frame_settings}
    key = Key("skill features", recipe=settings, model=graph_digest(graph), after=features.key)
    table = runner.collect("skill-features", key, recipe.examples, make)
    torch.manual_seed(runner.seed)
    head = SkillHead(features.layout)
    key = Key("skill", recipe={"skill": Part(recipe, without={"window", "bilevel"})}, after=key)
    runner.fit("skill", key, head, recipe, partial(random_rows, table), partial(_losses, recipe))
    return head, key


def _outlined(examples: FrameSampler, sampling: SkillSampling, rng: Generator) -> Example:
    while True:
        if rng.random() < sampling.any_frame:
            example = examples.draw(rng)
        else:
            example = examples.from_masked_still(rng)
            while rng.random() < sampling.another_fault:
                example.add_fault(examples.sampling, rng)
        if not np.isnan(example.masks[OUTLINES]).any():
            return example


def _losses(recipe: SkillRecipe, head: SkillHead, batch: Columns) -> Losses:
    # A frame is worth no more than what is left of it, even if the segmenter can guess the rest.
    wanted = batch["overlaps"] * (1 - recipe.fault_penalty * batch["fault"][:, None])
    return {"frame_dice": recipe.losses.frame_dice * overlap_error(head(batch["features"]), wanted)}
