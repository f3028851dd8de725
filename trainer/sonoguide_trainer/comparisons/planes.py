"""Two stages of plane learning: head, abdomen and femur, then the thorax, with all four competing in the test."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import get_args

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from sonoguide.anatomy import UNKNOWN
from sonoguide.imaging import frames
from sonoguide_trainer.augment.scanner_styles import ScannerStyle
from sonoguide_trainer.augment.simulated_gaze import simulated_gaze_map
from sonoguide_trainer.augment.still_cache import StillCache
from sonoguide_trainer.augment.warps import Warp
from sonoguide_trainer.batches import Columns, stacked
from sonoguide_trainer.comparisons.twin import Twin
from sonoguide_trainer.datasets.new_planes import Image
from sonoguide_trainer.datasets.splits import Split
from sonoguide_trainer.datasets.still_sets import FETAL_PLANES, read_stills
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.scores import Comparison
from sonoguide_trainer.keys import code_key, fingerprint
from sonoguide_trainer.labels import TARGETS, main_plane
from sonoguide_trainer.models.planes.clusters import Method
from sonoguide_trainer.models.planes.distillation import distillation_losses, pr_aucs
from sonoguide_trainer.models.planes.network import Classifier, PlaneStatistics, descriptors
from sonoguide_trainer.models.runner import Losses, Runner
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.sampling.corpus import Corpus
from sonoguide_trainer.workflows.add_planes import add_planes, describe_planes

_CLASSES = (*TARGETS, "thorax")
_OLD = 3
_NEW = _CLASSES[-1]


def compare_planes(runner: Runner, corpus: Corpus, release: Release) -> dict[str, Comparison]:
    stills = [
        still
        for still in read_stills(corpus.data)
        if still.source == FETAL_PLANES and _class_of(still.plane) is not None
    ]
    by_split: dict[Split, list[Still]] = {split: [s for s in stills if s.split == split] for split in get_args(Split)}
    backbone = corpus.recipe.comparisons.twin.backbone
    tables = {f"Twin {backbone}; real images, simulated gaze": dict(_twins(runner, corpus, by_split))}
    if _NEW in release.recipe.hold_out and release.statistics().strand is None:
        tables["`add-planes`; real images"] = dict(_additions(runner, release, by_split))
    return tables


def _additions(
    runner: Runner, release: Release, stills: dict[Split, list[Still]]
) -> Iterator[tuple[str, dict[str, float]]]:
    described = descriptors(
        torch.from_numpy(np.stack([release.encode(still.pixels()) for still in stills["test"]])), release.layout
    )

    def answers(statistics: PlaneStatistics) -> Tensor:
        """The last column is `unknown`, which competes too."""
        merging = [_class_of(label) if label != UNKNOWN else len(_CLASSES) for label in statistics.labels]
        return Classifier(statistics)(described) @ torch.eye(len(_CLASSES) + 1)[merging]

    started = time.monotonic()
    size = release.image_size
    new = [
        Image(still.patient, frames.prepare(still.pixels(), size), np.zeros(size[::-1], np.float32))
        for still in stills["train"]
        if still.plane == _NEW
    ]
    planes = describe_planes(release, {_NEW: new}, runner.rng("views"))
    before = answers(release.statistics())
    truth = _truth(stills["test"])
    describing = time.monotonic() - started
    yield "before", _measures(before, before, truth) | _extras(before, truth, 0, 0)
    for method in get_args(Method):
        started = time.monotonic()
        addition = add_planes(release.statistics(), planes, method)
        seconds = describing + time.monotonic() - started
        after = answers(addition.statistics)
        by_class = [[x for label, x in addition.forgetting.items() if _class_of(label) == old] for old in range(_OLD)]
        estimate = np.mean([np.mean(losses or [0]) for losses in by_class])
        yield method, _measures(before, after, truth) | _extras(after, truth, float(estimate), seconds)


def _extras(answers: Tensor, truth: Tensor, estimate: float, seconds: float) -> dict[str, float]:
    unknown = (answers[truth == _OLD].argmax(1) == len(_CLASSES)).float().mean().item()
    return {"estimated AccDiff": estimate, "thorax called unknown": unknown, "seconds": seconds}


def _twins(runner: Runner, corpus: Corpus, stills: dict[Split, list[Still]]) -> Iterator[tuple[str, dict[str, float]]]:
    recipe = corpus.recipe.comparisons.twin
    still_cache = StillCache(stills["train"], recipe.size)
    truth = _truth(stills["test"])
    second_stage = recipe.model_copy(update={"steps": recipe.new_steps, "learning_rate": recipe.learning_rate / 10})

    def draw(classes: Sequence[int], gaze: bool, rng: Generator, count: int) -> Columns:
        pool = [still for still in still_cache.stills if _class_of(still.plane) in classes]
        chosen = [pool[index] for index in rng.integers(len(pool), size=count)]
        views = [Warp.draw(rng, recipe.size).apply(still_cache.pixels[still]) for still in chosen]
        return batch(
            [ScannerStyle.of_real_image(rng, recipe.size).apply(view, rng) for view in views], chosen, gaze, rng
        )

    def batch(pictures: Sequence[np.ndarray], chosen: Sequence[Still], gaze: bool, rng: Generator) -> Columns:
        maps = [simulated_gaze_map(picture, recipe.size, rng) * gaze for picture in pictures]
        return stacked([{"frame": p, "gaze": m} for p, m in zip(pictures, maps, strict=True)]) | {
            "class": _truth(chosen)
        }

    @torch.no_grad()
    def answers(twin: Twin, split: Split, gaze: bool, classes: int) -> Tensor:
        pictures = [frames.prepare(still.pixels(), recipe.size) for still in stills[split]]
        table = batch(pictures, stills[split], gaze, runner.rng("gaze"))
        logits = torch.cat(
            [twin(*part) for part in zip(table["frame"].split(32), table["gaze"].split(32), strict=True)]
        )
        return nn.functional.pad(logits[:, :classes].softmax(1), (0, len(_CLASSES) - classes))

    for gaze in (True, False):
        suffix = f", {'with' if gaze else 'no'} gaze"
        key = fingerprint(corpus.key(), recipe, gaze, code_key(__name__))
        torch.manual_seed(runner.seed)
        first = Twin(recipe, len(_CLASSES))
        joint = copy.deepcopy(first)
        runner.fit("twin", key, first, recipe, partial(draw, range(_OLD), gaze), partial(_plain_losses, _OLD))
        before = answers(first, "test", gaze, _OLD)
        yield f"first stage{suffix}", _measures(before, before, truth)
        difficulty = pr_aucs(answers(first, "validation", gaze, _OLD), _truth(stills["validation"]))[:_OLD]
        for name, losses in {
            "weighted distillation": partial(_distilling_losses, first, difficulty),
            "unweighted distillation": partial(_distilling_losses, first, torch.ones(_OLD)),
            "fine-tuning": partial(_plain_losses, len(_CLASSES)),
        }.items():
            twin = copy.deepcopy(first)
            runner.fit(
                f"twin-{name.split()[0]}",
                key,
                twin,
                second_stage,
                partial(draw, [_OLD], gaze),
                _on_fixed_statistics(twin, losses),
            )
            yield name + suffix, _measures(before, answers(twin, "test", gaze, len(_CLASSES)), truth)
        everything = range(len(_CLASSES))
        runner.fit(
            "twin-joint", key, joint, recipe, partial(draw, everything, gaze), partial(_plain_losses, len(_CLASSES))
        )
        yield f"joint training{suffix}", _measures(before, answers(joint, "test", gaze, len(_CLASSES)), truth)


def _on_fixed_statistics(
    twin: Twin, losses: Callable[[nn.Module, Columns], Losses]
) -> Callable[[nn.Module, Columns], Losses]:
    """Batches of one class would shift the batch statistics, which is forgetting of another kind than the paper's."""

    def fixed(trained: nn.Module, batch: Columns) -> Losses:
        twin.eval()
        return losses(trained, batch)

    return fixed


def _plain_losses(classes: int, twin: nn.Module, batch: Columns) -> Losses:
    return {"class": nn.functional.cross_entropy(twin(batch["frame"], batch["gaze"])[:, :classes], batch["class"])}


def _distilling_losses(teacher: Twin, difficulty: Tensor, twin: nn.Module, batch: Columns) -> Losses:
    device = batch["frame"].device
    with torch.no_grad():
        old_logits = teacher.to(device)(batch["frame"], batch["gaze"])[:, :_OLD]
    return distillation_losses(twin(batch["frame"], batch["gaze"]), batch["class"], old_logits, difficulty.to(device))


def _measures(before: Tensor, after: Tensor, truth: Tensor) -> dict[str, float]:
    """The first stage's PR-AUC is on its own classes' images, as it was when that stage ended."""
    was, now = (
        torch.tensor([(p[truth == c].argmax(1) == c).float().mean() for c in range(len(_CLASSES))])
        for p in (before, after)
    )
    old_areas = pr_aucs(before[truth < _OLD], truth[truth < _OLD])
    areas = pr_aucs(after, truth)
    return {
        **{f"{name} accuracy": now[index].item() for index, name in enumerate(_CLASSES)},
        **{f"{name} PR-AUC": areas[index].item() for index, name in enumerate(_CLASSES)},
        "AccDiff": (was - now)[:_OLD].mean().item(),
        "AUCDiff": (old_areas - areas)[:_OLD].mean().item(),
    }


def _truth(stills: Sequence[Still]) -> Tensor:
    return torch.tensor([_class_of(still.plane) for still in stills])


def _class_of(label: str | None) -> int | None:
    return _CLASSES.index(main) if (main := main_plane(label)) in _CLASSES else None
