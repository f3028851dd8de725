"""Runs one step on random pixels, to show that a release's models work before it is served."""

from functools import partial

import numpy as np

from sonoguide.engines import Engine, Tensors
from sonoguide.messages import Include, Setup
from sonoguide.releases.contract import ModelName
from sonoguide.releases.manifest import Manifest
from sonoguide.releases.validation import NotNumbers, validate
from sonoguide.step.observations import LazyFrame, Observation
from sonoguide.step.pipeline import Pipeline
from sonoguide.telemetry.metrics import Metrics


def try_release(manifest: Manifest, engine: Engine) -> None:
    """Validates a release, with a trial that runs every model once."""
    validate(manifest, engine.signature, partial(_run_trial, Pipeline(manifest, _CheckedEngine(engine), Metrics())))


class _CheckedEngine:
    """Fails at any output that is not a number, even if the step would not have used it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.signature = engine.signature
        self.is_ready = engine.is_ready

    def run(self, model: ModelName, inputs: Tensors) -> Tensors:
        outputs = self._engine.run(model, inputs)
        if not all(np.isfinite(tensor).all() for tensor in outputs.values()):
            raise NotNumbers(model)
        return outputs


def _run_trial(pipeline: Pipeline) -> None:
    manifest = pipeline.manifest
    pixels = np.random.default_rng(0).integers(256, size=manifest.preparation.landmarks_size[::-1], dtype=np.uint8)
    observation = Observation(0, LazyFrame(0, pixels.view), [(0, 1, 0, 0, 0)], [(0, 0.5, 0.5)], Include(landmarks=True))
    pipeline.step(pipeline.new_scan(manifest.contract.targets[0], Setup()), observation)
    pipeline.models.run("landmarks", [{"frame": pixels}])
