"""Runs one step on random pixels, to show that a release's models work before it is served."""

from functools import partial

import numpy as np

from sonoguide.engines import Engine
from sonoguide.messages import Include, Setup
from sonoguide.releases.manifest import Manifest
from sonoguide.releases.validation import validate
from sonoguide.step.observations import LazyFrame, Observation
from sonoguide.step.pipeline import Pipeline
from sonoguide.telemetry.metrics import Metrics


def try_release(manifest: Manifest, engine: Engine) -> None:
    """Validates a release, with a trial that runs every model once."""
    validate(manifest, engine.signature, partial(_run_trial, Pipeline(manifest, engine, Metrics())))


def _run_trial(pipeline: Pipeline) -> bool:
    manifest = pipeline.manifest
    pixels = np.random.default_rng(0).integers(256, size=manifest.preparation.landmarks_size[::-1], dtype=np.uint8)
    observation = Observation(0, LazyFrame(0, pixels.view), [(0, 1, 0, 0, 0)], [(0, 0.5, 0.5)], Include(landmarks=True))
    pipeline.step(pipeline.new_scan(manifest.contract.targets[0], Setup()), observation)
    return bool(np.isfinite(pipeline.models.run("landmarks", [{"frame": pixels}])[0]["masks"]).all())
