"""The one step function. Every transport, and every clip, comes through `Pipeline.step`."""

import asyncio
import zlib
from typing import NamedTuple

import numpy as np

from sonoguide.core import landmarks, resampling
from sonoguide.core.guidance import GuidanceStep, Prediction
from sonoguide.core.observations import Observation, Picture, probe_orientation
from sonoguide.core.resampling import Moment, Tick
from sonoguide.core.skill import window_score
from sonoguide.core.state import ScanState
from sonoguide.engines import Engine, Tensors
from sonoguide.gaze_maps import gaze_map
from sonoguide.messages import Include, Landmarks, Plane, Setup, Skill, Step
from sonoguide.metrics import Metrics
from sonoguide.release import Manifest, ModelName
from sonoguide.views import View, find_view
from sonoguide.vocabulary import LANDMARKS, STEPS_PER_SECOND, Floats, Pixels, Target

_SAME_VIEW = 0.75  # overlap; a view that followed every echo would look like motion


class Sight(NamedTuple):
    """A decoded frame, and the part of it that the models see."""

    pixels: Pixels
    view: View


class Outcome(NamedTuple):
    step: Step
    state: ScanState
    sight: Sight | None = None


class Pipeline:
    def __init__(self, manifest: Manifest, engine: Engine, metrics: Metrics) -> None:
        self.manifest, self.engine, self._metrics = manifest, engine, metrics

    def new_scan(self, target: Target, setup: Setup) -> ScanState:
        return ScanState(target=target, setup=setup, owner=self.manifest.state_owner)

    async def step(self, state: ScanState, observation: Observation) -> Outcome:
        """Returns the next state and never changes the given one, so a failure leaves the scan as it was."""
        picture = observation.picture
        time_us, dropped = (None, False) if picture is None else (picture.time_us, picture.dropped)
        tick = resampling.advance(state.sampler, time_us, observation.imu, observation.gaze, dropped=dropped)
        state = self._carried_over(state, tick, observation)
        if picture is None or tick.moment is None:
            release = self.manifest.release
            return Outcome(
                Step(sequence=state.sequence, time_us=time_us, release=release, skipped=True, dropped=dropped), state
            )
        return await self._infer(state, picture, tick.moment, observation.include)

    async def outline(self, sight: Sight, plane: Plane, mm_per_pixel: tuple[float, float] | None) -> Landmarks:
        look = await self._look(sight)
        if self.manifest.preparation.second_look and (closer := await asyncio.to_thread(landmarks.closer_view, look)):
            look = await asyncio.to_thread(landmarks.combined, look, await self._look(sight._replace(view=closer)))
        # A circumference from an oblique or glancing cut would be a wrong measurement.
        scale = self.manifest.scoring.circumference_scale
        measured = mm_per_pixel if plane.label.startswith("brain") else None
        return await asyncio.to_thread(
            landmarks.find_landmarks, look, measured and (measured[0] * scale, measured[1] * scale)
        )

    def _carried_over(self, state: ScanState, tick: Tick, observation: Observation) -> ScanState:
        """What of the past still holds for this packet."""
        if tick.unleapt and state.before_leap is not None:
            state = state.but(track=state.before_leap[0], frame_scores=state.before_leap[1])
        if state.owner != self.manifest.state_owner:
            state = state.started_over("new_release").but(owner=self.manifest.state_owner)
        if observation.target not in (None, state.target):
            state = state.started_over("new_target").but(target=observation.target)
        before_leap = (
            (state.track, state.frame_scores) if tick.leapt else tick.sampler.before_leap and state.before_leap
        )
        if tick.after_break:
            state = state.started_over("gap")
        return state.but(sequence=observation.sequence, sampler=tick.sampler, before_leap=before_leap)

    async def _infer(self, state: ScanState, picture: Picture, moment: Moment, include: Include) -> Outcome:
        state, sight, frame = await asyncio.to_thread(self._decode, state, picture)
        digest = zlib.crc32(frame.tobytes())
        identical_steps = state.identical_steps + 1 if digest == state.frame_digest else 0
        frozen = picture.frozen or identical_steps >= STEPS_PER_SECOND
        moment = _as_the_models_see(moment, state.setup, sight.view)
        guidance = GuidanceStep.begin(self.manifest.guidance, state.track, moment, frozen=frozen)

        features = (await self._run("encoder", {"frame": frame}))["features"]
        plane, (skill, frame_scores), predicted = await asyncio.gather(
            self._plane(features, frame, moment.glances),
            self._skill(features, state),
            self._run("guidenet", guidance.inputs(features, state.target)),
        )
        probe, gaze_advice, track = guidance.finish(Prediction(**predicted), include, sight.view)
        scale = (include.pixel_size_mm, include.pixel_size_mm) if include.pixel_size_mm else None
        if state.target == "head" and probe.distance_deg is None:  # a second opinion on whether this is a head
            scale = None
        step = Step(
            sequence=state.sequence,
            time_us=picture.time_us,
            release=self.manifest.release,
            reset=state.reset,
            plane=plane,
            skill=skill,
            probe=probe,
            gaze=gaze_advice,
            landmarks=await self.outline(sight, plane, scale) if include.landmarks else None,
        )
        state = state.but(frame_digest=digest, identical_steps=identical_steps, track=track, reset=None)
        return Outcome(step, state if frozen else state.but(frame_scores=frame_scores), sight)

    def _decode(self, state: ScanState, picture: Picture) -> tuple[ScanState, Sight, Pixels]:
        with self._metrics.stage_seconds.labels("decode").time():
            pixels = picture.decode()
            state, view = _with_view(state, pixels)
            return state, Sight(pixels, view), view.prepare(pixels, self.manifest.preparation.encoder_size)

    async def _plane(self, features: Floats, frame: Pixels, glances: Floats) -> Plane:
        inputs: Tensors = {"features": features}
        if size := self.manifest.preparation.gaze_map_size:
            inputs = {**inputs, "frame": frame, "gaze_map": gaze_map(glances - 0.5, size)}
        probabilities = (await self._run("classifier", inputs))["probabilities"]
        labels = self.manifest.labels
        return Plane(
            label=labels[probabilities.argmax()], probabilities=dict(zip(labels, probabilities.tolist(), strict=True))
        )

    async def _skill(self, features: Floats, state: ScanState) -> tuple[Skill, tuple[float, ...]]:
        """Also returns the frames' own scores, ending with this one."""
        scoring = self.manifest.scoring
        if state.target not in scoring.targets:
            return Skill(), ()
        found = await self._run("skill", {"features": features})
        frame_scores = (*state.frame_scores, found["score"].item())[-scoring.span_steps :]
        visibilities = zip(LANDMARKS, found.get("visibility", ()), strict=False)  # the first release has none
        missing = [name for name, visibility in visibilities if visibility < scoring.least_visibility]
        return Skill(score=window_score(frame_scores, scoring), missing=missing), frame_scores

    async def _look(self, sight: Sight) -> landmarks.Look:
        preparation = self.manifest.preparation
        frame = await asyncio.to_thread(sight.view.prepare, sight.pixels, preparation.landmarks_size)
        masks = (await self._run("landmarks", {"frame": frame}))["masks"]
        if preparation.second_look:
            mirrored = await self._run("landmarks", {"frame": np.ascontiguousarray(frame[:, ::-1])})
            masks = (masks + mirrored["masks"][..., ::-1]) / 2
        return landmarks.Look(sight.view, frame, masks)

    async def _run(self, model: ModelName, inputs: Tensors) -> Tensors:
        with self._metrics.stage_seconds.labels(model).time():
            outputs = await self.engine.run(model, {name: tensor[None] for name, tensor in inputs.items()})
        return {name: tensor[0] for name, tensor in outputs.items()}


def _with_view(state: ScanState, pixels: Pixels) -> tuple[ScanState, View]:
    """Looks for the image on the screen once a second, and at every step while it finds none."""
    view = state.view
    if view is not None and view.frame != pixels.shape[::-1]:
        state, view = state.started_over("new_size"), None
    if view is not None and state.steps_until_view_check:
        return state.but(steps_until_view_check=state.steps_until_view_check - 1), view
    region = state.setup.region.corners if state.setup.region else None
    found = find_view(pixels, region)
    if view is None or (found is not None and found.window.overlap(view.window) < _SAME_VIEW):
        view = found or View.whole(pixels, region)
    return state.but(view=view, steps_until_view_check=0 if found is None else STEPS_PER_SECOND - 1), view


def _as_the_models_see(moment: Moment, setup: Setup, view: View) -> Moment:
    """The probe's own orientation, and gaze in fractions of the view. An eye on the menus counts as lost."""
    gaze = None if moment.gaze is None else view.from_fractions(moment.gaze) + 0.5
    glances = view.from_fractions(moment.glances) + 0.5
    return Moment(
        None if moment.orientation is None else probe_orientation(moment.orientation, setup),
        gaze if gaze is not None and resampling.on_image(gaze) else None,
        glances[resampling.on_image(glances)],
    )
