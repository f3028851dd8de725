"""Runs a release as a client would, through the service's own step function."""

import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from PIL import Image

from sonoguide.anatomy import DEFAULT_TARGET, Target
from sonoguide.arrays import Pixels
from sonoguide.engines.onnx import OnnxEngine
from sonoguide.exams.clip_files import ClipFiles
from sonoguide.exams.clips import analyze_clip
from sonoguide.imaging.crops import Crop
from sonoguide.messages import ClipOptions, Include, Packet, Setup, Step
from sonoguide.releases.contract import ModelName
from sonoguide.releases.manifest import Manifest, Scoring
from sonoguide.step.assessment import Assessment
from sonoguide.step.observations import LazyFrame, Observation
from sonoguide.step.pipeline import Pipeline
from sonoguide.telemetry.metrics import Metrics
from sonoguide.timing import STEP_US


class ServedRelease:
    """A release loaded into the service's pipeline."""

    def __init__(self, manifest: Manifest, graphs: Mapping[ModelName, bytes]) -> None:
        self.manifest = manifest
        self.graphs = graphs
        self.pipeline = Pipeline(manifest, OnnxEngine(graphs), Metrics())

    def without_pose(self) -> "ServedRelease":
        """Returns the same models, with all imagery counted as unfamiliar, as a real abdomen or femur is."""
        guidance = self.manifest.guidance.model_copy(update={"min_familiarity": math.inf})
        return ServedRelease(self.manifest.model_copy(update={"guidance": guidance}), self.graphs)

    def with_scoring(self, scoring: Scoring) -> "ServedRelease":
        """Returns the same models with other thresholds."""
        return ServedRelease(self.manifest.model_copy(update={"scoring": scoring}), self.graphs)

    def still(self, pixels: Pixels, target: Target = DEFAULT_TARGET, include: Include | None = None) -> Step:
        """Returns the reply to one image."""
        state = self.pipeline.new_scan(target, Setup(), is_still=True)
        return self.pipeline.step(state, Observation(0, LazyFrame(0, pixels.view), include=include or Include())).step

    def scan(self, pictures: Iterable[Pixels], target: Target = DEFAULT_TARGET) -> list[Step]:
        """Returns the replies to frames at 6 Hz, with no sensors."""
        steps = []
        state = self.pipeline.new_scan(target, Setup())
        for index, pixels in enumerate(pictures):
            picture = LazyFrame(round(index * STEP_US), pixels.view)
            step, state, *_ = self.pipeline.step(state, Observation(index, picture))
            steps.append(step)
        return steps

    def live_scan(self, target: Target) -> Callable[[Packet], Step]:
        """Starts a live scan, and returns the function that answers its packets."""
        state = self.pipeline.new_scan(target, Setup())

        def answer(packet: Packet) -> Step:
            nonlocal state
            step, state, *_ = self.pipeline.step(state, Observation.of(packet, state.setup))
            return step

        return answer

    def assess(self, pixels: Pixels, crop: Crop | None = None) -> Assessment:
        """Returns the verdict on one image. With a `crop`, the service does not search the screen for the image."""
        state = self.pipeline.new_scan(DEFAULT_TARGET, Setup(), is_still=crop is None)
        state = state.replace(crop=crop, steps_until_crop_check=1)
        assessment = self.pipeline.step(state, Observation(0, LazyFrame(0, pixels.view))).assessment
        assert assessment is not None
        return assessment

    def best_frame(self, pictures: Sequence[Pixels], target: Target) -> int | None:
        """Returns the index of the best frame of a clip at 6 Hz, or None if it has none."""
        first, *rest = map(Image.fromarray, pictures)
        first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=rest)
        *_, last = analyze_clip(self.pipeline, ClipFiles(file), ClipOptions(target=target))
        summary = last.summary
        return round(summary.best.time_us / STEP_US) if summary and summary.best else None
