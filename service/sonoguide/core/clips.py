"""A clip is a session replayed: its frames and side files go through the same step function."""

from collections.abc import Iterator
from typing import NamedTuple

from sonoguide import frames
from sonoguide.core.framing import Sight
from sonoguide.core.pipeline import Outcome, Pipeline
from sonoguide.core.playback import ClipFiles, Playback
from sonoguide.core.skill import clip_skill
from sonoguide.errors import InvalidInput
from sonoguide.messages import BestFrame, ClipEvent, ClipOptions, ClipSummary, Plane, Preview
from sonoguide.views import ASPECT, echoes_alone
from sonoguide.vocabulary import TARGET_PLANES

_PREVIEW_WIDTH = 560
_MERIT_PER_DEGREE = 0.02
_FRAMES_PER_PAUSE = 32


class _Candidate(NamedTuple):
    merit: float
    time_us: int
    sight: Sight
    plane: Plane


def analyze_clip(pipeline: Pipeline, files: ClipFiles, options: ClipOptions) -> Iterator[ClipEvent | None]:
    """Yields each step, then the summary. Among skipped frames it yields None, so that the caller can pause or stop."""
    playback, scoring = Playback(files, options), pipeline.manifest.scoring
    state = pipeline.new_scan(options.target, playback.setup)
    scores: dict[int, float] = {}
    best: _Candidate | None = None
    for observation in playback:
        step, state, sight = outcome = pipeline.step(state, observation)
        plane, time_us = step.plane, step.time_us
        if sight is None or plane is None or time_us is None:
            if step.sequence % _FRAMES_PER_PAUSE == 0:
                yield None
            continue
        if step.skill and step.skill.score is not None:
            scores[time_us] = step.skill.score
        if (merit := _merit(outcome, scoring.least_for_best_frame)) > (best.merit if best else 0):
            best = _Candidate(merit, time_us, sight, plane)
        if options.previews and options.target == "head" and step.skill and "head" not in step.skill.missing:
            step = step.model_copy(update={"landmarks": pipeline.outline(sight, plane, None)})
        preview = _preview(sight) if options.previews else None
        yield ClipEvent(step=step, preview=preview, progress=playback.share_done(step.sequence))

    if state.view is None:
        raise InvalidInput("bad_clip", "The clip holds no valid frame.")
    best_frame = best and BestFrame(time_us=best.time_us)
    if best and options.target == "head":
        found = pipeline.outline(best.sight, best.plane, playback.mm_per_pixel)
        best_frame = BestFrame(time_us=best.time_us, head_circumference_mm=found.head_circumference_mm, landmarks=found)
    skill = clip_skill(list(scores), list(scores.values()), scoring) if scores else None
    yield ClipEvent(summary=ClipSummary(best=best_frame, skill=skill, notes=playback.notes), progress=1)


def _merit(outcome: Outcome, least_score: float) -> float:
    """How good a frame is to keep: by its own skill score or, with no skill model, by its plane. 0 if it is no good."""
    plane, probe = outcome.step.plane, outcome.step.probe
    assert plane is not None and probe is not None  # noqa: PT018
    if not (scores := outcome.state.frame_scores):
        return plane.probabilities[plane.label] if plane.label == TARGET_PLANES[outcome.state.target] else 0
    if scores[-1] < least_score or probe.status == "frozen" or probe.distance_deg is None:
        return 0
    # Any standard brain plane comes before every frame that is none.
    return 2 + 2 * plane.label.startswith("brain") + scores[-1] - _MERIT_PER_DEGREE * min(probe.distance_deg, 45)


def _preview(sight: Sight) -> Preview:
    window = sight.view.window
    shape = min(max(window.size.width / window.size.height, 0.5), 2 * ASPECT)
    size = frames.Size(_PREVIEW_WIDTH, 2 * round(_PREVIEW_WIDTH / shape / 2))
    picture = echoes_alone(sight.view.prepare(sight.pixels, size))
    return Preview(jpeg=frames.encode_jpeg(picture), frame=sight.view.frame, window=window)
