"""Asks a release as a client would, through the service's own step function."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np

from sonoguide.core.service import Service
from sonoguide.engines.onnx import OnnxEngine
from sonoguide.messages import Frame, Include, Packet, RawImage, Step
from sonoguide.release import Manifest, ModelName, Score
from sonoguide.stores.memory import MemoryStore
from sonoguide.vocabulary import Pixels, Target


class Served:
    def __init__(self, manifest: Manifest, graphs: Mapping[ModelName, bytes]) -> None:
        self.service = Service(manifest, OnnxEngine(graphs), MemoryStore())

    def still(self, pixels: Pixels, target: Target = "head", include: Include | None = None) -> Step:
        raw = RawImage(width=pixels.shape[1], height=pixels.shape[0], pixels=pixels.tobytes())
        packet = Packet(sequence=0, frame=Frame(time_us=0, raw=raw), include=include or Include())

        async def ask() -> Step:
            session_id = await self.service.open_session(target)
            step = await self.service.step(session_id, packet)
            await self.service.close_session(session_id)
            return step

        return asyncio.run(ask())


def scored(
    name: str,
    data: Literal["real", "simulated"],
    values: Iterable[float],
    baseline: str,
    baseline_values: Iterable[float],
    *,
    median: bool = False,
) -> list[Score]:
    """The mean or median over cases, or nothing if there is no case."""
    cases, summary = list(values), np.median if median else np.mean
    if not cases:
        return []
    value, baseline_value = (round(float(summary(x)), 4) for x in (cases, list(baseline_values)))
    return [
        Score(name=name, value=value, data=data, cases=len(cases), baseline=baseline, baseline_value=baseline_value)
    ]
