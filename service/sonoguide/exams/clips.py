"""Analyses one clip. Its frames and side files go through the same step as a live scan's."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sonoguide.anatomy import ANATOMIES, UNKNOWN, Target, plane_in_words
from sonoguide.exams.biometry import without_doubtful_scales
from sonoguide.exams.clip_files import ClipFiles
from sonoguide.exams.playback import Playback, playbacks
from sonoguide.exams.previews import preview_of
from sonoguide.exams.shortlist import Shortlist, Shot, best_shot
from sonoguide.exams.skill_windows import clip_skill
from sonoguide.messages import BestFrame, ClipEvent, ClipOptions, ClipSummary
from sonoguide.step.landmarks import trace
from sonoguide.step.pipeline import Pipeline
from sonoguide.step.scale import Scale
from sonoguide.step.selection import Rank

_NOT_MEASURED = Scale(note="A clip is measured on its best frame alone.")


class _Pane(NamedTuple):
    """How well one pane of a screen shows the target."""

    ranks: list[Rank]  # of its best frame, if it has one
    steps_on_target: int
    description: str


def analyze_clip(pipeline: Pipeline, files: ClipFiles, options: ClipOptions) -> Iterator[ClipEvent]:
    """Yields each step of the clip, and then its summary."""
    manifest = pipeline.manifest
    playback = _target_pane(pipeline, files, options)
    shortlist = Shortlist(pipeline, playback)
    scores: dict[int, float] = {}
    for step, _, assessment, tracing in shortlist.play(options.target):
        assert assessment is not None and step.time_us is not None  # noqa: PT018
        if step.skill and step.skill.score is not None:
            scores[step.time_us] = step.skill.score
        if options.previews and assessment.visible:
            tracing = tracing or trace(pipeline.models, assessment, options.target)
            landmarks = tracing.landmarks(_NOT_MEASURED, options.target, assessment.missing(options.target))
            step = step.model_copy(update={"landmarks": landmarks})
        preview = preview_of(assessment.cropped) if options.previews else None
        yield ClipEvent(step=step, preview=preview, progress=playback.progress(step.sequence))

    best = None
    if shot := _best_of_target(shortlist, options.target):
        # A release that only recognises the target's plane has not traced it.
        tracing = shot.tracing or trace(pipeline.models, shot.assessment, options.target)
        found = tracing.landmarks(shot.kept.scale, options.target, shot.assessment.missing(options.target))
        best = BestFrame(
            time_us=shot.kept.frame.time_us, head_circumference_mm=found.head_circumference_mm, landmarks=found
        )
    skill = clip_skill(list(scores), list(scores.values()), manifest.scoring) if scores else None
    yield ClipEvent(summary=ClipSummary(best=best, skill=skill, notes=playback.notes), progress=1)


def _best_of_target(shortlist: Shortlist, target: Target) -> Shot | None:
    shots = [shot for shot in shortlist.shots(target) if shot.kept.subject == target]
    frames = without_doubtful_scales([shot.kept for shot in shots])
    return best_shot([shot._replace(kept=kept) for shot, kept in zip(shots, frames, strict=True)]) if shots else None


def _target_pane(pipeline: Pipeline, files: ClipFiles, options: ClipOptions) -> Playback:
    """Returns the pane that shows the target best. If there are several, each is played through first to find out."""
    panes = []
    for playback in playbacks(files, options):
        if playback.pane_count == 1:
            return playback
        panes.append(_judged(pipeline, playback, options.target))
    index = max(range(len(panes)), key=lambda index: panes[index][:2])
    chosen = Playback(files, options, index)
    others = "; ".join(pane.description for other, pane in enumerate(panes) if other != index)
    chosen.notes.append(f"The screen has {len(panes)} panes. This result is of the {chosen.place} one; {others}.")
    return chosen


def _judged(pipeline: Pipeline, playback: Playback, target: Target) -> _Pane:
    shortlist = Shortlist(pipeline, playback)
    labels = Counter(result.step.plane.label for result in shortlist.play(target) if result.step.plane)
    best = _best_of_target(shortlist, target)
    shown = ", ".join(plane_in_words(label) for label, _ in labels.most_common() if label != UNKNOWN) or "no plane"
    steps_on_target = sum(labels[plane.label] for plane in ANATOMIES[target].planes)
    return _Pane([best.kept.rank] if best else [], steps_on_target, f"the {playback.place} one shows {shown}")
