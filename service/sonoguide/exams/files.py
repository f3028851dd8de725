"""Makes an exam of a set of stills, clips and DICOM files."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from sonoguide.anatomy import UNKNOWN
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.exams.biometry import numbered, without_doubtful_scales
from sonoguide.exams.corrections import BadCorrection, changes_in, check_corrections, is_excluded
from sonoguide.exams.dates import Dating, dating_of
from sonoguide.exams.fetuses import group_by_fetus
from sonoguide.exams.one_file import ExaminedFile, examine_file
from sonoguide.exams.read_ahead import examined_in_order
from sonoguide.exams.studies import ExamFile, Header, choose_study, header_of
from sonoguide.exams.summary import summarise
from sonoguide.messages import Correction, Exam, ExamEvent, ExamFileResult, ExamOptions, IllustratedExam, LeftOut
from sonoguide.releases.manifest import Manifest
from sonoguide.step.pipeline import Pipeline

_SHARED_SIZE = (
    "One `pixel_size_mm` was given for several files, and no ruler shows whether it is true here. It changes with "
    "every zoom, so give each file its own if their zooms differ."
)
_SEVERAL_VIEWS = (
    "One `pixel_size_mm` was used for several anatomies, and no ruler shows whether the zoom changed between them. If "
    "it did, give each view its own size in `corrections`."
)


def exam_of(pipeline: Pipeline, files: Sequence[ExamFile], options: ExamOptions) -> IllustratedExam:
    """Returns the exam of these files."""
    *_, last = examine(pipeline, files, options)
    assert last.exam is not None
    return last.exam


def examine(pipeline: Pipeline, files: Sequence[ExamFile], options: ExamOptions) -> Iterator[ExamEvent]:
    """Yields the progress after each file, and then the exam."""
    check_corrections(options.corrections, len(files), pipeline.manifest)
    draft = _Draft(files, options)
    refusals: list[InvalidInput] = []
    results = examined_in_order(
        {position: files[position] for position in draft.positions},
        lambda file, position: examine_file(pipeline, file, position, draft.edits.get(position, ()), options),
    )
    for done, (position, result) in enumerate(results, start=1):
        try:
            draft.add(position, result())
        except BadCorrection:
            raise
        except (InvalidInput, TooLarge) as error:
            if isinstance(error, InvalidInput):
                refusals.append(error)
            elif position not in draft.excluded:
                raise TooLarge(error.code, f"File {position + 1}: {error.message}") from None
            draft.unreadable[position] = error.message
            continue
        yield ExamEvent(progress=done / (len(draft.positions) + 1))
    if len(refusals) == len(draft.positions):
        raise InvalidInput(refusals[0].code, f"No file can be read. The first: {refusals[0].message}")
    whole_frame = next((each.whole_frame for each in draft.examined.values() if each.whole_frame), None)
    yield ExamEvent(exam=draft.finish(pipeline.manifest), whole_frame=whole_frame, progress=1)


class _Draft:
    """An exam while its files are being examined. Its mappings are by the file's position."""

    def __init__(self, files: Sequence[ExamFile], options: ExamOptions) -> None:
        self.edits: dict[int, list[Correction]] = defaultdict(list)
        for correction in options.corrections:
            self.edits[correction.clip].append(correction)
        self.excluded = {position for position, own in self.edits.items() if is_excluded(own, is_still=False)}
        self.examined: dict[int, ExaminedFile] = {}
        self.unreadable: dict[int, str] = {}
        headers = list(map(header_of, files))
        self.positions, self._notes = choose_study(headers, options, self.excluded)
        self._headers: dict[int, Header] = {at: headers[at] for at in self.positions if at not in self.excluded}
        self._id = hashlib.sha256(b"".join(sorted(headers[at].digest for at in self.positions))).hexdigest()[:12]
        self._files = files
        self._options = options
        self._dating()  # so that wrong dates are refused before any file is examined

    def add(self, position: int, file: ExaminedFile) -> None:
        """Adds a file that has been examined. Only now is it known whether it is a still."""
        self.examined[position] = file
        if is_excluded(self.edits[position], is_still=file.is_still):
            self.excluded.add(position)
            self._headers.pop(position, None)

    def finish(self, manifest: Manifest) -> IllustratedExam:
        """Checks the files against each other, and sums them up."""
        self._check_scales()
        frames = [x.kept for at in self._included() for x in self.examined[at].findings if x.kept.label != UNKNOWN]
        labelled = {at: header.fetus for at, header in self._headers.items() if header.fetus}
        corrected = {x.clip: x.fetus for at in self._included() for x in self.edits[at] if x.fetus}
        grouping = group_by_fetus(frames, labelled, corrected)
        notes = {at: self._notes_on(at) for at in self.positions}
        for position, note in self._on_given_sizes():
            notes[position].append(note)
        all_notes = [*self._notes, *_by_note(notes), *grouping.notes]
        exam = summarise(frames, manifest, self._dating(), all_notes, grouping.fetuses)
        illustrated = IllustratedExam(
            **dict(exam) | {"id": self._id},
            files=[self._result(at, exam, notes.get(at, []), manifest) for at in range(len(self._files))],
            left_out=[LeftOut(clip=at, reason=why) for at, why in self.unreadable.items() if at not in self.excluded],
        )
        pictures = {plane.label: illustrated.picture_of(plane.best) for plane in exam.planes if plane.best}
        return illustrated.model_copy(update={"pictures": pictures}) if self._options.previews else illustrated

    def _dating(self) -> Dating:
        return dating_of(self._options, [header.dates for header in self._headers.values()])

    def _included(self) -> list[int]:
        return [position for position in self.examined if position not in self.excluded]

    def _check_scales(self) -> None:
        files = [self.examined[position] for position in self._included()]
        checked = iter(without_doubtful_scales([finding.kept for file in files for finding in file.findings]))
        for file in files:
            file.findings[:] = [finding._replace(kept=next(checked)) for finding in file.findings]

    def _on_given_sizes(self) -> Iterator[tuple[int, str]]:
        """Yields a note for each file whose given size is also used for other images, with no ruler to check it."""
        files = {position: self.examined[position] for position in self._included()}
        users = sum(any(each.kept.scale.source == "given" for each in file.findings) for file in files.values())
        for position, file in files.items():
            given = self._files[position].given
            if file.unchecked and given and given.priority == "shared" and users > 1:
                yield position, _SHARED_SIZE
            elif len(file.unchecked) > 1:
                yield position, _SEVERAL_VIEWS

    def _notes_on(self, position: int) -> list[str]:
        if position in self.excluded:
            return []
        if position in self.unreadable:
            dates = self._headers[position].dates
            use = "Only its dates are used" if dates.lmp or dates.edd else "Left out"
            return [f"{use}. {self.unreadable[position]}"]
        file = self.examined[position]
        on_scales = (each.kept.scale.note for each in file.findings if each.kept.marking and each.kept.main_length)
        return list(dict.fromkeys([*file.notes, *filter(None, on_scales)]))

    def _result(self, position: int, exam: Exam, notes: list[str], manifest: Manifest) -> ExamFileResult:
        file = self._files[position]
        result = ExamFileResult(clip=position, upload=file.upload, entry=file.entry, label=UNKNOWN, notes=notes)
        if position not in self.examined and position not in self.unreadable:
            return result.model_copy(update={"status": "other_study"})
        examined = self.examined.get(position, ExaminedFile([], []))
        used = [each.frame for fetus in exam.fetuses for each in fetus.measurements]
        used += [plane.best for each in (exam, *exam.fetuses) for plane in each.planes if plane.best]
        # Of a video's several views of one plane, only the best is listed, with any other that the exam shows.
        firsts = {finding.kept.label: finding for finding in reversed(examined.findings)}
        listed = [x for x in examined.findings if x is firsts[x.kept.label] or x.kept.frame in used or x.kept.chosen]
        pictures = [finding.picture(manifest) for finding in listed]
        owners = [fetus.name for fetus in exam.fetuses if position in fetus.clips]
        if position in self.excluded:
            status = "excluded"
        elif position in self.unreadable:
            status = "unreadable"
        else:
            status = "used" if any(frame.clip == position for frame in used) else "unused"
        fields = {
            "status": status,
            "fetus": owners[0] if len(owners) == 1 else None,
            "is_still": examined.is_still,
            "corrected": changes_in(self.edits[position]),
            "pictures": pictures,
        }
        for name in ("label", "pixel_size_mm", "scale", "frame_size") if pictures else ():
            fields[name] = getattr(pictures[0], name)
        return result.model_copy(update=fields)


def _by_note(notes: Mapping[int, Sequence[str]]) -> list[str]:
    """Returns each of the files' notes once, with the files that it is about."""
    positions = defaultdict(list)
    for position, own in notes.items():
        for note in own:
            positions[note].append(position)
    return [f"{numbered(own).capitalize()}: {note}" for note, own in positions.items()]
