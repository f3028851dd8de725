"""Scores a task predictor and a skill predictor over whole sequences, as the skill paper does."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy import ndimage
from scipy.stats import spearmanr

from sonoguide.anatomy import Target
from sonoguide.arrays import Floats, Pixels
from sonoguide.releases.manifest import Score, SkillDefinition
from sonoguide.step.skill import window_score
from sonoguide.timing import STEPS_PER_SECOND
from sonoguide_trainer.augment.still_cache import StillCache
from sonoguide_trainer.evaluation.scores import make_score
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.labels import LANDMARKS, SCORED_PLANES
from sonoguide_trainer.models.graphs import FrameModel
from sonoguide_trainer.models.landmarks.training import dice
from sonoguide_trainer.models.skill.network import landmark_weights
from sonoguide_trainer.models.skill.pairs import SkillPair
from sonoguide_trainer.sampling import sequences
from sonoguide_trainer.sampling.sequences import FrameSequence

SHARPNESS = "sharpness"
CONSTANT_MSE = "MSE of a constant"


class SequenceResult(NamedTuple):
    """The results on one sequence. The windows are listed in order, from the first whole one."""

    overlaps: Floats  # steps × its plane's landmarks; 0 for an absent one
    present: np.ndarray
    surface_distances: Floats  # NaN unless both masks show the landmark
    scores: Floats
    sharpness: Floats
    chosen: int
    landmarks: tuple[str, ...] = ()


# From a sequence's frames and its plane to each landmark's masks, and its windows' scores.
Predictor = Callable[[Pixels, str], tuple[dict[str, Floats], Floats]]


def sequences_of(anatomy: Target, still_cache: StillCache, max_count: int) -> list[FrameSequence]:
    """Returns a sequence for each fully labelled still of the anatomy, up to `max_count`."""
    stills = [
        still for still in still_cache.outlined if still.anatomy == anatomy and still_cache.is_fully_labelled(still)
    ][:max_count]
    return [sequences.from_still(still_cache, still, np.random.default_rng(seed)) for seed, still in enumerate(stills)]


def as_served(served: ServedRelease) -> Predictor:
    """Returns a predictor that gives the service's masks and scores."""
    segment = FrameModel(served.graphs["landmarks"])
    span = served.manifest.scoring.span_steps

    def predict(pictures: Pixels, plane: str) -> tuple[dict[str, Floats], Floats]:
        contract = served.manifest.contract
        scores = [step.skill.score for step in served.scan(pictures, str(contract.anatomy_of(plane))) if step.skill]
        masks = np.stack([segment(picture) for picture in pictures], axis=1)
        return dict(zip(contract.landmarks, masks, strict=True)), np.array(scores[span - 1 :])

    return predict


def as_trained(pair: SkillPair, encode: Callable[[Pixels], Floats] | None) -> Predictor:
    """Returns a predictor that runs a pair which has not been exported."""

    @torch.no_grad()
    def predict(pictures: Pixels, plane: str) -> tuple[dict[str, Floats], Floats]:
        definition = pair.definition
        frames = torch.from_numpy(pictures)
        starts = torch.arange(len(frames) - definition.span_steps + 1)
        windows = starts[:, None] + definition.stride_steps * torch.arange(definition.window_steps)
        features = torch.from_numpy(np.stack([encode(picture) if encode else np.empty(0) for picture in pictures]))
        masks = torch.full((len(frames), len(pair.landmarks), *frames.shape[1:]), torch.nan)
        for window in (*windows[:: definition.span_steps], *windows.flip(0)):
            if masks[window, 0, 0, 0].isnan().any():
                masks[window] = pair.eval().segment(frames[window][None])[0].sigmoid()
        weights = landmark_weights(plane, pair.landmarks).expand(len(windows), -1)
        scores, _ = pair.score(frames[windows], features[windows], weights)
        return dict(zip(pair.landmarks, masks.nan_to_num().transpose(0, 1).numpy(), strict=True)), scores.numpy()

    return predict


def run_sequences(
    predict: Predictor, scans: Sequence[FrameSequence], definition: SkillDefinition
) -> list[SequenceResult]:
    """Returns each sequence's predicted skill and true overlaps. One shorter than a window rests on its last frame."""
    results = []
    for scan in scans:
        steps = np.arange(max(scan.length, definition.span_steps)).clip(max=scan.length - 1)
        pictures, masks = scan.stacked(steps.tolist())
        probabilities, scores = predict(pictures, scan.plane)
        landmarks = SCORED_PLANES[scan.plane].landmarks
        found = np.stack([probabilities[name] for name in landmarks], axis=1) > 0.5
        truth = masks[:, [LANDMARKS.index(name) for name in landmarks]] > 0.5
        overlaps = dice(torch.from_numpy(found).float(), torch.from_numpy(truth).float()).numpy()
        sparse = slice(None, None, STEPS_PER_SECOND)
        distances = np.array(
            [list(map(surface_distance, *pair)) for pair in zip(found[sparse], truth[sparse], strict=True)]
        )
        sharpness = _windows(np.array([cv2.Laplacian(picture, cv2.CV_32F).var() for picture in pictures]), definition)
        results.append(
            SequenceResult(overlaps, truth.sum((2, 3)) > 0, distances, scores, sharpness, scan.chosen, landmarks)
        )
    return results


def measures(
    pair: SkillPair, encode: Callable[[Pixels], Floats] | None, scans: Sequence[FrameSequence]
) -> dict[str, float]:
    """Returns the measures of both predictors."""
    results = run_sequences(as_trained(pair, encode), scans, pair.definition)
    return task_measures(results) | skill_measures(results, pair.definition)


def task_measures(results: Sequence[SequenceResult]) -> dict[str, float]:
    """Returns each landmark's Dice and ASSD, over the frames that show it. ASSD is in pixels of an image 288 wide."""
    overlaps: dict[str, list[Floats]] = defaultdict(list)
    distances: dict[str, list[Floats]] = defaultdict(list)
    for case in results:
        for index, name in enumerate(case.landmarks):
            overlaps[f"Dice, {name}"].append(case.overlaps[case.present[:, index], index])
            distances[f"ASSD, {name}"].append(case.surface_distances[:, index])
    return {name: _mean(np.concatenate(values)) for name, values in (overlaps | distances).items()}


def skill_measures(
    results: Sequence[SequenceResult], definition: SkillDefinition, by: str = "scores"
) -> dict[str, float]:
    """Returns the skill predictor's measures or, with `by`, a baseline's.

    R_top1 and R_top5 say whether the best-scored windows have a higher Dice than the whole sequence.
    """
    plain = definition.model_copy(update={"definition": "average"})
    truths = np.concatenate([_windows(case.overlaps.mean(1), definition) for case in results])
    scores = np.concatenate([getattr(case, by) for case in results])
    outcomes = []
    for case in (case for case in results if len(case.scores) > 1):  # one window leaves nothing to choose from
        top = np.argsort(-getattr(case, by), kind="stable")[:5]
        gains = _windows(case.overlaps.mean(1), plain)[top] - case.overlaps.mean()
        apart = np.maximum(np.maximum(top - case.chosen, case.chosen - (top + definition.span_steps - 1)), 0)
        outcomes.append([gains[0] > 0, gains.mean() > 0, apart[0] == 0, apart.min() == 0, apart[0] / STEPS_PER_SECOND])
    names = ("R_top1", "R_top5", "top 1 is chosen", "top 5 hold chosen", "seconds from chosen")
    return {
        "MSE": _mean((scores - truths) ** 2) if by == "scores" else np.nan,
        CONSTANT_MSE: float(truths.var()),
        "Spearman": float(spearmanr(scores, truths).statistic) if np.ptp(scores) and np.ptp(truths) else 0.0,
        **(dict(zip(names, np.mean(outcomes, axis=0).tolist(), strict=True)) if outcomes else {}),
    }


def score_sequences(served: ServedRelease, scans: Sequence[FrameSequence], title: str) -> Iterator[Score]:
    """Yields the service's skill measures on some sequences, each beside its baseline."""
    definition = served.manifest.scoring
    if not (results := run_sequences(as_served(served), scans, definition)):
        return
    ours = skill_measures(results, definition)
    sharp = skill_measures(results, definition, SHARPNESS)
    constant_mse = ours.pop(CONSTANT_MSE)
    for name, value in ours.items():
        baseline = ("constant score", [constant_mse]) if name == "MSE" else (SHARPNESS, [sharp[name]])
        yield from make_score(f"{title}: {name}", "simulated", [value] * len(results), *baseline)


def surface_distance(found: np.ndarray, truth: np.ndarray) -> float:
    """Returns the average symmetric surface distance (ASSD) of two masks, or NaN if one is empty."""
    if not (found.any() and truth.any()):
        return np.nan
    edges = [mask & ~ndimage.binary_erosion(mask) for mask in (found, truth)]
    gaps = [ndimage.distance_transform_edt(~one)[other] for one, other in (edges, edges[::-1])]
    return float(np.concatenate(gaps).mean()) * 288 / found.shape[1]


def _windows(frame_values: Floats, definition: SkillDefinition) -> Floats:
    values = frame_values.tolist()
    return np.array([window_score(values[:end], definition) for end in range(definition.span_steps, len(values) + 1)])


def _mean(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan
