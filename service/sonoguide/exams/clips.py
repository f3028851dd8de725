"""A clip is a session replayed: its frames and side files go through the same step function."""

from collections import Counter
from collections.abc import Generator, Iterator
from typing import NamedTuple

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.errors import InvalidInput
from sonoguide.exams.clip_files import ClipFiles
from sonoguide.exams.playback import Playback, playbacks
from sonoguide.exams.previews import preview_of
from sonoguide.exams.scale import with_reason
from sonoguide.exams.skill_windows import clip_skill
from sonoguide.messages import BestFrame, ClipEvent, ClipOptions, ClipSummary
from sonoguide.step.assessment import Assessment
from sonoguide.step.landmarks import find_landmarks
from sonoguide.step.pipeline import Pipeline, StepResult

_MERIT_PER_DEGREE = 0.02
_FRAMES_PER_PAUSE = 32
_ONLY_THE_BEST = "A clip is measured on its best frame alone."


class _Candidate(NamedTuple):
    merit: float
    time_us: int
    assessment: Assessment


class _Verdict(NamedTuple):
    """On one pane of a screen."""

    merit: float
    steps_on_target: int
    described: str


def analyze_clip(pipeline: Pipeline, files: ClipFiles, options: ClipOptions) -> Iterator[ClipEvent | None]:
    """Yields each step, then the summary. Among skipped frames it yields None, so that the caller can pause or stop."""
    playback = yield from _target_pane(pipeline, files, options)
    scoring = pipeline.manifest.scoring
    has_frames = False
    scores: dict[int, float] = {}
    best: _Candidate | None = None
    for result in _steps(pipeline, playback, options.target):
        if result is None:
            yield None
            continue
        step, _, assessment = result
        assert assessment is not None and step.time_us is not None  # noqa: PT018
        has_frames = True
        playback.scale.update(pipeline.models, assessment, step.time_us)
        if step.skill and step.skill.score is not None:
            scores[step.time_us] = step.skill.score
        if (merit := _merit(result, scoring.min_for_best_frame)) > (best.merit if best else 0):
            best = _Candidate(merit, step.time_us, assessment)
        if options.previews and assessment.visible:
            landmarks = with_reason(find_landmarks(pipeline.models, assessment, options.target, None), _ONLY_THE_BEST)
            step = step.model_copy(update={"landmarks": landmarks})
        preview = preview_of(assessment.cropped) if options.previews else None
        yield ClipEvent(step=step, preview=preview, progress=playback.progress(step.sequence))

    if not has_frames:
        raise InvalidInput("bad_clip", "The clip holds no valid frame.")
    best_frame = None
    if best:
        found = playback.scale.measure(pipeline.models, best.assessment, options.target)
        best_frame = BestFrame(time_us=best.time_us, head_circumference_mm=found.head_circumference_mm, landmarks=found)
    skill = clip_skill(list(scores), list(scores.values()), scoring) if scores else None
    yield ClipEvent(summary=ClipSummary(best=best_frame, skill=skill, notes=playback.notes), progress=1)


def _steps(pipeline: Pipeline, playback: Playback, target: Target) -> Iterator[StepResult | None]:
    """Gives None now and then among the frames that are skipped."""
    state = pipeline.new_scan(target, playback.setup)
    for observation in playback:
        result = pipeline.step(state, observation)
        state = result.state
        if result.assessment is not None:
            yield result
        elif observation.sequence % _FRAMES_PER_PAUSE == 0:
            yield None


def _target_pane(pipeline: Pipeline, files: ClipFiles, options: ClipOptions) -> Generator[None, None, Playback]:
    """Of several panes, the one that shows the target best. Each is played through first, to find out."""
    verdicts = []
    for playback in playbacks(files, options):
        if playback.pane_count == 1:
            return playback
        verdicts.append((yield from _judged(pipeline, playback, options.target)))
    pane = max(range(len(verdicts)), key=lambda index: verdicts[index][:2])
    chosen = Playback(files, options, pane)
    others = "; ".join(verdict.described for index, verdict in enumerate(verdicts) if index != pane)
    chosen.notes.append(f"The screen has {len(verdicts)} panes. This result is of the {chosen.place} one; {others}.")
    return chosen


def _judged(pipeline: Pipeline, playback: Playback, target: Target) -> Generator[None, None, _Verdict]:
    merit = 0.0
    steps_on_target = 0
    labels: Counter[str] = Counter()
    for result in _steps(pipeline, playback, target):
        if result and result.assessment:
            merit = max(merit, _merit(result, pipeline.manifest.scoring.min_for_best_frame))
            steps_on_target += result.assessment.anatomy is ANATOMIES[target]
            labels[result.assessment.plane.label] += 1
        yield None
    shown = ", ".join(label for label, _ in labels.most_common())
    return _Verdict(merit, steps_on_target, f"the {playback.place} one shows {shown}")


def _merit(result: StepResult, min_score: float) -> float:
    """How good a frame is to keep: by its own skill score or, with no skill model, by its plane. 0 if it is no good."""
    plane = result.step.plane
    probe = result.step.probe
    assert plane is not None and probe is not None  # noqa: PT018
    is_measured = plane.label in ANATOMIES[result.state.target].measured_planes
    if not (scores := result.state.frame_scores):
        return plane.probabilities[plane.label] * is_measured
    if scores[-1] < min_score or probe.status == "frozen" or (probe.distance_deg is None and not is_measured):
        return 0
    # Any plane that can be measured comes before every frame that is none.
    return 2 + 2 * is_measured + scores[-1] - _MERIT_PER_DEGREE * min(probe.distance_deg or 0, 45)
