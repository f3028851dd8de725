"""Runs a release's models on a batch of inputs, and times them."""

import time
from collections.abc import Sequence

import numpy as np

from sonoguide.engines import Engine, Tensors
from sonoguide.releases.contract import STEP_MODELS, ModelName
from sonoguide.releases.manifest import Manifest
from sonoguide.telemetry.metrics import Metrics


class Models:
    """One release on one engine. A row holds one frame's tensors, with no batch dimension."""

    def __init__(self, manifest: Manifest, engine: Engine, metrics: Metrics) -> None:
        self.manifest = manifest
        self._engine = engine
        self._metrics = metrics
        self._signatures = manifest.required_tensors()

    def run(self, model: ModelName, rows: Sequence[Tensors]) -> list[Tensors]:
        """Runs one model on all the rows at once, and returns its outputs for each."""
        if not rows:
            return []
        started = time.perf_counter()
        outputs = self._engine.run(model, {name: np.array([row[name] for row in rows]) for name in rows[0]})
        self._metrics.time_stage(model, started)
        return [{name: tensor[index] for name, tensor in outputs.items()} for index in range(len(rows))]

    def run_step(self, rows: Sequence[Tensors]) -> Sequence[Tensors]:
        """Runs the models that every step needs: as one combined graph if the release has it, or else in turn."""
        if "combined" in self._signatures:
            return self.run("combined", rows)
        for model in STEP_MODELS:
            outputs = self.run(model, [{name: row[name] for name in self._signatures[model].inputs} for row in rows])
            rows = [{**row, **output} for row, output in zip(rows, outputs, strict=True)]
        return rows
