"""An exam is a set of clips: each goes through the step once, and its best frames are kept."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import BinaryIO, NamedTuple

from sonoguide.anatomy import DEFAULT_TARGET
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.exams.clip_files import ClipFiles
from sonoguide.exams.playback import Playback, playbacks
from sonoguide.exams.previews import preview_of
from sonoguide.exams.summary import summarise
from sonoguide.imaging.crops import CroppedFrame
from sonoguide.messages import (
    ClipOptions,
    ExamEvent,
    ExamOptions,
    ExamPicture,
    FrameReference,
    IllustratedExam,
    LeftOut,
    Outline,
)
from sonoguide.step.assessment import Assessment
from sonoguide.step.capture import KeptFrame, judge
from sonoguide.step.pipeline import Pipeline

Opener = Callable[[], AbstractContextManager[BinaryIO]]  # so that one file is open at a time

_KEPT_OF_A_PLANE = 3  # in each clip


class ExamFile(NamedTuple):
    open: Opener
    pixel_size_mm: float | None = None  # in case it states none
    shares_pixel_size: bool = False  # with other files, so that it may not be meant for this one


class _Finding(NamedTuple):
    kept: KeptFrame
    outlines: list[Outline]
    cropped: CroppedFrame


def exam_files(openers: Sequence[Opener], pixel_sizes_mm: Sequence[float | None]) -> list[ExamFile]:
    """There may be no pixel size, one for all the files, or one for each."""
    if len(pixel_sizes_mm) == len(openers):
        return list(map(ExamFile, openers, pixel_sizes_mm))
    if len(pixel_sizes_mm) > 1:
        counts = f"There are {len(pixel_sizes_mm)} for {len(openers)} files."
        raise InvalidInput("bad_request", f"Give one pixel size, or one for each file. {counts}")
    return [ExamFile(opener, next(iter(pixel_sizes_mm), None), shares_pixel_size=True) for opener in openers]


def by_study(files: Sequence[ExamFile]) -> list[list[int]]:
    """The positions of each exam's files. Beside several DICOM studies, files of no study are an exam of their own."""
    from sonoguide.readers.dicom.studies import study_of  # a server is ready sooner without its library

    studies = defaultdict(list)
    for position, file in enumerate(files):
        study = None
        with suppress(InvalidInput), file.open() as opened:
            study = study_of(opened)
        studies[study].append(position)
    return list(studies.values()) if len(studies.keys() - {None}) > 1 else [list(range(len(files)))]


def examine(pipeline: Pipeline, files: Sequence[ExamFile], options: ExamOptions) -> Iterator[ExamEvent | None]:
    """Yields its progress, then the exam. Between steps it yields None, so that the caller can pause or stop."""
    _check_one_study(files)
    kept: list[KeptFrame] = []
    best: dict[str, _Finding] = {}
    noted: dict[str, list[int]] = defaultdict(list)
    left_out: list[LeftOut] = []
    for position, file in enumerate(files):
        try:
            findings, notes = yield from _examined(pipeline, file, position)
        except TooLarge as error:
            raise TooLarge(error.code, f"File {position + 1}: {error.message}") from None
        except InvalidInput as error:
            left_out.append(LeftOut(clip=position, reason=error.message))
            if len(left_out) == len(files):
                raise InvalidInput(error.code, f"No file can be read. The first: {left_out[0].reason}") from None
            noted[f"Left out. {error.message}"].append(position)
            continue
        for note in notes:
            noted[note].append(position)
        for finding in findings:
            kept.append(frame := finding.kept)
            if options.previews and (frame.label not in best or frame.rank > best[frame.label].kept.rank):
                best[frame.label] = finding
        yield ExamEvent(progress=(position + 1) / (len(files) + 1))

    notes = [f"{_numbered(positions)}: {note}" for note, positions in noted.items()]
    exam = summarise(kept, pipeline.manifest, options.age_days, notes)
    pictures = {label: _picture(finding) for label, finding in best.items()}
    yield ExamEvent(exam=IllustratedExam(**dict(exam), left_out=left_out, pictures=pictures), progress=1)


def _check_one_study(files: Sequence[ExamFile]) -> None:
    if len(studies := by_study(files)) > 1:
        groups = "; ".join(_numbered(positions).lower() for positions in studies)
        message = f"Several DICOM studies are several exams. Send each of these alone: {groups}."
        raise InvalidInput("several_studies", message)


def _examined(
    pipeline: Pipeline, file: ExamFile, position: int
) -> Generator[None, None, tuple[list[_Finding], list[str]]]:
    """The best frames of every pane, and the notes on the file."""
    findings = []
    notes: dict[str, None] = {}
    with file.open() as opened:
        for playback in playbacks(ClipFiles(opened), ClipOptions()):
            if file.pixel_size_mm:
                playback.scale.fall_back_on(file.pixel_size_mm, despite_doubt=not file.shares_pixel_size)
            for frame, assessment in (yield from _best_frames(pipeline, playback, position)):
                findings.append(_finding(pipeline, playback, frame, assessment))
                yield None
            notes |= dict.fromkeys(filter(None, [playback.scale.doubt]))
    return findings, list(notes)


def _best_frames(
    pipeline: Pipeline, playback: Playback, position: int
) -> Generator[None, None, list[tuple[KeptFrame, Assessment]]]:
    state = pipeline.new_scan(DEFAULT_TARGET, playback.setup)
    best: dict[str, list[tuple[KeptFrame, Assessment]]] = defaultdict(list)
    for observation in playback:
        step, state, assessment = pipeline.step(state, observation)
        yield None
        if assessment is None or step.time_us is None:
            continue
        playback.scale.update(pipeline.models, assessment, step.time_us)
        reference = FrameReference(clip=position, time_us=step.time_us, sequence=step.sequence)
        if frame := judge(assessment, reference, pipeline.manifest, chosen=playback.is_still):
            rivals = [*best[frame.label], (frame, assessment)]
            best[frame.label] = sorted(rivals, key=lambda each: each[0].rank, reverse=True)[:_KEPT_OF_A_PLANE]
    return [each for rivals in best.values() for each in rivals]


def _finding(pipeline: Pipeline, playback: Playback, frame: KeptFrame, assessment: Assessment) -> _Finding:
    if not pipeline.manifest.contract.anatomy_of(frame.label):
        return _Finding(frame, [], assessment.cropped)
    landmarks = playback.scale.measure(pipeline.models, assessment, DEFAULT_TARGET)
    return _Finding(frame.measured(landmarks), landmarks.outlines, assessment.cropped)


def _picture(finding: _Finding) -> ExamPicture:
    measurements = list(finding.kept.measurements)
    return ExamPicture(preview=preview_of(finding.cropped), outlines=finding.outlines, measurements=measurements)


def _numbered(positions: Sequence[int]) -> str:
    """People count from 1."""
    return f"File{'s' * (len(positions) > 1)} {', '.join(str(position + 1) for position in positions)}"
