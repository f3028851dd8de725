"""The thresholds and corrections of a manifest, set on patients that no network learnt from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sonoguide.anatomy import ANATOMIES
from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Pixels
from sonoguide.imaging.crops import Crop, CroppedFrame
from sonoguide.messages import FrameReference
from sonoguide.releases.contract import Layout
from sonoguide.releases.manifest import Calibration, Scoring, SkillDefinition
from sonoguide.step.capture import judge
from sonoguide.step.landmarks import segment
from sonoguide.step.measuring import raw_lengths
from sonoguide.step.pipeline import Pipeline
from sonoguide.step.segmentation import Segmentation
from sonoguide_trainer.augment.painting import size_of, to_floats
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.served import ServedRelease

_FALSE_ALARMS = 0.025  # of each fault, on the stills that clinicians kept
_MIN_FAULT = 0.04
_MIN_CUT_OFF = 0.2  # a whole anatomy near a sector's edge reads a little cut off
_POOR_SHARE = 0.03  # of those stills, for their score alone
_MIN_CASES = 3
_USUAL_ERROR = 0.03


class Marked(NamedTuple):
    """An image with the true mask of its anatomy."""

    anatomy: Anatomy
    pixels: Pixels
    mask: Pixels
    perimeter: float | None = None  # in pixels, where a sonographer's own figure is known


def uncalibrated(layout: Layout, window: SkillDefinition) -> Scoring:
    """What the calibration starts from."""
    return Scoring(
        **window.model_dump(),
        min_visibility=dict.fromkeys(layout.landmarks, 0.5),  # the encoder is trained to make it a probability
        fault_limits=dict.fromkeys(layout.faults, 1.0),
        min_to_measure=0.6,
        calibrations={},
    )


def with_fault_limits(served: ServedRelease, stills: Sequence[Still]) -> Scoring:
    """`served` must be uncalibrated, so that a severity is the encoder's own output."""
    levels = defaultdict(list)
    for still in (still for still in stills if not still.is_unknown):
        for name, level in served.assess(still.pixels()).severities.items():
            levels[str(name)].append(level)
    scoring = served.manifest.scoring
    floors = dict.fromkeys(scoring.fault_limits, _MIN_FAULT) | {"cut_off": _MIN_CUT_OFF}
    limits = {
        name: round(max(float(np.quantile(levels[name] or [0], 1 - _FALSE_ALARMS)), floors[name]), 4)
        for name in scoring.fault_limits
    }
    return scoring.model_copy(update={"fault_limits": limits})


def with_good_scores(served: ServedRelease, stills: Sequence[Still]) -> Scoring:
    """A frame with no fault and all its landmarks is good unless nearly all such stills of clinicians' score more."""
    scores = defaultdict(list)
    for still in (still for still in stills if still.plane in served.manifest.contract.scored_planes):
        kept = judge(served.assess(still.pixels()), FrameReference(time_us=0, sequence=0), served.manifest, chosen=True)
        if kept and kept.is_good and kept.label == still.plane:
            scores[kept.label].append(kept.score)
    least = {plane: round(float(np.quantile(values, _POOR_SHARE)), 4) for plane, values in scores.items()}
    return served.manifest.scoring.model_copy(update={"min_for_good": least})


def marked(stills: Iterable[Still]) -> list[Marked]:
    """Of an anatomy that has sonographers' own measurements, only those stills count: other masks are rougher."""
    cases = []
    for still in (still for still in stills if still.anatomy and still.has_masks):
        anatomy = ANATOMIES[str(still.anatomy)]
        pixels = still.pixels()
        mask = still.masks(size_of(pixels)).layers.get(anatomy.outline.name)
        perimeter = still.perimeter_mm / still.pixel_size_mm if still.perimeter_mm and still.pixel_size_mm else None
        cases += [] if mask is None else [Marked(anatomy, pixels, mask, perimeter)]
    measured = {case.anatomy.name for case in cases if case.perimeter}
    return [case for case in cases if case.perimeter or case.anatomy.name not in measured]


def calibrations(pipeline: Pipeline, cases: Iterable[Marked]) -> dict[str, Calibration]:
    """How the lengths read off the segmenter's masks compare with those read off the true ones."""
    ratios = defaultdict(list)
    for anatomy, pixels, mask, perimeter in cases:
        crop = Crop.whole(pixels)
        found = raw_lengths(anatomy, segment(pipeline.models, CroppedFrame(pixels, crop), anatomy))
        size = crop.window.size
        lit = np.full(size[::-1], 255, np.uint8)
        truth = raw_lengths(
            anatomy, Segmentation(crop, lit, {anatomy.outline.name: to_floats(crop.prepare(mask, size))})
        )
        drawn = next((truth.get(each.name) for each in anatomy.measurements if each.along == "perimeter"), None)
        for name in set(found) & set(truth):
            ratios[name].append(truth[name] * (perimeter / drawn if perimeter and drawn else 1) / found[name])
    return {name: _calibration(values) for name, values in sorted(ratios.items())}


def _calibration(ratios: list[float]) -> Calibration:
    """The error is that of the normal distribution with the same 90% interval, which one wild case cannot swing."""
    scale = float(np.median(ratios))
    error = (
        np.quantile(np.abs(np.divide(ratios, scale) - 1), 0.9) / 1.645 if len(ratios) >= _MIN_CASES else _USUAL_ERROR
    )
    return Calibration(scale=round(scale, 5), error=round(float(error), 5))
