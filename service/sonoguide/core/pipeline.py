"""The one step function. Every transport, and every clip, comes through `Pipeline.step`."""

import asyncio
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sonoguide import frames
from sonoguide.core import resampling
from sonoguide.core.guidance import GuidanceStep, Prediction
from sonoguide.core.landmarks import find_landmarks
from sonoguide.core.state import ScanState
from sonoguide.engines import Engine, Tensors
from sonoguide.messages import Include, Landmarks, Plane, Skill, Step
from sonoguide.metrics import Metrics
from sonoguide.release import Manifest, ModelName
from sonoguide.vocabulary import STEPS_PER_SECOND, Floats, Pixels, Target


@dataclass(frozen=True)
class Picture:
    time_us: int
    decode: Callable[[], Pixels]  # called off the event loop, and only if the frame is a step
    frozen: bool = False


@dataclass(frozen=True)
class Observation:
    """A packet, whatever brought it."""

    sequence: int
    picture: Picture | None
    imu: Floats = field(default_factory=lambda: np.empty((0, resampling.IMU_COLUMNS)))
    gaze: Floats = field(default_factory=lambda: np.empty((0, resampling.GAZE_COLUMNS)))
    include: Include = field(default_factory=Include)


class Outcome(NamedTuple):
    step: Step
    state: ScanState


class Pipeline:
    def __init__(self, manifest: Manifest, engine: Engine, metrics: Metrics) -> None:
        self.manifest, self._engine, self._metrics = manifest, engine, metrics

    def new_scan(self, target: Target) -> ScanState:
        return ScanState(target=target, owner=self.manifest.state_owner)

    async def step(self, state: ScanState, observation: Observation) -> Outcome:
        """Returns the next state and never changes the given one, so a failure leaves the scan as it was."""
        picture = observation.picture
        time_us = None if picture is None else picture.time_us
        sampler, moment = resampling.advance(state.sampler, time_us, observation.imu, observation.gaze)
        state = state.but(sequence=observation.sequence, sampler=sampler)
        if picture is None or moment is None:
            skipped = Step(sequence=state.sequence, time_us=time_us, release=self.manifest.release, skipped=True)
            return Outcome(skipped, state)
        if moment.after_break or state.owner != self.manifest.state_owner:
            state = state.started_over(self.manifest.state_owner)
        return await self._infer(state, picture, moment, observation.include)

    async def landmarks(self, pixels: Pixels, plane: Plane, pixel_size_mm: float | None) -> Landmarks:
        frame = await asyncio.to_thread(frames.prepare, pixels, self.manifest.preparation.landmarks_size)
        masks = (await self._run("landmarks", {"frame": frame}))["masks"]
        # A circumference from an oblique or glancing cut would be a wrong measurement.
        scale = pixel_size_mm if plane.label.startswith("brain") else None
        mm_per_pixel = scale and scale * self.manifest.scoring.circumference_scale
        return await asyncio.to_thread(find_landmarks, masks, frames.Size(*pixels.shape[::-1]), mm_per_pixel)

    async def _infer(self, state: ScanState, picture: Picture, moment: resampling.Moment, include: Include) -> Outcome:
        pixels, frame = await asyncio.to_thread(self._decode, picture)
        digest = zlib.crc32(frame.tobytes())
        identical_steps = state.identical_steps + 1 if digest == state.frame_digest else 0
        frozen = picture.frozen or identical_steps >= STEPS_PER_SECOND
        guidance = GuidanceStep.begin(self.manifest.guidance, state.track, moment, frozen=frozen)

        features = (await self._run("encoder", {"frame": frame}))["features"]
        plane, frame_scores, predicted = await asyncio.gather(
            self._plane(features),
            self._frame_scores(features, state),
            self._run("guidenet", guidance.inputs(features, state.target)),
        )
        probe, gaze_advice, track = guidance.finish(Prediction(**predicted), include)
        step = Step(
            sequence=state.sequence,
            time_us=picture.time_us,
            release=self.manifest.release,
            plane=plane,
            skill=Skill(score=sum(frame_scores) / len(frame_scores) if frame_scores else None),
            probe=probe,
            gaze=gaze_advice,
            landmarks=await self.landmarks(pixels, plane, include.pixel_size_mm) if include.landmarks else None,
        )
        return Outcome(
            step,
            state.but(frame_digest=digest, identical_steps=identical_steps, frame_scores=frame_scores, track=track),
        )

    def _decode(self, picture: Picture) -> tuple[Pixels, Pixels]:
        with self._metrics.stage_seconds.labels("decode").time():
            pixels = picture.decode()
            return pixels, frames.prepare(pixels, self.manifest.preparation.encoder_size)

    async def _plane(self, features: Floats) -> Plane:
        probabilities = (await self._run("classifier", {"features": features}))["probabilities"]
        labels = self.manifest.labels
        return Plane(
            label=labels[probabilities.argmax()], probabilities=dict(zip(labels, probabilities.tolist(), strict=True))
        )

    async def _frame_scores(self, features: Floats, state: ScanState) -> tuple[float, ...]:
        """The skill window, ending with this frame."""
        if state.target not in self.manifest.scoring.targets:
            return ()
        score = (await self._run("skill", {"features": features}))["score"].item()
        return (*state.frame_scores, score)[-self.manifest.scoring.window_steps :]

    async def _run(self, model: ModelName, inputs: Tensors) -> Tensors:
        with self._metrics.stage_seconds.labels(model).time():
            outputs = await self._engine.run(model, {name: tensor[None] for name, tensor in inputs.items()})
        return {name: tensor[0] for name, tensor in outputs.items()}
