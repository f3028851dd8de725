"""Repeats the skill paper's experiments on its own networks: weightings, definitions, batch sizes and a new site."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product

import numpy as np
import torch
from numpy.random import Generator

from sonoguide.anatomy.head import HEAD
from sonoguide.errors import InvalidInput
from sonoguide_trainer.augment.still_cache import StillCache
from sonoguide_trainer.batches import Columns, Row, random_rows, stacked
from sonoguide_trainer.comparisons.skill_networks import PaperPair, UNet
from sonoguide_trainer.datasets.splits import hash_fraction
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation import skill
from sonoguide_trainer.evaluation.scores import Comparison
from sonoguide_trainer.keys import Key, Part
from sonoguide_trainer.labels import LANDMARKS
from sonoguide_trainer.models.landmarks.training import segmentation_losses
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.models.skill.bilevel import Draw, WindowSampler, train_pair, train_supervised
from sonoguide_trainer.recipe import Bilevel, PaperSkill, Weighting
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.sampling import sequences
from sonoguide_trainer.sampling.corpus import Corpus
from sonoguide_trainer.sampling.frame_sampler import FrameSampler
from sonoguide_trainer.sampling.sequences import FrameSequence, SequenceSampler

_LANDMARKS = HEAD.standard_plane.landmarks  # the paper studies no other plane
_WEIGHTINGS: tuple[Weighting, ...] = ("rank", "minmax")
_DEFINITIONS = ("min", "average", "top")


def compare_skill(runner: Runner, corpus: Corpus, release: Release) -> dict[str, Comparison]:
    """Trains every variant, and returns tables of their measures and the release's."""
    study = Study.without_site(runner, corpus)
    recipe = study.recipe
    tests = study.corpus.stills("test")
    subjects = {
        "sequences simulated from real test stills": study.sequences(tests),
        "real test clips": [
            sequences.from_clip(clip)
            for clip in corpus.clips("test", recipe.size)
            if clip.is_fully_labelled and clip.anatomy == HEAD.name
        ],
    }
    tables: dict[str, Comparison] = {}
    for name, pair in study.variants():
        for title, scans in subjects.items():
            if results := skill.run_sequences(skill.as_trained(pair, None), scans, pair.definition):
                rows = tables.setdefault(f"U-Net and ResNet-18; {title}", {})
                rows.setdefault(skill.SHARPNESS, skill.skill_measures(results, pair.definition, skill.SHARPNESS))
                rows[name] = skill.task_measures(results) | skill.skill_measures(results, pair.definition)
    scans = study.sequences([still for still in study.site if still.split == "test"])
    tables[f"Meta evaluation on {recipe.site}; sequences simulated from its real test stills"] = {
        name: skill.measures(pair, None, scans) for name, pair in study.adaptations() if scans
    }
    at_its_size = skill.sequences_of(
        HEAD.name, StillCache(tests, release.recipe.landmarks.size), corpus.recipe.evaluation.sequences
    )
    if at_its_size:
        tables["The release's pair; sequences simulated from the same stills"] = {
            "the release": skill.measures(release.skill_pair(), release.encode, at_its_size)
        }
    return tables


@dataclass
class Study:
    """The data and the trained networks that the experiments share."""

    runner: Runner
    corpus: Corpus
    site: list[Still]  # the heads that the corpus leaves out

    @classmethod
    def without_site(cls, runner: Runner, corpus: Corpus) -> "Study":
        """Returns a study that holds out one scanner, which stands for a new site."""
        name = corpus.recipe.comparisons.skill.site
        rest = Corpus(corpus.data, corpus.recipe.model_copy(update={"hold_out": (*corpus.recipe.hold_out, name)}))
        site = [s for s in rest.held_out_stills() if name in s.kinds and s.anatomy == HEAD.name and s.has_masks]
        if len({still.patient for still in site if still.split != "test"}) < 2:
            raise InvalidInput("missing_data", f"The site {name} needs two training patients with head masks.")
        return cls(runner, rest, site)

    @property
    def recipe(self) -> PaperSkill:
        """Returns the study's part of the recipe."""
        return self.corpus.recipe.comparisons.skill

    def sequences(self, stills: Sequence[Still]) -> list[FrameSequence]:
        """Returns a sequence for each head. Its frames are rendered once, since every variant is scored on them."""
        heads = StillCache([still for still in stills if still.anatomy == HEAD.name], self.recipe.size)
        scans = skill.sequences_of(HEAD.name, heads, self.corpus.recipe.evaluation.sequences)
        return [replace(scan, at=cache(scan.at)) for scan in scans]

    def variants(self) -> Iterator[tuple[str, PaperPair]]:
        """Yields each trained variant with its name. The extra seeds show how much of a difference is only noise."""
        recipe = self.recipe
        for weighting, definition in product(_WEIGHTINGS, _DEFINITIONS):
            yield f"{weighting}, {definition}", self.trained(weighting, definition)[0]
        yield "unweighted, average", self.trained("none", "average")[0]
        for seed in range(1, recipe.seeds):
            yield f"rank, average, seed +{seed}", self.trained("rank", "average", seed=seed)[0]
        for size in recipe.batch_sizes:
            yield f"rank, min, minibatch of {size}", self.trained("rank", "min", batch_size=size)[0]
        labelled = [clip for clip in self.corpus.clips("train", recipe.size) if not np.isnan(clip.label)]
        if len(labels := sorted({clip.label for clip in labelled})) > 1:
            baseline = self._untrained("average")
            windows = WindowSampler(
                SequenceSampler(None, labelled, recipe.sampling, fully_labelled=False), baseline, None
            )
            settings = {"study": recipe, "window": baseline.definition, "labels": [clip.label for clip in labelled]}
            key = Key("supervised", self.corpus.clips_key(), settings, after=self._key)
            train_supervised(self.runner, key, baseline, recipe, windows, (labels[0], labels[-1]))
            yield "supervised by the label", baseline

    def adaptations(self) -> Iterator[tuple[str, PaperPair]]:
        """Yields the networks before and after adapting to shares of the site.

        Its test patients are never trained on.
        """
        recipe = self.recipe
        start, start_key = self.trained("rank", "average")
        yield "not adapted", start
        patients = sorted({still.patient for still in self.site if still.split != "test"}, key=hash_fraction)
        schedule = recipe.model_copy(update={"steps": recipe.site_steps, "learning_rate": recipe.learning_rate / 2})
        for share in recipe.site_shares:
            training_patients = patients[: max(round(share * len({still.patient for still in self.site})), 2)]
            pair = copy.deepcopy(start)
            task, for_skill = (
                self._site_windows(group, pair) for group in (training_patients[::2], training_patients[1::2])
            )
            key = Key("unet site windows", training_patients, {"study": Part(schedule, only={"site"})}, after=start_key)
            train_pair(self.runner, key, pair, schedule, task, for_skill, task)
            yield f"on {share:.0%} of its patients ({len(training_patients)})", pair

    def trained(
        self, weighting: Weighting, definition: str, *, seed: int = 0, batch_size: int = 0
    ) -> tuple[PaperPair, Key]:
        """Trains one variant, and returns it with its key."""
        runner = self.runner.with_seed(self.runner.seed + seed)
        recipe = self.recipe
        batch_size = batch_size or recipe.batch_size
        steps = max(recipe.steps * recipe.batch_size // batch_size, 1)
        schedule = recipe.model_copy(update={"weighting": weighting, "batch_size": batch_size, "steps": steps})
        torch.manual_seed(runner.seed)
        pair = self._untrained(definition)
        used = Part(schedule, only={*Bilevel.model_fields, "windows", "pretrained"})
        settings = {"study": used, "window": pair.definition, "seed": seed}
        key = Key("unet windows", self.corpus.clips_key(), settings, after=self._key)
        train_pair(runner, key, pair, schedule, *self._windows)
        return pair, key

    @cached_property
    def start(self) -> UNet:
        """Returns the U-Net that every variant starts from.

        It learns on single frames, which are cheaper than windows.
        """
        examples = cache(partial(self.corpus.examples_for, "task", self.recipe.size))
        heads = cache(partial(_heads, examples))
        layers = [LANDMARKS.index(name) for name in _LANDMARKS]

        def make(rng: Generator) -> Row:
            pool = heads(fully_labelled=rng.random() < self.recipe.start_sampling.fully_labelled)
            example = examples().from_still(pool[rng.integers(len(pool))], rng)
            while rng.random() < self.recipe.start_sampling.another_fault:
                example.add_fault(self.corpus.recipe.sampling, rng)
            return {"frame": example.frame, "masks": example.masks[layers]}

        def draw(rng: Generator, count: int) -> Columns:
            return stacked([make(rng) for _ in range(count)])

        torch.manual_seed(self.runner.seed)
        unet = UNet(_LANDMARKS, self.recipe.unet_width)
        losses = partial(segmentation_losses, _LANDMARKS, self.recipe.start_losses)
        self.runner.fit("unet", self._key, unet, self.recipe.start, draw, losses)
        return unet

    def _untrained(self, definition: str) -> PaperPair:
        window = self.corpus.recipe.skill.window.model_copy(update={"definition": definition})
        return PaperPair(window, self.start, pretrained=self.recipe.pretrained)

    @cached_property
    def _key(self) -> Key:
        recipe = self.corpus.recipe
        used = Part(self.recipe, only={"size", "unet_width", "start", "start_losses", "start_sampling"})
        settings = {"study": used, "patient_share": recipe.skill.patient_share, "sampling": recipe.sampling}
        return Key("unet", self.corpus.key(), settings)

    @cached_property
    def _windows(self) -> list[Draw]:
        """Returns the samplers for the task predictor, for the skill predictor, and for choosing a round."""
        pair = self._untrained("average")
        scans = self.corpus.bilevel_scans(self.recipe.sampling, self.recipe.size, [HEAD.name])
        samplers = [WindowSampler(each, pair, None) for each in scans]
        # They stay in memory, since the work folder holds no images.
        task, for_skill = (
            stacked([_packed(sampler, self.runner.rng(name, number)) for number in range(self.recipe.windows)])
            for name, sampler in (("task-windows", samplers[2]), ("skill-windows", samplers[1]))
        )
        return [partial(_unpacked, task), partial(_unpacked, for_skill), samplers[2]]

    def _site_windows(self, patients: Sequence[str], pair: PaperPair) -> WindowSampler:
        stills = StillCache([still for still in self.site if still.patient in patients], self.recipe.size)
        examples = FrameSampler(stills, [], [], self.corpus.recipe.encoder.phases[-1].mix, self.corpus.recipe.sampling)
        return WindowSampler(
            SequenceSampler(examples, [], self.recipe.sampling, [HEAD.name], fully_labelled=True), pair, None
        )


def _heads(examples: Callable[[], FrameSampler], *, fully_labelled: bool) -> list[Still]:
    return [still for still in examples().masked_stills(fully_labelled=fully_labelled) if still.anatomy == HEAD.name]


def _packed(sampler: WindowSampler, rng: Generator) -> Row:
    """Draws a fully labelled window, and stores its masks in 8 bits to save memory."""
    row = {name: column[0] for name, column in sampler(rng, 1).items()}
    return row | {"masks": (255 * row["masks"]).round().byte()}


def _unpacked(table: Columns, rng: Generator, count: int) -> Columns:
    batch = random_rows(table, rng, count)
    return batch | {"masks": batch["masks"] / 255}
