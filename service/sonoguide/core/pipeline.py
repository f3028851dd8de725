"""The one step function. Every transport, and every clip, comes through `begin` and then `finish`."""

import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonoguide.core import framing, landmarks, resampling
from sonoguide.core.framing import Sight
from sonoguide.core.guidance import GuidanceStep, Prediction
from sonoguide.core.observations import Observation, Picture
from sonoguide.core.resampling import Moment, Tick
from sonoguide.core.skill import window_score
from sonoguide.core.state import ScanState
from sonoguide.engines import Engine, Tensors
from sonoguide.messages import Include, Landmarks, Plane, Setup, Skill, Step
from sonoguide.metrics import Metrics
from sonoguide.release import Manifest, ModelName
from sonoguide.vocabulary import LANDMARKS, STEPS_PER_SECOND, Floats, Pixels, Target


class Due(NamedTuple):
    """A frame that is a step, and waits for the models."""

    state: ScanState
    picture: Picture
    moment: Moment
    include: Include


class Outcome(NamedTuple):
    step: Step
    state: ScanState
    sight: Sight | None = None


class _Decoded(NamedTuple):
    due: Due
    sight: Sight
    frame: Pixels
    digest: int
    identical_steps: int
    guidance: GuidanceStep


class Pipeline:
    """Returns the next state and never changes the given one, so a failure leaves a scan as it was.

    `begin` is quick enough for an event loop. The other methods block while the models run.
    """

    def __init__(self, manifest: Manifest, engine: Engine, metrics: Metrics) -> None:
        self.manifest, self.engine, self._metrics, self._owner = manifest, engine, metrics, manifest.state_owner

    def new_scan(self, target: Target, setup: Setup) -> ScanState:
        return ScanState(target=target, setup=setup, owner=self._owner)

    def step(self, state: ScanState, observation: Observation) -> Outcome:
        begun = self.begin(state, observation)
        outcome = self.finish([begun])[0] if isinstance(begun, Due) else begun
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def begin(self, state: ScanState, observation: Observation) -> Outcome | Due:
        """A packet that falls between steps ends here."""
        picture = observation.picture
        time_us, dropped = (None, False) if picture is None else (picture.time_us, picture.dropped)
        tick = resampling.advance(state.sampler, time_us, observation.imu, observation.gaze, dropped=dropped)
        state = self._carried_over(state, tick, observation)
        if picture is not None and tick.moment is not None:
            return Due(state, picture, tick.moment, observation.include)
        release = self.manifest.release
        return Outcome(
            Step(sequence=state.sequence, time_us=time_us, release=release, skipped=True, dropped=dropped), state
        )

    def finish(self, batch: Sequence[Due]) -> list[Outcome | Exception]:
        """Runs each model once for all the scans. A frame that cannot be decoded fails its own step alone."""
        decoded = [self._decoded(due) for due in batch]
        outcomes = iter(self._inferred([each for each in decoded if isinstance(each, _Decoded)]))
        return [next(outcomes) if isinstance(each, _Decoded) else each for each in decoded]

    def outline(self, sight: Sight, plane: Plane, mm_per_pixel: tuple[float, float] | None) -> Landmarks:
        look = self._look(sight)
        if self.manifest.preparation.second_look and (closer := landmarks.closer_view(look)):
            look = landmarks.combined(look, self._look(sight._replace(view=closer)))
        # A circumference from an oblique or glancing cut would be a wrong measurement.
        scale = self.manifest.scoring.circumference_scale
        measured = mm_per_pixel if plane.label.startswith("brain") else None
        return landmarks.find_landmarks(look, measured and (measured[0] * scale, measured[1] * scale))

    def _carried_over(self, state: ScanState, tick: Tick, observation: Observation) -> ScanState:
        """What of the past still holds for this packet."""
        if tick.unleapt and state.before_leap is not None:
            state = state.but(track=state.before_leap[0], frame_scores=state.before_leap[1])
        if state.owner != self._owner:
            state = state.started_over("new_release").but(owner=self._owner)
        if observation.target not in (None, state.target):
            state = state.started_over("new_target").but(target=observation.target)
        before_leap = (
            (state.track, state.frame_scores) if tick.leapt else tick.sampler.before_leap and state.before_leap
        )
        if tick.after_break:
            state = state.started_over("gap")
        return state.but(sequence=observation.sequence, sampler=tick.sampler, before_leap=before_leap)

    def _decoded(self, due: Due) -> _Decoded | Exception:
        started = time.perf_counter()
        try:
            pixels = due.picture.decode()
            state, view = framing.with_view(due.state, pixels)
            frame = view.prepare(pixels, self.manifest.preparation.encoder_size)
        except Exception as error:
            return error
        self._metrics.time_stage("decode", started)
        digest = zlib.crc32(frame.tobytes())
        identical_steps = state.identical_steps + 1 if digest == state.frame_digest else 0
        frozen = due.picture.frozen or identical_steps >= STEPS_PER_SECOND
        moment = framing.as_the_models_see(due.moment, state.setup, view)
        guidance = GuidanceStep.begin(self.manifest.guidance, state.track, moment, frozen=frozen)
        return _Decoded(due._replace(state=state), Sight(pixels, view), frame, digest, identical_steps, guidance)

    def _inferred(self, batch: Sequence[_Decoded]) -> list[Outcome]:
        features = [row["features"] for row in self._run("encoder", [{"frame": each.frame} for each in batch])]
        pairs = list(zip(batch, features, strict=True))
        planes = self._run("classifier", [self._classifier_inputs(*pair) for pair in pairs])
        skills = self._run("skill", [{"features": row} for row in features])
        predictions = self._run("guidenet", [each.guidance.inputs(row, each.due.state.target) for each, row in pairs])
        return list(map(self._outcome, batch, planes, skills, predictions))

    def _classifier_inputs(self, decoded: _Decoded, features: Floats) -> Tensors:
        if (size := self.manifest.preparation.gaze_map_size) is None:
            return {"features": features}
        gaze_map = framing.attention(decoded.due.moment, decoded.sight.view, size)
        return {"features": features, "frame": decoded.frame, "gaze_map": gaze_map}

    def _outcome(self, decoded: _Decoded, classified: Tensors, scored: Tensors, predicted: Tensors) -> Outcome:
        (state, picture, _, include), sight, _, digest, identical_steps, guidance = decoded
        probabilities = dict(zip(self.manifest.labels, classified["probabilities"].tolist(), strict=True))
        plane = Plane(label=max(probabilities, key=probabilities.__getitem__), probabilities=probabilities)
        skill, frame_scores = self._skill(scored, state)
        probe, gaze, track = guidance.finish(Prediction(**predicted), include, sight.view)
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
            gaze=gaze,
            landmarks=self.outline(sight, plane, scale) if include.landmarks else None,
        )
        state = state.but(
            frame_digest=digest,
            identical_steps=identical_steps,
            frame_scores=state.frame_scores if guidance.frozen else frame_scores,
            track=track,
            reset=None,
        )
        return Outcome(step, state, sight)

    def _skill(self, scored: Tensors, state: ScanState) -> tuple[Skill, tuple[float, ...]]:
        """Also returns the frames' own scores, ending with this one."""
        scoring = self.manifest.scoring
        if state.target not in scoring.targets:
            return Skill(), ()
        frame_scores = (*state.frame_scores, scored["score"].item())[-scoring.span_steps :]
        visibilities = zip(LANDMARKS, scored.get("visibility", ()), strict=False)  # the first release has none
        missing = [name for name, visibility in visibilities if visibility < scoring.least_visibility]
        return Skill(score=window_score(frame_scores, scoring), missing=missing), frame_scores

    def _look(self, sight: Sight) -> landmarks.Look:
        preparation = self.manifest.preparation
        frame = sight.view.prepare(sight.pixels, preparation.landmarks_size)
        masks = self._run("landmarks", [{"frame": frame}])[0]["masks"]
        if preparation.second_look:
            masks = (masks + self._run("landmarks", [{"frame": frame[:, ::-1]}])[0]["masks"][..., ::-1]) / 2
        return landmarks.Look(sight.view, frame, masks)

    def _run(self, model: ModelName, rows: Sequence[Tensors]) -> list[Tensors]:
        if not rows:
            return []
        started = time.perf_counter()
        outputs = self.engine.run(model, {name: np.array([row[name] for row in rows]) for name in rows[0]})
        self._metrics.time_stage(model, started)
        return [{name: tensor[index] for name, tensor in outputs.items()} for index in range(len(rows))]
