"""Plays a clip through the step, keeps a few frames of each plane with their pixels, and then measures them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sonoguide.anatomy import DEFAULT_TARGET, UNKNOWN, Target
from sonoguide.errors import InvalidInput
from sonoguide.exams.playback import Playback
from sonoguide.messages import FrameReference
from sonoguide.step.assessment import Assessment
from sonoguide.step.closer_look import look_closer
from sonoguide.step.landmarks import Tracing, trace
from sonoguide.step.observations import Observation
from sonoguide.step.pipeline import Pipeline, StepResult
from sonoguide.step.selection import KeptFrame, best_frame, credible, judge
from sonoguide.step.views import View
from sonoguide.timing import STEPS_PER_SECOND

_FRAMES_PER_VIEW = 2  # in case the best cannot be measured
_FRAMES_PER_PLANE = 8
_BYTES_PER_PLANE = 24 * 2**20  # so that fewer are kept of very large frames
_TIME_TOLERANCE_US = 1000


class Shot(NamedTuple):
    """A kept frame with its pixels."""

    kept: KeptFrame
    assessment: Assessment
    tracing: Tracing | None = None  # once it has been traced


class Shortlist:
    """The frames of one pane of a clip that may turn out to be the best. Use up `play` before anything else."""

    def __init__(self, pipeline: Pipeline, playback: Playback, clip: int | None = None, pane: int = 0) -> None:
        self.playback = playback
        self.picked: dict[int, Shot] = {}  # the frame at each of the times that `play` was given
        self._pipeline = pipeline
        self._place = {"clip": clip, "pane": pane}
        self._by_label: dict[str, list[Shot]] = defaultdict(list)
        self._likeliest: Shot | None = None
        self._steps = 0

    def play(self, target: Target = DEFAULT_TARGET, times_us: Collection[int] = ()) -> Iterator[StepResult]:
        """Yields each step of the clip. It also picks the first frame at or after each of `times_us`."""
        pipeline = self._pipeline
        playback = self.playback
        waiting = sorted(times_us, reverse=True)
        state = pipeline.new_scan(target, playback.setup, is_still=playback.is_still)
        for observation in playback:
            result = pipeline.step(state, observation)
            state = result.state
            assert observation.picture is not None
            time_us = observation.picture.time_us
            if result.assessment is not None:
                playback.scale.update(result.assessment, time_us)
            # A change of zoom starts a new view here, since only some stretches may turn out to have a scale.
            view = state.captures.view.replace(number=state.captures.view.number + playback.scale.stretch_count)
            while waiting and (playback.is_still or waiting[-1] <= time_us + _TIME_TOLERANCE_US):
                self.picked[waiting.pop()] = self._picked(observation, result.assessment, view)
            if result.assessment is not None:
                self._add(result.assessment, result.tracing, self._reference(observation), view)
                yield result
        if self._likeliest is None:
            raise InvalidInput("bad_clip", "The clip holds no valid frame.")

    def shots(self, subject: str | None = None) -> list[Shot]:
        """Measures the shortlist, or one anatomy's part of it, and returns the best frame of each view and plane."""
        listed = [shot for shots in self._by_label.values() for shot in shots]
        if not listed and self._steps <= STEPS_PER_SECOND and self._likeliest:  # too short to have had a closer look
            listed = [shot for shot in [self._looked_at_closely(self._likeliest)] if shot.kept.label != UNKNOWN]
        allowed = credible([shot.kept for shot in listed])
        by_view = defaultdict(list)
        for shot in listed:
            if shot.kept in allowed and subject in (None, shot.kept.subject):
                shot = self.measured(self._looked_at_closely(shot))
                by_view[shot.kept.view, shot.kept.label].append(shot)
        return [best_shot(shots) for (_, label), shots in by_view.items() if label != UNKNOWN]

    def likeliest(self) -> Shot:
        """Returns the frame that came closest to showing a plane, as one that shows none."""
        assert self._likeliest is not None
        return self.measured(self._likeliest)

    def measured(self, shot: Shot) -> Shot:
        """Returns the shot with a second opinion, its scale and, if it has an anatomy, its outlines and calipers."""
        kept, assessment, tracing = shot
        models = self._pipeline.models
        kept = kept.replace(scale=self.playback.scale.at(assessment.cropped.pixels, kept.frame.time_us))
        if kept.label == UNKNOWN:
            return Shot(kept, assessment)
        tracing = tracing or trace(models, assessment, DEFAULT_TARGET, is_certain=kept.relabelled)
        kept = kept if kept.relabelled else kept.reviewed(tracing.assessment)
        if models.manifest.contract.anatomy_of(kept.label) is None:
            return Shot(kept, assessment)
        return Shot(kept.replace(marking=tracing.marking), assessment, tracing)

    def _add(self, assessment: Assessment, tracing: Tracing | None, frame: FrameReference, view: View) -> None:
        self._steps += 1
        doubt = assessment.plane.probabilities.get(UNKNOWN, 0)
        if self._likeliest is None or doubt < self._likeliest.assessment.plane.probabilities.get(UNKNOWN, 0):
            self._likeliest = Shot(_no_plane(frame, view), assessment, tracing)
        for label, shots in self._by_label.items():
            self._by_label[label] = [shot._replace(kept=shot.kept.in_view(view)) for shot in shots]
        if (kept := judge(assessment, frame, view)) is None:
            return
        taken: Counter[int] = Counter()
        shortlist = []
        for shot in sorted(
            [*self._by_label[kept.label], Shot(kept, assessment, tracing)], key=lambda x: x.kept.rank, reverse=True
        ):
            taken[shot.kept.view] += 1
            if taken[shot.kept.view] <= _FRAMES_PER_VIEW:
                shortlist.append(shot)
        self._by_label[kept.label] = shortlist[
            : min(_FRAMES_PER_PLANE, max(_BYTES_PER_PLANE // assessment.cropped.pixels.size, 1))
        ]

    def _picked(self, observation: Observation, assessment: Assessment | None, view: View) -> Shot:
        """A frame that falls between steps is assessed by itself, as a still."""
        if assessment is None:
            still = self._pipeline.new_scan(DEFAULT_TARGET, self.playback.setup, is_still=True)
            assessment = self._pipeline.step(still, observation).assessment
            assert assessment is not None
        shot = Shot(_no_plane(self._reference(observation), view), assessment)
        return self._looked_at_closely(shot)

    def _looked_at_closely(self, shot: Shot) -> Shot:
        kept, assessment, _ = shot
        if not (self.playback.is_still or assessment.closer):
            assessment = look_closer(self._pipeline.models, assessment)
        if assessment is shot.assessment and kept.label != UNKNOWN:
            return shot
        closer = judge(assessment, kept.frame)
        return Shot(closer.replace(view=kept.view, lasts=kept.lasts) if closer else kept, assessment)

    def _reference(self, observation: Observation) -> FrameReference:
        assert observation.picture is not None
        return FrameReference(time_us=observation.picture.time_us, sequence=observation.sequence, **self._place)


def best_shot(shots: Collection[Shot]) -> Shot:
    """Returns the best of one anatomy's shots."""
    best = best_frame([shot.kept for shot in shots])
    return next(shot for shot in shots if shot.kept is best)


def _no_plane(frame: FrameReference, view: View) -> KeptFrame:
    return KeptFrame(UNKNOWN, frame, score=0, is_good=False, view=view.number)
