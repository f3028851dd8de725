"""A clip is a session replayed: its frames and side files go through the same step function."""

from collections.abc import Iterator
from typing import NamedTuple

from sonoguide.anatomy import ANATOMIES
from sonoguide.errors import InvalidInput
from sonoguide.exams.playback import ClipFiles, Playback
from sonoguide.exams.previews import preview_of
from sonoguide.exams.skill_windows import clip_skill
from sonoguide.inference.assessment import Assessment
from sonoguide.inference.pipeline import Pipeline, StepResult
from sonoguide.messages import BestFrame, ClipEvent, ClipOptions, ClipSummary

_MERIT_PER_DEGREE = 0.02
_FRAMES_PER_PAUSE = 32


class _Candidate(NamedTuple):
    merit: float
    time_us: int
    assessment: Assessment


def analyze_clip(pipeline: Pipeline, files: ClipFiles, options: ClipOptions) -> Iterator[ClipEvent | None]:
    """Yields each step, then the summary. Among skipped frames it yields None, so that the caller can pause or stop."""
    playback = Playback(files, options)
    scoring = pipeline.manifest.scoring
    state = pipeline.new_scan(options.target, playback.setup)
    scores: dict[int, float] = {}
    best: _Candidate | None = None
    for observation in playback:
        step, state, assessment = result = pipeline.step(state, observation)
        if assessment is None or step.time_us is None:
            if step.sequence % _FRAMES_PER_PAUSE == 0:
                yield None
            continue
        if step.skill and step.skill.score is not None:
            scores[step.time_us] = step.skill.score
        if (merit := _merit(result, scoring.least_for_best_frame)) > (best.merit if best else 0):
            best = _Candidate(merit, step.time_us, assessment)
        if options.previews and assessment.visible:
            step = step.model_copy(update={"landmarks": pipeline.outline(assessment, options.target, None)})
        preview = preview_of(assessment.cropped) if options.previews else None
        yield ClipEvent(step=step, preview=preview, progress=playback.share_done(step.sequence))

    if state.crop is None:
        raise InvalidInput("bad_clip", "The clip holds no valid frame.")
    best_frame = None
    if best:
        found = pipeline.outline(best.assessment, options.target, playback.mm_per_pixel)
        best_frame = BestFrame(time_us=best.time_us, head_circumference_mm=found.head_circumference_mm, landmarks=found)
    skill = clip_skill(list(scores), list(scores.values()), scoring) if scores else None
    yield ClipEvent(summary=ClipSummary(best=best_frame, skill=skill, notes=playback.notes), progress=1)


def _merit(result: StepResult, least_score: float) -> float:
    """How good a frame is to keep: by its own skill score or, with no skill model, by its plane. 0 if it is no good."""
    plane = result.step.plane
    probe = result.step.probe
    assert plane is not None and probe is not None  # noqa: PT018
    is_measured = plane.label in ANATOMIES[result.state.target].measured_planes
    if not (scores := result.state.frame_scores):
        return plane.probabilities[plane.label] * is_measured
    if scores[-1] < least_score or probe.status == "frozen" or (probe.distance_deg is None and not is_measured):
        return 0
    # Any plane that can be measured comes before every frame that is none.
    return 2 + 2 * is_measured + scores[-1] - _MERIT_PER_DEGREE * min(probe.distance_deg or 0, 45)
