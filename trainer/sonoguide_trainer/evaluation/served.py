"""Asks a release as a client would, through the service's own step function."""

import asyncio
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
from PIL import Image

from sonoguide import frames
from sonoguide.core.playback import ClipFiles
from sonoguide.core.service import Service
from sonoguide.engines import Tensors
from sonoguide.engines.onnx import OnnxEngine
from sonoguide.messages import ClipOptions, ClipSummary, Frame, Include, NewSession, Packet, RawImage, Step
from sonoguide.release import Manifest, ModelName, Score
from sonoguide.stores.memory import MemoryStore
from sonoguide.vocabulary import STEP_US, Pixels, Target


class Served:
    def __init__(self, manifest: Manifest, graphs: Mapping[ModelName, bytes]) -> None:
        self.graphs, self.service = graphs, Service(manifest, OnnxEngine(graphs), MemoryStore())

    def still(self, pixels: Pixels, target: Target = "head", include: Include | None = None) -> Step:
        return self.scan([pixels], target, include)[0]

    def scan(self, pictures: Iterable[Pixels], target: Target = "head", include: Include | None = None) -> list[Step]:
        """At 6 Hz, with no sensors."""

        async def ask() -> list[Step]:
            session_id, steps = await self.service.open_session(NewSession(target=target)), []
            for index, pixels in enumerate(pictures):
                raw = RawImage(width=pixels.shape[1], height=pixels.shape[0], pixels=pixels.tobytes())
                packet = Packet(
                    sequence=index, frame=Frame(time_us=round(index * STEP_US), raw=raw), include=include or Include()
                )
                steps.append(await self.service.step(session_id, packet))
            await self.service.close_session(session_id)
            return steps

        return asyncio.run(ask())

    def label_of_whole(self, pixels: Pixels) -> str:
        """What the models would say if the service did not look for the image on the screen."""
        manifest = self.service.manifest
        frame = frames.prepare(pixels, manifest.preparation.encoder_size)[None]

        async def ask() -> Tensors:
            engine, size = self.service.pipeline.engine, manifest.preparation.gaze_map_size
            gaze: Tensors = {"frame": frame, "gaze_map": np.zeros((1, *size[::-1]), np.float32)} if size else {}
            return await engine.run("classifier", {**await engine.run("encoder", {"frame": frame}), **gaze})

        return manifest.labels[asyncio.run(ask())["probabilities"].argmax()]

    def best_frame(self, pictures: Sequence[Pixels]) -> int | None:
        """Of a clip at 6 Hz."""
        first, *rest = map(Image.fromarray, pictures)
        first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=rest)

        async def ask() -> ClipSummary | None:
            return [event.summary async for event in self.service.analyze(ClipFiles(file), ClipOptions())][-1]

        summary = asyncio.run(ask())
        return round(summary.best.time_us / STEP_US) if summary and summary.best else None


def resting_on(models: tuple[ModelName, ...], scores: Iterable[Score]) -> list[Score]:
    return [score.model_copy(update={"depends_on": models}) for score in scores]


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
