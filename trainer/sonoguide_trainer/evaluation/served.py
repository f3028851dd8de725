"""Asks a release as a client would, through the service's own step function."""

import io
from collections.abc import Iterable, Mapping, Sequence

from PIL import Image

from sonoguide.core.clips import analyze_clip
from sonoguide.core.observations import Observation, Picture
from sonoguide.core.playback import ClipFiles
from sonoguide.core.service import Service
from sonoguide.engines.onnx import OnnxEngine
from sonoguide.messages import ClipOptions, Include, Setup, Step
from sonoguide.release import Manifest, ModelName
from sonoguide.stores.memory import MemoryStore
from sonoguide.views import View
from sonoguide.vocabulary import STEP_US, Pixels, Target


class Served:
    def __init__(self, manifest: Manifest, graphs: Mapping[ModelName, bytes]) -> None:
        self.graphs, self.service = graphs, Service(manifest, OnnxEngine(graphs), MemoryStore())

    def still(self, pixels: Pixels, target: Target = "head", include: Include | None = None) -> Step:
        return self.scan([pixels], target, include)[0]

    def scan(self, pictures: Iterable[Pixels], target: Target = "head", include: Include | None = None) -> list[Step]:
        """At 6 Hz, with no sensors."""
        pipeline, steps = self.service.pipeline, []
        state = pipeline.new_scan(target, Setup())
        for index, pixels in enumerate(pictures):
            picture = Picture(round(index * STEP_US), pixels.view)
            step, state, _ = pipeline.step(state, Observation(index, picture, include=include or Include()))
            steps.append(step)
        return steps

    def label_of_whole(self, pixels: Pixels) -> str:
        """What the models would say if the service did not look for the image on the screen."""
        pipeline = self.service.pipeline
        state = pipeline.new_scan("head", Setup()).but(view=View.whole(pixels), steps_until_view_check=1)
        plane = pipeline.step(state, Observation(0, Picture(0, pixels.view))).step.plane
        assert plane is not None
        return plane.label

    def best_frame(self, pictures: Sequence[Pixels]) -> int | None:
        """Of a clip at 6 Hz."""
        first, *rest = map(Image.fromarray, pictures)
        first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=rest)
        *_, last = analyze_clip(self.service.pipeline, ClipFiles(file), ClipOptions())
        summary = last and last.summary
        return round(summary.best.time_us / STEP_US) if summary and summary.best else None
