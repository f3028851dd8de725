"""Repeats the continual-learning paper's experiment.

A network learns the abdomen, femur and thorax, and then the brain's three planes with no old image.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from sonoguide.anatomy.head import HEAD
from sonoguide.imaging import frames
from sonoguide_trainer.augment.painting import to_pixels
from sonoguide_trainer.augment.scanner_styles import ScannerStyle
from sonoguide_trainer.augment.simulated_gaze import simulated_gaze_map
from sonoguide_trainer.augment.still_cache import cached_size
from sonoguide_trainer.augment.warps import Warp
from sonoguide_trainer.batches import Columns, Row
from sonoguide_trainer.comparisons.additions import ADDED, compare_additions
from sonoguide_trainer.comparisons.forgetting import forgetting
from sonoguide_trainer.comparisons.twin import Stem, Twin
from sonoguide_trainer.datasets.splits import Split
from sonoguide_trainer.datasets.still_sets import FETAL_PLANES, read_stills
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.scores import Comparison
from sonoguide_trainer.keys import Key, Part
from sonoguide_trainer.models.planes.distillation import distillation_losses, pr_aucs, stand_in_loss
from sonoguide_trainer.models.runner import Losses, Runner
from sonoguide_trainer.recipe import Schedule, TwinRecipe
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.sampling.corpus import Corpus

_FIRST = ("abdomen", "femur", "thorax")
_CLASSES = (*_FIRST, *(plane.label for plane in HEAD.planes))
_OLD = len(_FIRST)
_FACTORS = 32  # the main directions that an old class's Gaussian keeps
_CHUNK = 64


class Variant(NamedTuple):
    """How the second stage learns. The last three options are ours, and not the paper's."""

    distillation: Literal["weighted", "unweighted"] | None
    fixed_statistics: bool = False  # batches of only brains would change BatchNorm's statistics
    warm_head: bool = False  # a new head's first gradients are large and random, so it trains alone first
    stand_ins: bool = False


class Gaussian(NamedTuple):
    """A Gaussian over one class's stem maps. The stem is frozen, so this stays valid while the strands learn."""

    mean: Tensor
    factors: Tensor  # its main directions
    rest: Tensor  # the spread that those directions do not explain

    @classmethod
    def fit(cls, maps: Tensor) -> "Gaussian":
        """Fits a Gaussian with a few main directions to the maps."""
        rows = (maps - maps.mean(0)).flatten(1) / len(maps) ** 0.5
        factors = torch.linalg.eigh(rows @ rows.T).eigenvectors.T[-min(_FACTORS, -(-len(maps) // 4)) :] @ rows
        return cls(maps.mean(0), factors, (rows.square().sum(0) - factors.square().sum(0)).relu().sqrt())

    def draw(self, rng: Generator, count: int) -> Tensor:
        """Returns `count` random maps."""
        along, besides = (
            torch.from_numpy(rng.standard_normal((count, width), np.float32)) for width in self.factors.shape
        )
        return (self.mean + (along @ self.factors + besides * self.rest).view(count, *self.mean.shape)).half()


_ALL_FIXES = Variant("weighted", fixed_statistics=True, warm_head=True, stand_ins=True)
_PAPERS = {"fine-tuning": Variant(None), "weighted distillation": Variant("weighted")}
_WITH_GAZE = _PAPERS | {
    "+ BatchNorm fixed": Variant("weighted", fixed_statistics=True),
    "+ head warmed up": _ALL_FIXES._replace(stand_ins=False),
    "+ stand-ins": _ALL_FIXES,
    "all three, unweighted": _ALL_FIXES._replace(distillation="unweighted"),
    "all three, no distillation": _ALL_FIXES._replace(distillation=None),
}
_NO_GAZE = _PAPERS | {"all three": _ALL_FIXES}


def compare_planes(runner: Runner, corpus: Corpus, release: Release) -> dict[str, Comparison]:
    """Trains every variant with and without gaze, and returns a table of measures for each."""
    stills = [still for still in read_stills(corpus.data) if still.source == FETAL_PLANES and still.plane in _CLASSES]
    by_split: dict[Split, list[Still]] = {split: [s for s in stills if s.split == split] for split in get_args(Split)}
    recipe = corpus.recipe.comparisons.twin
    views = Views(runner, recipe, by_split, corpus.key())
    tables = {
        f"Twin {recipe.backbone}; real images, {title}": dict(Stages(views, gaze).measured(variants))
        for title, gaze, variants in (("simulated gaze", True, _WITH_GAZE), ("no gaze", False, _NO_GAZE))
    }
    if ADDED in release.recipe.hold_out and release.statistics().strand is None:
        tables["`add-planes`; real images"] = dict(
            compare_additions(runner, release, by_split["train"], by_split["test"])
        )
    return tables


class Views:
    """The cached stem maps of each still and its gaze, as images × views × 2 × ….

    Only training images are augmented.
    """

    def __init__(self, runner: Runner, recipe: TwinRecipe, stills: dict[Split, list[Still]], data_key: str) -> None:
        torch.manual_seed(runner.seed)
        self.runner = runner
        self.recipe = recipe
        self.stem = Stem(recipe)
        used = Part(recipe, only={"backbone", "pretrained", "size", "trained_blocks", "views"})
        self.key = Key("twin features", data_key, {"twin": used})
        self.truth = {split: torch.tensor([_CLASSES.index(str(s.plane)) for s in x]) for split, x in stills.items()}
        self.maps = {
            split: runner.collect_each(f"twin-{split}", self.key, each, self._stem_maps)["maps"]
            for split, each in stills.items()
        }

    def _stem_maps(self, still: Still, rng: Generator) -> Row:
        size = self.recipe.size
        pixels = frames.prepare(still.pixels(), cached_size(size))
        pictures = [frames.prepare(pixels, size)]
        for _ in range(1, self.recipe.views if still.split == "train" else 1):
            view = Warp.draw(rng, size, strength=0.6).apply(pixels)
            pictures.append(ScannerStyle.draw(rng, size, sector_chance=0, max_speckle=0.05).apply(view, rng))
        pairs = np.array([[picture, to_pixels(simulated_gaze_map(picture, size, rng))] for picture in pictures])
        return {"maps": self.stem(torch.from_numpy(pairs).flatten(0, 1)).unflatten(0, (-1, 2)).half()}


@dataclass
class Stages:
    """Trains the first stage once, and each variant's second stage from it."""

    views: Views
    gaze: bool  # without it, the second strand reads the image too

    def measured(self, variants: dict[str, Variant]) -> Iterator[tuple[str, dict[str, float]]]:
        """Yields each variant's name and its measures on the test images."""
        before = self._answers(self.first, "test")
        for name, variant in variants.items():
            after = self._answers(self.second(variant), "test")
            yield name, forgetting(before, after, self.views.truth["test"], _OLD)

    @cached_property
    def first(self) -> Twin:
        """Returns the network after the first stage."""
        torch.manual_seed(self.views.runner.seed)
        twin = Twin(self.views.stem, _OLD)
        self._fit("twin", twin, self.views.recipe, partial(self._draw, range(_OLD)), _first_losses)
        return twin

    def second(self, variant: Variant) -> Twin:
        """Returns a copy of the first stage's network, trained on the new classes."""
        recipe = self.views.recipe
        torch.manual_seed(self.views.runner.seed)
        twin = copy.deepcopy(self.first)
        twin.add_classes(len(_CLASSES) - _OLD)
        schedule = recipe.model_copy(update={"steps": recipe.new_steps, "learning_rate": recipe.new_learning_rate})
        draw = partial(self._draw_new, variant)
        losses = partial(self._second_losses, variant, twin)
        if variant.warm_head:
            twin.requires_grad_(False).heads[-1].requires_grad_(True)
            warming = schedule.model_copy(update={"steps": -(-schedule.steps // 8), "learning_rate": 1e-2})
            self._fit("twin-head", twin, warming, draw, losses, variant)
            twin.requires_grad_(True)
        self._fit("twin-second", twin, schedule, draw, losses, variant)
        return twin

    def _fit(
        self,
        name: str,
        twin: Twin,
        schedule: Schedule,
        draw: Callable[[Generator, int], Columns],
        losses: Callable[[nn.Module, Columns], Losses],
        variant: Variant | None = None,
    ) -> None:
        settings = {"gaze": self.gaze, "twin": Part(self.views.recipe, only=set(Schedule.model_fields))}
        if variant:
            settings |= {"variant": variant, "second": schedule}
        key = Key("twin", recipe=settings, after=self.views.key)
        self.views.runner.fit(name, key, twin, schedule, draw, losses)

    def _inputs(self, maps: Tensor) -> Tensor:
        return maps if self.gaze else maps[:, [0, 0]]

    def _draw(self, classes: Sequence[int], rng: Generator, count: int) -> Columns:
        """Draws a batch in which each class is equally likely."""
        truth = self.views.truth["train"]
        maps = self.views.maps["train"]
        present = [each for each in classes if each in truth]
        images = torch.tensor([rng.choice(np.flatnonzero(truth == each)) for each in rng.choice(present, count)])
        views = torch.from_numpy(rng.integers(maps.shape[1], size=count))
        return {"maps": self._inputs(maps[images, views]), "class": truth[images]}

    def _draw_new(self, variant: Variant, rng: Generator, count: int) -> Columns:
        """Draws a batch of the new classes. Any stand-ins for old images come last, and have no class."""
        batch = self._draw(range(_OLD, len(_CLASSES)), rng, count)
        if not variant.stand_ins:
            return batch
        stand_ins = torch.cat([gaussian.draw(rng, -(-count // (2 * _OLD))) for gaussian in self._gaussians])
        return batch | {"maps": torch.cat([batch["maps"], self._inputs(stand_ins)])}

    def _second_losses(self, variant: Variant, twin: Twin, trained: nn.Module, batch: Columns) -> Losses:
        twin.train(not variant.fixed_statistics)
        count = len(batch["class"])
        logits = trained(batch["maps"])
        with torch.no_grad():
            old_logits = self.first.to(logits.device)(batch["maps"])
        difficulty = self._pr_aucs if variant.distillation == "weighted" else torch.ones(_OLD)
        losses = dict(distillation_losses(logits[:count], batch["class"], old_logits[:count], difficulty.to(logits)))
        if variant.distillation is None:
            del losses["distillation"]
        if variant.stand_ins:
            losses["stand-ins"] = stand_in_loss(logits[count:], old_logits[count:])
        return losses

    @cached_property
    def _gaussians(self) -> list[Gaussian]:
        """Returns a Gaussian for each old class. The second stage keeps nothing else of the old images."""
        maps = self.views.maps["train"]
        return [Gaussian.fit(maps[self.views.truth["train"] == each, 0].float()) for each in range(_OLD)]

    @cached_property
    def _pr_aucs(self) -> Tensor:
        truth = self.views.truth["validation"]
        return pr_aucs(self._answers(self.first, "validation")[truth < _OLD], truth[truth < _OLD])

    @torch.no_grad()
    def _answers(self, twin: Twin, split: Split) -> Tensor:
        chunks = self.views.maps[split][:, 0].split(_CHUNK)
        return torch.cat([twin.cpu()(self._inputs(chunk)) for chunk in chunks]).double().softmax(1)


def _first_losses(twin: nn.Module, batch: Columns) -> Losses:
    return {"class": nn.functional.cross_entropy(twin(batch["maps"]), batch["class"])}
