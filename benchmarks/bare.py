"""The least that a step can cost: decode the frame, resize it and run the models. No server, no state."""

import io
import time
from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from sonoguide.engines.onnx import OnnxEngine
from sonoguide.imaging import frames
from sonoguide.inference.guidance import gaze_input, target_input, turn_input
from sonoguide.releases.repository import read_graphs, read_manifest, shipped_repository


class Cost(NamedTuple):
    cpu_ms: float
    p50_ms: float
    p99_ms: float


def bare_cost(jpegs: Sequence[bytes], steps: int, pause_seconds: float = 0) -> Cost:
    """After a pause the caches are cold, as they are for a server with little to do."""
    manifest = read_manifest(shipped_repository())
    engine = OnnxEngine(read_graphs(shipped_repository(), manifest))
    size = manifest.preparation.encoder_size
    sensors = {
        "target": target_input("head", manifest.contract.targets)[None],
        "turn": turn_input(None)[None],
        "gaze": gaze_input(None)[None],
    }
    state = np.zeros((1, manifest.guidance.state_size), np.float32)
    graphs = {model: each for model, each in manifest.required_tensors().items() if model != "landmarks"}
    times = []
    warm_up = 3
    for jpeg in islice(cycle(jpegs), warm_up + steps):
        time.sleep(pause_seconds)
        cpu = time.thread_time()
        wall = time.perf_counter()
        frame = frames.prepare(np.asarray(Image.open(io.BytesIO(jpeg))), size)
        tensors = {"frame": frame[None], **sensors, "state": state}
        for model, signature in graphs.items():
            tensors |= engine.run(model, {name: tensors[name] for name in signature.inputs})
        state = tensors["next_state"]
        times.append((time.thread_time() - cpu, time.perf_counter() - wall))
    cpu_ms, wall_ms = 1000 * np.transpose(times[warm_up:])
    return Cost(float(cpu_ms.mean()), *np.percentile(wall_ms, [50, 99]).tolist())
