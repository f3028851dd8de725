"""An exam is a set of clips: each goes through the step once, and its best frames are kept."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple

from sonoguide.anatomy import DEFAULT_TARGET
from sonoguide.exams.playback import ClipFiles, Playback
from sonoguide.exams.previews import preview_of
from sonoguide.exams.summary import summarise
from sonoguide.inference.assessment import Assessment
from sonoguide.inference.capture import KeptFrame, judge
from sonoguide.inference.pipeline import Pipeline
from sonoguide.messages import ClipOptions, Exam, ExamEvent, ExamOptions, FrameReference, Outline, Preview

_KEPT_OF_A_PLANE = 3  # in each clip


class ExamFile(NamedTuple):
    open: Callable[[], AbstractContextManager[BinaryIO]]  # so that one file is open at a time
    pixel_size_mm: float | None = None


class _Candidate(NamedTuple):
    kept: KeptFrame
    assessment: Assessment


class _Shown(NamedTuple):
    """What a report needs of a plane's best frame."""

    kept: KeptFrame
    outlines: list[Outline]
    preview: Preview | None


def examine(pipeline: Pipeline, files: Sequence[ExamFile], options: ExamOptions) -> Iterator[ExamEvent | None]:
    """Yields its progress, then the exam. Between steps it yields None, so that the caller can pause or stop."""
    kept: list[KeptFrame] = []
    shown: dict[str, _Shown] = {}
    notes: list[str] = []
    for position, file in enumerate(files):
        with file.open() as opened:
            playback = Playback(ClipFiles(opened), ClipOptions(pixel_size_mm=file.pixel_size_mm))
            candidates = yield from _best_frames(pipeline, playback, position)
        for frame, assessment in candidates:
            outlines = []
            if pipeline.manifest.contract.anatomy_of(frame.label):
                landmarks = pipeline.outline(assessment, DEFAULT_TARGET, playback.mm_per_pixel)
                frame = frame.measured(landmarks)
                outlines = landmarks.outlines
            kept.append(frame)
            if options.previews and (frame.label not in shown or frame.rank > shown[frame.label].kept.rank):
                shown[frame.label] = _Shown(frame, outlines, preview_of(assessment.cropped))
            yield None
        yield ExamEvent(progress=(position + 1) / len(files))
    yield ExamEvent(exam=_with_pictures(summarise(kept, pipeline.manifest, options.age_days, notes), shown), progress=1)


def _best_frames(pipeline: Pipeline, playback: Playback, position: int) -> Generator[None, None, list[_Candidate]]:
    state = pipeline.new_scan(DEFAULT_TARGET, playback.setup)
    best: dict[str, list[_Candidate]] = defaultdict(list)
    for observation in playback:
        step, state, assessment = pipeline.step(state, observation)
        yield None
        if assessment is None or step.time_us is None or state.stillness.is_frozen:
            continue
        reference = FrameReference(clip=position, time_us=step.time_us, sequence=step.sequence)
        if frame := judge(assessment, reference, pipeline.manifest, chosen=playback.is_still):
            rivals = [*best[frame.label], _Candidate(frame, assessment)]
            best[frame.label] = sorted(rivals, key=lambda each: each.kept.rank, reverse=True)[:_KEPT_OF_A_PLANE]
    return [candidate for candidates in best.values() for candidate in candidates]


def _with_pictures(exam: Exam, shown: dict[str, _Shown]) -> Exam:
    planes = [
        plane
        if (best := shown.get(plane.label)) is None
        else plane.model_copy(
            update={"preview": best.preview, "outlines": best.outlines, "measurements": list(best.kept.measurements)}
        )
        for plane in exam.planes
    ]
    return exam.model_copy(update={"planes": planes})
