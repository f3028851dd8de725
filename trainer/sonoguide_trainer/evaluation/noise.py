"""Fits what guidance assumes of a frame's readings. Use a volume that the encoder has not seen, or it is too sure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.optimize import least_squares

from sonoguide.anatomy import ANATOMIES
from sonoguide.arrays import Floats
from sonoguide.guidance.belief import height
from sonoguide.guidance.guidenet import blank_inputs
from sonoguide.imaging.crops import Crop, CroppedFrame
from sonoguide.releases.manifest import Hill, Noise
from sonoguide.sensors import rotations
from sonoguide.step.assessment import assess
from sonoguide.step.evidence import evidence_of
from sonoguide_trainer.evaluation.closed_loop import render_slice
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.simulator.placement import Placement
from sonoguide_trainer.simulator.volumes import Volume

STEP_DEG = 1.5
_STEPS = 30
_MISS_DEG = (5, 10)  # the spread of the tilt and the twist by which a sweep misses the plane
_LAGS = np.arange(1, 11)
_MEAN_MISS = 1.103  # of Student's t with three degrees of freedom, which the belief uses
_SURPRISE = 0.01  # no verdict is taken for certain, however clean the volume


class Sweeps(NamedTuple):
    """Straight sweeps past the plane. The last two dimensions of each array are sweep × step."""

    places: Floats  # the tilt and the twist to the plane, with the signs of the pose
    readings: Floats
    is_good: Floats
    is_standard: Floats


def fit_noise(served: ServedRelease, volumes: Sequence[Volume], sweeps: int = 40) -> Noise:
    """Returns the manifest's `guidance.noise` for a release, from `sweeps` sweeps of each volume."""
    rng = np.random.default_rng(0)
    made = [_sweep(served, volume, rng) for volume in volumes for _ in range(sweeps)]
    return noise_of(Sweeps(*(np.stack(part, axis=-2) for part in zip(*made, strict=True))))


def noise_of(sweeps: Sweeps) -> Noise:
    """Fits how each reading depends on the place, then how large its errors are and how far they persist."""
    places, readings = sweeps.places, sweeps.readings
    slopes = (places * readings[:2]).sum((1, 2)) / np.square(places).sum((1, 2))
    landmarks, label = (_hill(places, values, -np.inf, np.inf) for values in readings[2:])
    errors = readings - np.concatenate([slopes[:, None, None] * places, height(places, landmarks, label)])
    spreads, spans_deg, jitters = np.transpose([_persistence(each) for each in errors]).round(2).tolist()
    return Noise(
        slopes=slopes.round(2).tolist(),
        landmarks=landmarks,
        label=label,
        good=_hill(places, sweeps.is_good, _SURPRISE, 1 - 10 * _SURPRISE),
        standard=_hill(places, sweeps.is_standard, 0, 1),
        spreads=spreads,
        spans_deg=spans_deg,
        jitters=jitters,
    )


def _sweep(served: ServedRelease, volume: Volume, rng: Generator) -> Sweeps:
    manifest = served.manifest
    heading = rng.uniform(0, 2 * np.pi)
    middle = rng.normal(0, _MISS_DEG)
    lie = rotations.from_degrees([0, 0, rng.choice([0, 180])])
    rows = []
    for along in STEP_DEG * (np.arange(_STEPS) - _STEPS / 2):
        tilt, twist = middle + along * np.array([np.cos(heading), np.sin(heading)])
        pose = lie * rotations.from_degrees([tilt, 0, twist])
        pixels = render_slice(volume, pose, rng)
        cropped = CroppedFrame(pixels, Crop.whole(pixels))
        inputs = {"frame": cropped.at(manifest.preparation.encoder_size), **blank_inputs(manifest)}
        (outputs,) = served.pipeline.models.run_step([inputs])
        assessment = assess(manifest, cropped, outputs["features"], outputs["probabilities"], outputs["score"])
        evidence = evidence_of(ANATOMIES[volume.target], assessment, outputs["features"], manifest.contract)
        cut = Placement.at(pose)
        place = cut.elevation_deg, -cut.nod_deg * np.sign(cut.facing[0])
        rows.append((place, evidence.readings, evidence.is_good, volume.is_standard_cut(cut)))
    return Sweeps(*(np.array(column, float).T for column in zip(*rows, strict=True)))


def _hill(places: Floats, values: Floats, low: float, high: float) -> Hill:
    start = np.clip([values.min(), values.max()], low, high)
    bounds = [low, low, 1, 1, 0.5], [high, high, 50, 100, 4]
    fit = least_squares(lambda hill: (height(places, Hill(*hill)) - values).ravel(), [*start, 5, 10, 1], bounds=bounds)
    return Hill(*fit.x.round(2).tolist())


def _persistence(errors: Floats) -> Floats:
    """Returns the spread of the error that persists, the travel in which it falls to 1/e, and that of the rest."""
    changes = [np.abs(errors[:, lag:] - errors[:, :-lag]).mean() / np.sqrt(2) for lag in _LAGS]
    seen = np.array([*changes, np.abs(errors).mean()]) / _MEAN_MISS
    travels_deg = np.array([*STEP_DEG * _LAGS, np.inf])

    def misfits(guess: Floats) -> Floats:
        spread, span_deg, jitter = guess
        return np.log(np.sqrt(spread**2 * (1 - np.exp(-travels_deg / span_deg)) + jitter**2) / seen)

    bounds = [0, STEP_DEG, seen[0] / 2], [np.inf, 100, np.inf]
    return np.asarray(least_squares(misfits, [seen[-1], 10, seen[0]], bounds=bounds).x)
