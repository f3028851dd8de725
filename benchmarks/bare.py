"""The least that a step can cost: decode the frame, resize it and run the models. No server, no state."""

import io
import time
from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from sonoguide.engines.onnx import OnnxEngine
from sonoguide.guidance.guidenet import blank_inputs
from sonoguide.imaging import frames
from sonoguide.releases.repository import read_graphs, read_manifest, shipped_repository
from sonoguide.step.models import Models
from sonoguide.telemetry.metrics import Metrics


class Cost(NamedTuple):
    """The CPU time and the latency of one step."""

    cpu_ms: float
    p50_ms: float
    p99_ms: float


def bare_cost(jpegs: Sequence[bytes], steps: int, pause_seconds: float = 0) -> Cost:
    """Times bare steps. With a pause between them the caches are cold, as they are in a server with little to do."""
    manifest = read_manifest(shipped_repository())
    models = Models(manifest, OnnxEngine(read_graphs(shipped_repository(), manifest)), Metrics())
    size = manifest.preparation.encoder_size
    inputs = blank_inputs(manifest)
    times = []
    warm_up = 3
    for jpeg in islice(cycle(jpegs), warm_up + steps):
        time.sleep(pause_seconds)
        cpu = time.thread_time()
        wall = time.perf_counter()
        frame = frames.prepare(np.asarray(Image.open(io.BytesIO(jpeg))), size)
        inputs["state"] = models.run_step([{"frame": frame, **inputs}])[0]["next_state"]
        times.append((time.thread_time() - cpu, time.perf_counter() - wall))
    cpu_ms, wall_ms = 1000 * np.transpose(times[warm_up:])
    return Cost(float(cpu_ms.mean()), *np.percentile(wall_ms, [50, 99]).tolist())
