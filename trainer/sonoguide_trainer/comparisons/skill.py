"""The skill paper's variants: its weightings and definitions, its own networks, and its supervised baseline."""

import copy
from collections.abc import Callable, Iterator
from itertools import product
from typing import get_args

import numpy as np
import torch

from sonoguide.anatomy.head import HEAD
from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.frames import Size
from sonoguide_trainer.evaluation import skill
from sonoguide_trainer.evaluation.scores import Comparison
from sonoguide_trainer.keys import fingerprint
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.models.skill.bilevel import WindowSampler, train_pair, train_supervised
from sonoguide_trainer.models.skill.pairs import PaperPair, SkillPair
from sonoguide_trainer.recipe import Weighting
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.sampling import sequences
from sonoguide_trainer.sampling.corpus import Corpus

_PAPER = HEAD.standard_plane  # the only one that it studies

_Trained = tuple[str, SkillPair, Size, Callable[[Pixels], Floats] | None]


def compare_skill(runner: Runner, corpus: Corpus, release: Release) -> dict[str, Comparison]:
    tables: dict[str, Comparison] = {}
    for name, pair, size, encode in (*_shared_variants(runner, corpus, release), *_paper_networks(runner, corpus)):
        subjects = {
            "sequences built from real test stills": skill.sequences_of(
                HEAD.name, corpus.still_cache("test", size), corpus.recipe.evaluation.sequences
            ),
            "real test clips": [
                sequences.of_clip(clip)
                for clip in corpus.clips("test", size)
                if all(clip.labelled) and clip.anatomy == HEAD.name
            ],
        }
        for title, scans in subjects.items():
            if judged := skill.judge(skill.as_trained(pair, encode), scans, pair.definition):
                tables.setdefault(f"Task; {title}", {})[name] = skill.task_measures(judged)
                rows = tables.setdefault(f"Skill; {title}", {})
                rows.setdefault(skill.SHARPNESS, skill.skill_measures(judged, pair.definition, skill.SHARPNESS))
                rows[name] = skill.skill_measures(judged, pair.definition)
    return tables


def _shared_variants(runner: Runner, corpus: Corpus, release: Release) -> Iterator[_Trained]:
    """Each goes on from the release for one more round."""
    recipe = corpus.recipe.skill
    size = corpus.recipe.landmarks.size
    scans = corpus.bilevel_scans(anatomies=[HEAD.name])
    yield "the release", release.skill_pair(), size, release.encode
    for weighting, definition in product(get_args(Weighting), ("min", "average", "top")):
        pair = release.skill_pair()
        pair.definition = recipe.window.model_copy(update={"definition": definition})
        schedule = recipe.bilevel.model_copy(update={"weighting": weighting, "rounds": 1, "selection_batches": 1})
        key = fingerprint(release.manifest.release, schedule, pair.definition, corpus.clips_key())
        train_pair(runner, key, pair, schedule, *(WindowSampler(group, pair, release.encode) for group in scans))
        yield f"shared encoder, {weighting}, {definition}", pair, size, release.encode


def _paper_networks(runner: Runner, corpus: Corpus) -> Iterator[_Trained]:
    recipe = corpus.recipe.comparisons.skill
    window = corpus.recipe.skill.window
    key = fingerprint(corpus.key(), corpus.clips_key(), recipe, window)
    torch.manual_seed(runner.seed)
    pair = PaperPair(window, _PAPER.landmarks, recipe.unet_width)
    untrained = copy.deepcopy(pair.skill)
    train_pair(
        runner,
        key,
        pair,
        recipe,
        *(WindowSampler(group, pair, None) for group in corpus.bilevel_scans(recipe.size, [HEAD.name])),
    )
    yield "U-Net and ResNet-18", pair, recipe.size, None

    labelled = [clip for clip in corpus.clips("train", recipe.size) if not np.isnan(clip.label)]
    if len(labels := sorted({clip.label for clip in labelled})) > 1:
        baseline = copy.deepcopy(pair)
        baseline.skill = untrained
        windows = WindowSampler(sequences.SequenceSampler(None, labelled, fully_labelled=False), baseline, None)
        key = fingerprint(key, [clip.label for clip in labelled])
        train_supervised(runner, key, baseline, recipe, windows, (labels[0], labels[-1]))
        yield "ResNet-18, supervised by the label", baseline, recipe.size, None
