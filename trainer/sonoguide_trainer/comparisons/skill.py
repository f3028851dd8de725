"""The skill paper's variants: its weightings and definitions, its own networks, and its supervised baseline."""

import copy
from collections.abc import Callable, Iterator
from itertools import product
from typing import get_args

import numpy as np
import torch

from sonoguide.frames import Size
from sonoguide.vocabulary import Floats, Pixels
from sonoguide_trainer import sequences
from sonoguide_trainer.corpus import Corpus
from sonoguide_trainer.evaluation import skill
from sonoguide_trainer.evaluation.scores import Comparison
from sonoguide_trainer.fitting import Workshop
from sonoguide_trainer.networks.skill_pair import PaperPair, SkillPair
from sonoguide_trainer.recipe import Weighting, fingerprint
from sonoguide_trainer.releases import Release
from sonoguide_trainer.stages.bilevel import Windows, train_pair, train_supervised

_Trained = tuple[str, SkillPair, Size, Callable[[Pixels], Floats] | None]


def compare_skill(workshop: Workshop, corpus: Corpus, release: Release) -> dict[str, Comparison]:
    tables: dict[str, Comparison] = {}
    for name, pair, size, encode in (*_shared_variants(workshop, corpus, release), *_paper_networks(workshop, corpus)):
        subjects = {
            "sequences built from real test stills": skill.sequences_of_heads(
                corpus.gallery("test", size), corpus.recipe.evaluation.sequences
            ),
            "real test clips": [sequences.of_clip(clip) for clip in corpus.clips("test", size) if all(clip.labelled)],
        }
        for title, scans in subjects.items():
            if judged := skill.judge(skill.as_trained(pair, encode), scans, pair.definition):
                tables.setdefault(f"Task; {title}", {})[name] = skill.task_measures(judged)
                rows = tables.setdefault(f"Skill; {title}", {})
                rows.setdefault(skill.SHARPNESS, skill.skill_measures(judged, pair.definition, skill.SHARPNESS))
                rows[name] = skill.skill_measures(judged, pair.definition)
    return tables


def _shared_variants(workshop: Workshop, corpus: Corpus, release: Release) -> Iterator[_Trained]:
    """Each goes on from the release for one more round."""
    recipe, size, scans = corpus.recipe.skill, corpus.recipe.landmarks.size, corpus.bilevel_scans()
    yield "the release", release.skill_pair(), size, release.encode
    for weighting, definition in product(get_args(Weighting), ("min", "average", "top")):
        pair = release.skill_pair()
        pair.definition = recipe.window.model_copy(update={"definition": definition})
        schedule = recipe.bilevel.model_copy(update={"weighting": weighting, "rounds": 1, "selection_batches": 1})
        key = fingerprint(release.manifest.release, schedule, pair.definition, corpus.clips_key())
        train_pair(workshop, key, pair, schedule, *(Windows(group, pair.definition, release.encode) for group in scans))
        yield f"shared encoder, {weighting}, {definition}", pair, size, release.encode


def _paper_networks(workshop: Workshop, corpus: Corpus) -> Iterator[_Trained]:
    recipe, window = corpus.recipe.comparisons.skill, corpus.recipe.skill.window
    key = fingerprint(corpus.key(), corpus.clips_key(), recipe, window)
    torch.manual_seed(workshop.seed)
    pair = PaperPair(window, recipe.unet_width)
    untrained = copy.deepcopy(pair.skill)
    train_pair(
        workshop, key, pair, recipe, *(Windows(group, window, None) for group in corpus.bilevel_scans(recipe.size))
    )
    yield "U-Net and ResNet-18", pair, recipe.size, None

    labelled = [clip for clip in corpus.clips("train", recipe.size) if not np.isnan(clip.label)]
    if len(labels := sorted({clip.label for clip in labelled})) > 1:
        baseline = copy.deepcopy(pair)
        baseline.skill = untrained
        windows = Windows(sequences.Scans(None, labelled, fully_labelled=False), window, None)
        key = fingerprint(key, [clip.label for clip in labelled])
        train_supervised(workshop, key, baseline, recipe, windows, (labels[0], labels[-1]))
        yield "ResNet-18, supervised by the label", baseline, recipe.size, None
