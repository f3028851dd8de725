"""Sets a manifest's thresholds and corrections, on patients that the networks did not learn from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sonoguide.anatomy import ANATOMIES
from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Pixels
from sonoguide.imaging.crops import Crop, CroppedFrame
from sonoguide.messages import FrameReference
from sonoguide.releases.contract import Layout
from sonoguide.releases.manifest import Calibration, Scoring, SkillDefinition
from sonoguide.step.landmarks import segment
from sonoguide.step.measuring import raw_lengths, raw_ratio
from sonoguide.step.pipeline import Pipeline
from sonoguide.step.segmentation import Segmentation
from sonoguide.step.selection import judge
from sonoguide_trainer.augment.painting import size_of, to_floats
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.labels import main_plane

_FALSE_ALARM_SHARE = 0.025  # the share of clinicians' stills on which each fault may be named
_MIN_FAULT = 0.04
_MIN_CUT_OFF = 0.2  # a whole anatomy near a sector's edge reads a little cut off
_DOUBTED_SHARE = 0.04  # the share of experts' stills that the second opinion may doubt
_MIN_SUPPORT_RANGE = (0.5, 0.9)
_LOW_SHARE = 0.03
_MIN_CASES = 3
_MIN_RATIO_CASES = 10  # fewer could beat a constant by chance
_DEFAULT_ERROR = 0.03


class MarkedImage(NamedTuple):
    """An image with the true mask of its anatomy."""

    anatomy: Anatomy
    pixels: Pixels
    mask: Pixels
    perimeter: float | None = None  # in pixels, where a sonographer's own figure is known
    area_ratio: float | None = None


def uncalibrated(layout: Layout, window: SkillDefinition) -> Scoring:
    """Returns the scoring that calibration starts from."""
    return Scoring(
        **window.model_dump(),
        min_visibility=dict.fromkeys(layout.landmarks, 0.5),  # the encoder is trained to make it a probability
        fault_limits=dict.fromkeys(layout.faults, 1.0),
        min_to_measure=0.6,
        calibrations={},
    )


def with_fault_limits(served: ServedRelease, stills: Sequence[Still]) -> Scoring:
    """Returns the scoring with a limit for each fault. `served` must be uncalibrated, to give raw severities."""
    levels = defaultdict(list)
    for still in (still for still in stills if not still.is_unknown):
        for name, level in served.assess(still.pixels()).severities.items():
            levels[str(name)].append(level)
    scoring = served.manifest.scoring
    floors = dict.fromkeys(scoring.fault_limits, _MIN_FAULT) | {"cut_off": _MIN_CUT_OFF}
    limits = {
        name: round(max(float(np.quantile(levels[name] or [0], 1 - _FALSE_ALARM_SHARE)), floors[name]), 4)
        for name in scoring.fault_limits
    }
    return scoring.model_copy(update={"fault_limits": limits})


def with_min_support(served: ServedRelease, stills: Sequence[Still]) -> Scoring:
    """Returns the scoring with the least support from the second opinion, which nearly all of experts' stills get."""
    supports = defaultdict(list)
    for still in (still for still in stills if not still.is_unknown):
        assessment = served.assess(still.pixels())
        if assessment.support is not None and assessment.subject == main_plane(still.planes[0]):
            supports[assessment.subject].append(assessment.support)
    least = {name: np.quantile(values, _DOUBTED_SHARE).clip(*_MIN_SUPPORT_RANGE) for name, values in supports.items()}
    return served.manifest.scoring.model_copy(update={"min_support": {x: round(float(least[x]), 4) for x in least}})


def with_low_scores(served: ServedRelease, stills: Sequence[Still]) -> Scoring:
    """Returns the scoring with the score of each plane that nearly all of its good stills reach."""
    scores = defaultdict(list)
    for still in (still for still in stills if still.plane in served.manifest.contract.scored_planes):
        kept = judge(served.assess(still.pixels()), FrameReference(time_us=0, sequence=0))
        if kept and kept.is_good and kept.label == still.plane:
            scores[kept.label].append(kept.score)
    min_scores = {plane: round(float(np.quantile(values, _LOW_SHARE)), 4) for plane, values in scores.items()}
    return served.manifest.scoring.model_copy(update={"low_scores": min_scores})


def marked_images(stills: Iterable[Still]) -> Iterator[MarkedImage]:
    """Yields the stills to calibrate lengths on.

    If some stills of an anatomy have a sonographer's own measurement, only those are used, since other masks are
    rougher.
    """
    masked = [still for still in stills if still.anatomy and still.has_masks]
    measured = {still.anatomy for still in masked if still.perimeter_mm and still.pixel_size_mm}
    for still in masked:
        perimeter = still.perimeter_mm / still.pixel_size_mm if still.perimeter_mm and still.pixel_size_mm else None
        if perimeter or still.anatomy not in measured:
            anatomy = ANATOMIES[str(still.anatomy)]
            pixels = still.pixels()
            if (mask := still.masks(size_of(pixels)).layers.get(anatomy.outline.name)) is not None:
                yield MarkedImage(anatomy, pixels, mask, perimeter, still.area_ratio)


def calibrations(pipeline: Pipeline, cases: Iterable[MarkedImage]) -> dict[str, Calibration]:
    """Returns each figure's bias and error, by comparing the segmenter's masks with the true ones."""
    ratios = defaultdict(list)
    areas = defaultdict(list)
    for anatomy, pixels, mask, perimeter, area_ratio in cases:
        crop = Crop.whole(pixels)
        segmentation = segment(pipeline.models, CroppedFrame(pixels, crop), anatomy)
        if anatomy.ratio and area_ratio and (found_ratio := raw_ratio(anatomy, segmentation)):
            areas[anatomy.ratio.name].append((area_ratio, found_ratio))
        found = raw_lengths(anatomy, segmentation)
        size = crop.window.size
        lit = np.full(size[::-1], 255, np.uint8)
        truth = raw_lengths(
            anatomy, Segmentation(crop, lit, {anatomy.outline.name: to_floats(crop.prepare(mask, size))})
        )
        drawn = next((truth.get(each.name) for each in anatomy.measurements if each.along == "perimeter"), None)
        for name in set(found) & set(truth):
            ratios[name].append(truth[name] * (perimeter / drawn if perimeter and drawn else 1) / found[name])
    lengths = {name: _calibration(values) for name, values in sorted(ratios.items())}
    return lengths | {name: each for name, pairs in areas.items() if (each := ratio_calibration(pairs))}


def ratio_calibration(pairs: Sequence[tuple[float, float]]) -> Calibration | None:
    """Calibrates a ratio of areas from pairs of its true and found values.

    Healthy fetuses differ little in it, so this returns None unless its mean error is less than a constant's.
    """
    if len(pairs) < _MIN_RATIO_CASES:
        return None
    truths, found = np.transpose(pairs)
    calibration = _calibration(list(truths / found))
    error, constant_error = (np.abs(guess - truths).mean() for guess in (found * calibration.scale, np.median(truths)))
    return calibration if error < constant_error else None


def _calibration(ratios: list[float]) -> Calibration:
    """Estimates the error from the 90% interval, which one outlier cannot change much."""
    scale = float(np.median(ratios))
    error = (
        np.quantile(np.abs(np.divide(ratios, scale) - 1), 0.9) / 1.645 if len(ratios) >= _MIN_CASES else _DEFAULT_ERROR
    )
    return Calibration(scale=round(scale, 5), error=round(float(error), 5))
