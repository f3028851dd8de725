"""The step function. Every transport and every clip goes through `begin` and then `finish`."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.engines import Engine, Tensors
from sonoguide.guidance.advice import GuidanceStep
from sonoguide.guidance.guidenet import Prediction, target_input
from sonoguide.imaging.crops import Crop
from sonoguide.messages import FrameReference, Region, Setup, Step
from sonoguide.releases.manifest import Manifest
from sonoguide.step import preparation
from sonoguide.step.assessment import Assessment, assess
from sonoguide.step.capture import Captures, Moment, Outcome, consider
from sonoguide.step.evidence import evidence_of
from sonoguide.step.landmarks import Tracing, trace
from sonoguide.step.models import Models
from sonoguide.step.observations import Observation
from sonoguide.step.preparation import PendingStep, PreparedStep
from sonoguide.step.scale import reconcile
from sonoguide.step.skill import score_skill
from sonoguide.step.state import ScanState
from sonoguide.telemetry.metrics import Metrics

UPSIDE_DOWN = "The image seems to be upside down, so there is no advice. Turn it over, or say so with `upside_down`."
NOT_UPSIDE_DOWN = "The image does not seem to be upside down, as `upside_down` says, so there is no advice."
MIRRORED = (
    "The image moves against the IMU's rocks, so it seems to be mirrored, and there is no advice. "
    "Flip it back, or say so with `flipped`. If it is not mirrored, check the IMU's `mounting`."
)
NOT_MIRRORED = (
    "The image does not seem to be mirrored, as `flipped` says, so there is no advice. "
    "If it is mirrored, check the IMU's `mounting`."
)


class StepResult(NamedTuple):
    """The answer to one packet, and the scan's state after it."""

    step: Step
    state: ScanState
    assessment: Assessment | None = None  # None if the packet was skipped
    tracing: Tracing | None = None  # if the step had to trace its frame


class Pipeline:
    """Turns a packet and a state into an answer and a new state. The old state is unchanged, so a failure is harmless.

    `begin` is quick enough for an event loop. The other methods block while the models run.
    """

    def __init__(self, manifest: Manifest, engine: Engine, metrics: Metrics) -> None:
        self.manifest = manifest
        self.engine = engine
        self.models = Models(manifest, engine, metrics)
        self._metrics = metrics
        self._owner = manifest.state_owner
        self._target_inputs = {name: target_input(name, manifest.contract.targets) for name in ANATOMIES}

    def new_scan(self, target: Target, setup: Setup, *, is_still: bool = False) -> ScanState:
        """Returns the state of a scan that has had no packet yet. A still always gets a closer look."""
        return ScanState(target=target, setup=setup, owner=self._owner, captures=Captures(is_still=is_still))

    def step(self, state: ScanState, observation: Observation) -> StepResult:
        """Runs `begin` and `finish` on one packet, for a caller that may block."""
        begun = self.begin(state, observation)
        result = self.finish([begun])[0] if isinstance(begun, PendingStep) else begun
        if isinstance(result, Exception):
            raise result
        return result

    def begin(self, state: ScanState, observation: Observation) -> StepResult | PendingStep:
        """Advances the scan's clock. Answers a packet that falls between steps, and leaves any other to `finish`."""
        received = preparation.receive(state, observation, self._owner)
        if isinstance(received, PendingStep):
            return received
        picture = observation.picture
        step = Step(
            sequence=received.sequence,
            time_us=picture and picture.time_us,
            release=self.manifest.release,
            skipped=True,
            dropped=picture is not None and picture.dropped,
            notes=received.timeline.timestamps.notes,
        )
        return StepResult(step, received)

    def finish(self, batch: Sequence[PendingStep]) -> list[StepResult | Exception]:
        """Runs the models once for the whole batch. A frame that cannot be decoded fails only its own step."""
        prepared = [self._prepare(pending) for pending in batch]
        results = iter(self._infer([each for each in prepared if isinstance(each, PreparedStep)]))
        return [next(results) if isinstance(each, PreparedStep) else each for each in prepared]

    def _prepare(self, pending: PendingStep) -> PreparedStep | Exception:
        started = time.perf_counter()
        try:
            prepared = preparation.prepare(pending, self.manifest.preparation.encoder_size)
        except Exception as error:
            return error
        self._metrics.time_stage("decode", started)
        return prepared

    def _infer(self, batch: Sequence[PreparedStep]) -> list[StepResult]:
        settings = self.manifest.guidance
        guidances = [
            GuidanceStep.begin(settings, each.state.track, each.readings, frozen=each.frozen) for each in batch
        ]
        outputs = self.models.run_step(list(map(self._inputs, batch, guidances)))
        return list(map(self._answer, batch, guidances, outputs))

    def _inputs(self, prepared: PreparedStep, guidance: GuidanceStep) -> Tensors:
        size = self.manifest.preparation.gaze_map_size
        images = {"frame": prepared.frame} | ({"gaze_map": prepared.gaze_map(size)} if size else {})
        return images | guidance.inputs(self._target_inputs[prepared.state.target])

    def _answer(self, prepared: PreparedStep, guidance: GuidanceStep, outputs: Tensors) -> StepResult:
        manifest = self.manifest
        state = prepared.state
        include = prepared.include
        features = outputs["features"]
        assessment = assess(manifest, prepared.cropped, features, outputs["probabilities"], outputs["score"])
        skill, frame_scores = score_skill(assessment, state.target, state.frame_scores, manifest)

        moment = _moment(prepared)
        outcome = Outcome(state.captures, assessment)
        if state.before_jump is None:  # a frame whose time has jumped may be a stray one, which the next step undoes
            outcome = consider(self.models, state.captures, assessment, moment)
        assessment = outcome.assessment

        guidance = guidance.update(sum(features[manifest.contract["upside_down"]].tolist()))
        prediction = Prediction._make(map(outputs.__getitem__, Prediction._fields))
        evidence = evidence_of(ANATOMIES[state.target], assessment, features, manifest.contract)
        probe, gaze, track = guidance.finish(prediction, evidence, include, prepared.cropped.crop, live=prepared.live)
        notes = state.timeline.timestamps.notes
        if guidance.is_upside_down and assessment.anatomy is not None:
            notes.append(NOT_UPSIDE_DOWN if state.setup.upside_down else UPSIDE_DOWN)
        if track.belief.mirrored >= 1:
            notes.append(NOT_MIRRORED if state.setup.flipped else MIRRORED)

        # A closer look is taken only now and then, so a scan's score would jump if it counted. A still's cannot.
        if state.captures.is_still:
            skill, frame_scores = score_skill(assessment, state.target, state.frame_scores, manifest)
        scale = outcome.scale
        landmarks = None
        if include.landmarks:
            scale = scale or reconcile(moment.given, moment.ruler(assessment))
            tracing = outcome.tracing or trace(self.models, assessment, state.target)
            landmarks = tracing.landmarks(scale, state.target, skill.missing)
        if prepared.live and scale and scale.note:  # a clip has one set of notes, and its file's own scale
            notes.append(scale.note)

        step = Step(
            sequence=state.sequence,
            time_us=prepared.time_us,
            release=manifest.release,
            reset=state.reset,
            plane=assessment.plane,
            skill=skill,
            probe=probe,
            gaze=gaze,
            landmarks=landmarks,
            capture=outcome.captured is not None and outcome.captured.kept.is_good,
            region=_region(prepared.cropped.crop) if include.region else None,
            notes=notes,
        )
        frame_scores = state.frame_scores if prepared.frozen else frame_scores
        state = state.replace(frame_scores=frame_scores, track=track, captures=outcome.captures, reset=None)
        return StepResult(step, state, assessment, outcome.tracing)


def _moment(prepared: PreparedStep) -> Moment:
    state = prepared.state
    frame = FrameReference(time_us=prepared.time_us, sequence=state.sequence)
    return Moment(
        frame,
        state.target,
        state.setup,
        prepared.include.pixel_size_mm,
        prepared.frozen,
        state.stillness,
        prepared.live,
    )


def _region(crop: Crop) -> Region:
    left, top, right, bottom = np.divide(crop.kept, crop.frame * 2).tolist()
    return Region(left=left, top=top, right=right, bottom=bottom)
