"""The one step function. Every transport, and every clip, comes through `begin` and then `finish`."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.anatomy.records import Anatomy
from sonoguide.engines import Engine, Tensors
from sonoguide.imaging.crops import Crop, CroppedFrame
from sonoguide.inference import faults, measuring, preparation
from sonoguide.inference.assessment import Assessment, assess
from sonoguide.inference.capture import KeptFrame, judge
from sonoguide.inference.evidence import evidence_of
from sonoguide.inference.guidance import GuidanceStep, Prediction, target_input
from sonoguide.inference.measuring import PixelSize
from sonoguide.inference.observations import Observation
from sonoguide.inference.preparation import PendingStep, PreparedStep
from sonoguide.inference.segmentation import Segmentation
from sonoguide.inference.skill import window_score
from sonoguide.inference.state import ScanState
from sonoguide.messages import FrameReference, Landmarks, Region, Setup, Skill, Step
from sonoguide.releases.contract import STEP_MODELS, ModelName
from sonoguide.releases.manifest import Manifest
from sonoguide.telemetry.metrics import Metrics

_UPSIDE_DOWN = "The image seems to be upside down, so there is no advice. Turn it over, or say so with `upside_down`."
_NOT_UPSIDE_DOWN = "The image does not seem to be upside down, as `upside_down` says, so there is no advice."


class StepResult(NamedTuple):
    step: Step
    state: ScanState
    assessment: Assessment | None = None  # unless the packet was skipped


class Pipeline:
    """Returns the next state and never changes the given one, so a failure leaves a scan as it was.

    `begin` is quick enough for an event loop. The other methods block while the models run.
    """

    def __init__(self, manifest: Manifest, engine: Engine, metrics: Metrics) -> None:
        self.manifest = manifest
        self.engine = engine
        self._metrics = metrics
        self._owner = manifest.state_owner
        self._required = manifest.required_tensors()
        self._target_inputs = {name: target_input(name, manifest.contract.targets) for name in ANATOMIES}

    def new_scan(self, target: Target, setup: Setup) -> ScanState:
        return ScanState(target=target, setup=setup, owner=self._owner)

    def step(self, state: ScanState, observation: Observation) -> StepResult:
        """Both halves, for a caller that has one scan and may block."""
        begun = self.begin(state, observation)
        result = self.finish([begun])[0] if isinstance(begun, PendingStep) else begun
        if isinstance(result, Exception):
            raise result
        return result

    def begin(self, state: ScanState, observation: Observation) -> StepResult | PendingStep:
        """A packet that falls between steps ends here."""
        taken = preparation.take_in(state, observation, self._owner)
        if isinstance(taken, PendingStep):
            return taken
        picture = observation.picture
        step = Step(
            sequence=taken.sequence,
            time_us=picture and picture.time_us,
            release=self.manifest.release,
            skipped=True,
            dropped=picture is not None and picture.dropped,
            notes=taken.sampler.stamps.notes,
        )
        return StepResult(step, taken)

    def finish(self, batch: Sequence[PendingStep]) -> list[StepResult | Exception]:
        """Runs each model once for all the scans. A frame that cannot be decoded fails its own step alone."""
        prepared = [self._prepared(pending) for pending in batch]
        results = iter(self._inferred([each for each in prepared if isinstance(each, PreparedStep)]))
        return [next(results) if isinstance(each, PreparedStep) else each for each in prepared]

    def outline(self, assessment: Assessment, target: Target, pixel_size: PixelSize | None) -> Landmarks:
        """Outlines and measures the anatomy on screen. With none there, says why the target's is not measured."""
        anatomy = assessment.anatomy or ANATOMIES[target]
        is_visible = anatomy.outline.name in assessment.visible
        segmentation = self.segment(assessment.cropped, anatomy) if is_visible else None
        measurements, withheld = measuring.measure(
            anatomy, assessment.plane, segmentation, pixel_size, self.manifest.scoring
        )
        return Landmarks(
            outlines=measuring.outlines_of(anatomy, assessment.visible, segmentation) if segmentation else [],
            missing=assessment.missing(target, self.manifest),
            head_circumference_mm=next((each.mm for each in measurements if each.name == "hc"), None),
            measurements=measurements,
            withheld=withheld,
        )

    def segment(self, cropped: CroppedFrame, anatomy: Anatomy) -> Segmentation:
        """The masks of an anatomy's landmarks."""
        first = self._look(cropped, anatomy)
        if self.manifest.preparation.second_look and (closer := first.close_up(anatomy.outline)):
            return self._look(cropped._replace(crop=closer), anatomy, mirrored=True).averaged_with(first)
        return first

    def _prepared(self, pending: PendingStep) -> PreparedStep | Exception:
        started = time.perf_counter()
        try:
            prepared = preparation.prepare(pending, self.manifest.preparation.encoder_size)
        except Exception as error:
            return error
        self._metrics.time_stage("decode", started)
        return prepared

    def _inferred(self, batch: Sequence[PreparedStep]) -> list[StepResult]:
        settings = self.manifest.guidance
        guidances = [
            GuidanceStep.begin(settings, each.state.track, each.readings, frozen=each.frozen) for each in batch
        ]
        inputs = list(map(self._inputs, batch, guidances))
        outputs = self._run("combined", inputs) if "combined" in self.manifest.models else self._run_in_turn(inputs)
        return list(map(self._result, batch, guidances, outputs))

    def _inputs(self, prepared: PreparedStep, guidance: GuidanceStep) -> Tensors:
        size = self.manifest.preparation.gaze_map_size
        images = {"frame": prepared.frame} | ({"gaze_map": prepared.attention(size)} if size else {})
        return images | guidance.inputs(self._target_inputs[prepared.state.target])

    def _run_in_turn(self, rows: Sequence[Tensors]) -> Sequence[Tensors]:
        """For a release that has no combined graph."""
        for model in STEP_MODELS:
            outputs = self._run(model, [{name: row[name] for name in self._required[model].inputs} for row in rows])
            rows = [{**row, **output} for row, output in zip(rows, outputs, strict=True)]
        return rows

    def _result(self, prepared: PreparedStep, guidance: GuidanceStep, outputs: Tensors) -> StepResult:
        features = outputs["features"]
        assessment = assess(self.manifest, prepared.cropped, features, outputs["probabilities"], outputs["score"])
        guidance = guidance.having_seen(sum(features[self.manifest.contract["upside_down"]].tolist()))
        prediction = Prediction._make(map(outputs.__getitem__, Prediction._fields))
        state = prepared.state
        include = prepared.include
        skill, frame_scores = self._skill(assessment, state)
        evidence = evidence_of(ANATOMIES[state.target], assessment, features, self.manifest.contract)
        probe, gaze, track = guidance.finish(prediction, evidence, include, prepared.cropped.crop, live=prepared.live)
        side_mm = include.pixel_size_mm or state.setup.pixel_size_mm
        pixel_size = (side_mm, side_mm) if side_mm else None
        landmarks = self.outline(assessment, state.target, pixel_size) if include.landmarks else None
        kept = self._kept(prepared, assessment, landmarks, pixel_size)
        wrong_way_up = guidance.is_upside_down and assessment.anatomy is not None
        step = Step(
            sequence=state.sequence,
            time_us=prepared.time_us,
            release=self.manifest.release,
            reset=state.reset,
            plane=assessment.plane,
            skill=skill,
            probe=probe,
            gaze=gaze,
            landmarks=landmarks,
            capture=kept is not None and kept.is_good,
            region=_region(prepared.cropped.crop) if include.region else None,
            notes=state.sampler.stamps.notes
            + ([_NOT_UPSIDE_DOWN if state.setup.upside_down else _UPSIDE_DOWN] if wrong_way_up else []),
        )
        frame_scores = state.frame_scores if prepared.frozen else frame_scores
        if kept is not None:
            state = state.replace(captured=(*(each for each in state.captured if each.label != kept.label), kept))
        return StepResult(step, state.replace(frame_scores=frame_scores, track=track, reset=None), assessment)

    def _kept(
        self, prepared: PreparedStep, assessment: Assessment, landmarks: Landmarks | None, pixel_size: PixelSize | None
    ) -> KeptFrame | None:
        """The frame, if it is the best so far of its plane. A good one is measured whether or not that was asked."""
        state = prepared.state
        kept = judge(assessment, FrameReference(time_us=prepared.time_us, sequence=state.sequence), self.manifest)
        rival = next((each for each in state.captured if each.label == assessment.plane.label), None)
        # A frame whose time has leapt may be a stray one, which the next step undoes.
        if kept is None or not kept.outdoes(rival) or state.before_leap is not None:
            return None
        if self.manifest.contract.anatomy_of(kept.label) is None or assessment.anatomy is None:
            return kept
        if landmarks is None and kept.is_good and pixel_size:
            landmarks = self.outline(assessment, state.target, pixel_size)
        if landmarks is not None:
            return kept.measured(landmarks)
        reason = "No frame of it is good enough yet." if pixel_size else measuring.NO_SCALE
        return kept.replace(withheld=tuple(measuring.withheld(assessment.anatomy, reason)))

    def _skill(self, assessment: Assessment, state: ScanState) -> tuple[Skill, tuple[float, ...]]:
        """Also returns the frames' own scores, ending with this one."""
        scoring = self.manifest.scoring
        aim = ANATOMIES[state.target].standard_plane.label
        frame_scores: tuple[float, ...] = ()
        if aim in assessment.overlaps:
            frame_scores = (*state.frame_scores, assessment.score_as(aim))[-scoring.span_steps :]
        skill = Skill(
            score=window_score(frame_scores, scoring) if frame_scores else None,
            missing=assessment.missing(state.target, self.manifest),
            faults=faults.named(assessment.severities),
        )
        return skill, frame_scores

    def _look(self, cropped: CroppedFrame, anatomy: Anatomy, *, mirrored: bool = False) -> Segmentation:
        """In a mirror image the model errs differently, so the mean of two looks errs less."""
        contract = self.manifest.contract
        frame = cropped.at(self.manifest.preparation.landmarks_size)
        across = slice(None, None, -1 if mirrored else 1)
        masks = self._run("landmarks", [{"frame": frame[:, across]}])[0]["masks"][..., across]
        own = {name: masks[contract.landmarks.index(name)] for name in contract.anatomies[anatomy.name].landmarks}
        return Segmentation(cropped.crop, frame, own)

    def _run(self, model: ModelName, rows: Sequence[Tensors]) -> list[Tensors]:
        if not rows:
            return []
        started = time.perf_counter()
        outputs = self.engine.run(model, {name: np.array([row[name] for row in rows]) for name in rows[0]})
        self._metrics.time_stage(model, started)
        return [{name: tensor[index] for name, tensor in outputs.items()} for index in range(len(rows))]


def _region(crop: Crop) -> Region:
    left, top, right, bottom = np.divide(crop.kept, crop.frame * 2).tolist()
    return Region(left=left, top=top, right=right, bottom=bottom)
