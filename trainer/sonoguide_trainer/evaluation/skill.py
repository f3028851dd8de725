"""The skill paper's measures, for any pair of predictors, over whole sequences."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy import ndimage
from scipy.stats import spearmanr

from sonoguide.core.skill import window_score
from sonoguide.release import Score, SkillDefinition
from sonoguide.vocabulary import LANDMARKS, STEPS_PER_SECOND, Floats, Pixels
from sonoguide_trainer import sequences
from sonoguide_trainer.data.views import Gallery
from sonoguide_trainer.evaluation.scores import scored
from sonoguide_trainer.evaluation.served import Served
from sonoguide_trainer.export import FrameModel
from sonoguide_trainer.networks.skill_pair import SkillPair
from sonoguide_trainer.sequences import Scan
from sonoguide_trainer.stages.landmarks import dice

SHARPNESS = "sharpness"


class Judged(NamedTuple):
    """One sequence. A window is listed at the step that it ends with, from the first whole one on."""

    overlaps: Floats  # steps × LANDMARKS; 0 for an absent landmark
    present: np.ndarray
    surface_distances: Floats  # NaN unless both masks show the landmark
    scores: Floats
    sharpness: Floats
    chosen: int


# From a sequence's frames to their masks and its windows' scores.
Predictor = Callable[[Pixels], tuple[Floats, Floats]]


def sequences_of_heads(gallery: Gallery, most: int) -> list[Scan]:
    """One for each fully labelled still. Every frame shows a head."""
    stills = [still for still in gallery.stills if still.mask_path and gallery.is_fully_labelled(still)][:most]
    return [sequences.of_still(gallery, still, np.random.default_rng(seed)) for seed, still in enumerate(stills)]


def as_served(served: Served) -> Predictor:
    segment, span = FrameModel(served.graphs["landmarks"]), served.service.manifest.scoring.span_steps

    def predict(pictures: Pixels) -> tuple[Floats, Floats]:
        scores = [step.skill.score for step in served.scan(pictures) if step.skill]
        return np.stack([segment(picture) for picture in pictures]), np.array(scores[span - 1 :])

    return predict


def as_trained(pair: SkillPair, encode: Callable[[Pixels], Floats] | None) -> Predictor:
    @torch.no_grad()
    def predict(pictures: Pixels) -> tuple[Floats, Floats]:
        definition, frames = pair.definition, torch.from_numpy(pictures)
        starts = torch.arange(len(frames) - definition.span_steps + 1)
        windows = starts[:, None] + definition.stride_steps * torch.arange(definition.window_steps)
        features = torch.from_numpy(np.stack([encode(picture) if encode else np.empty(0) for picture in pictures]))
        masks = torch.full((len(frames), len(LANDMARKS), *frames.shape[1:]), torch.nan)
        for window in (*windows[:: definition.span_steps], *windows.flip(0)):
            if masks[window, 0, 0, 0].isnan().any():
                masks[window] = pair.eval().segment(frames[window][None])[0].sigmoid()
        return masks.nan_to_num().numpy(), pair.score(frames[windows], features[windows])[0].numpy()

    return predict


def judge(predict: Predictor, scans: Sequence[Scan], definition: SkillDefinition) -> list[Judged]:
    judged = []
    for scan in (scan for scan in scans if scan.length > definition.span_steps):
        pictures, masks = scan.stacked(range(scan.length))
        probabilities, scores = predict(pictures)
        found, truth = probabilities > 0.5, masks > 0.5
        overlaps = dice(torch.from_numpy(found).float(), torch.from_numpy(truth).float()).numpy()
        sparse = slice(None, None, STEPS_PER_SECOND)
        distances = np.array(
            [list(map(surface_distance, *pair)) for pair in zip(found[sparse], truth[sparse], strict=True)]
        )
        sharpness = _windows(np.array([cv2.Laplacian(picture, cv2.CV_32F).var() for picture in pictures]), definition)
        judged.append(Judged(overlaps, truth.sum((2, 3)) > 0, distances, scores, sharpness, scan.chosen))
    return judged


def task_measures(judged: Sequence[Judged]) -> dict[str, float]:
    """Dice over the frames that show the landmark. ASSD is in pixels of 288 across."""
    overlaps, present, distances = map(
        np.concatenate, zip(*((c.overlaps, c.present, c.surface_distances) for c in judged), strict=True)
    )
    row = {f"Dice, {name}": _mean(overlaps[present[:, i], i]) for i, name in enumerate(LANDMARKS)}
    return row | {f"ASSD, {name}": _mean(distances[:, i]) for i, name in enumerate(LANDMARKS)}


def skill_measures(judged: Sequence[Judged], definition: SkillDefinition, by: str = "scores") -> dict[str, float]:
    """A window improves Dice if its mean is above the sequence's. It agrees if it holds the chosen frame."""
    plain = definition.model_copy(update={"definition": "average"})
    truths = np.concatenate([_windows(case.overlaps.mean(1), definition) for case in judged])
    scores = np.concatenate([getattr(case, by) for case in judged])
    outcomes = []
    for case in judged:
        top = np.argsort(-getattr(case, by), kind="stable")[:5]
        gains = _windows(case.overlaps.mean(1), plain)[top] - case.overlaps.mean()
        apart = np.maximum(np.maximum(top - case.chosen, case.chosen - (top + definition.span_steps - 1)), 0)
        outcomes.append([gains[0] > 0, gains.mean() > 0, apart[0] == 0, apart.min() == 0, apart[0] / STEPS_PER_SECOND])
    names = ("R_top1", "R_top5", "top 1 is chosen", "top 5 hold chosen", "seconds from chosen")
    return {
        "MSE": _mean((scores - truths) ** 2) if by == "scores" else np.nan,
        "Spearman": float(spearmanr(scores, truths).statistic) if np.ptp(scores) and np.ptp(truths) else 0.0,
        **dict(zip(names, np.mean(outcomes, axis=0).tolist(), strict=True)),
    }


def score_sequences(served: Served, scans: Sequence[Scan]) -> Iterator[Score]:
    definition = served.service.manifest.scoring
    if not (judged := judge(as_served(served), scans, definition)):
        return
    ours, sharp = skill_measures(judged, definition), skill_measures(judged, definition, SHARPNESS)
    truths = np.concatenate([_windows(case.overlaps.mean(1), definition) for case in judged])
    for name, value in ours.items():
        baseline = ("constant score", [truths.var()]) if name == "MSE" else (SHARPNESS, [sharp[name]])
        yield from scored(f"Skill on sequences of real heads: {name}", "simulated", [value] * len(judged), *baseline)


def surface_distance(found: np.ndarray, truth: np.ndarray) -> float:
    """The average symmetric one."""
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
