"""Scores a release on a user's own labelled files: planes, lengths, a confusion matrix and a sheet of the errors."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel

from sonoguide.anatomy import MEASUREMENT_TITLES, UNKNOWN
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.exams.files import exam_of
from sonoguide.exams.studies import exam_files
from sonoguide.messages import ExamOptions, IllustratedExam, Measurement
from sonoguide.readers.archives import Member
from sonoguide.releases.manifest import Score
from sonoguide.stores.files import quoted, readable
from sonoguide_trainer.datasets.labelled_folder import LabelledFile
from sonoguide_trainer.evaluation.biometry import length_scores
from sonoguide_trainer.evaluation.contact_sheets import TILE_WIDTH, save_sheets
from sonoguide_trainer.evaluation.scores import Report, make_score, markdown_table
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.labels import main_plane

_MAX_LENGTH_ERROR = 0.1  # a length that is off by more than this share is listed as an error
_SHEET_PREFIX = "errors-"
_CAPTION_HEIGHT = 58


class Case(NamedTuple):
    """A file, and what an exam of that file alone says."""

    file: LabelledFile
    label: str
    measurements: dict[str, Measurement]

    @property
    def mistakes(self) -> list[str]:
        """Returns a line for a wrong plane, and for each length that is far off."""
        lines = [] if self.label in self.file.allowed else [f"{self.file.plane} taken for {self.label}"]
        for name, truth in self.file.lengths_mm.items():
            if (found := self.measurements.get(name)) and abs(found.mm / truth - 1) > _MAX_LENGTH_ERROR:
                lines.append(f"{name.upper()} {found.mm:.1f} mm, not {truth:.1f} mm")
        return lines


class Mistake(BaseModel):
    """A file that the release got wrong. Its number is its place on the contact sheets."""

    number: int
    file: Path
    what: list[str]


class FolderReport(Report):
    """A release's results on a labelled folder."""

    release: str
    confusion: dict[str, dict[str, int]]  # by the true plane, and then by the answer
    errors: list[Mistake]
    notes: list[str]

    def markdown(self) -> str:
        """Returns the scores, the confusion matrix, the errors and the notes."""
        answers = list(next(iter(self.confusion.values())))
        counts = [(plane, *row.values()) for plane, row in self.confusion.items()]
        errors = [(each.number, quoted(each.file), "; ".join(each.what)) for each in self.errors]
        parts = [f"Release {self.release}.", super().markdown(), markdown_table(("True plane", *answers), counts)]
        return "\n\n".join(
            [*parts, *([markdown_table(("Error", "File", "What is wrong"), errors)] if errors else []), *self.notes]
        )


def examine_files(served: ServedRelease, files: Iterable[LabelledFile]) -> tuple[list[Case], list[str]]:
    """Examines each file by itself. Returns the cases, and a note on each file that cannot be read."""
    cases = []
    notes = []
    for file in files:
        try:
            exam = _exam(served, file)
        except (InvalidInput, TooLarge) as error:
            notes.append(f"{quoted(file.path)} is not scored. {error.message.rpartition('The first: ')[2]}")
        else:
            cases.append(Case(file, exam.files[0].label, {each.name: each for each in exam.measurements}))
    if not cases:
        raise InvalidInput("bad_clip", f"No file can be read. {notes[0]}")
    return cases, notes


def folder_report(served: ServedRelease, cases: Sequence[Case], notes: Sequence[str]) -> FolderReport:
    """Sums the cases up."""
    scores = list(_plane_scores(cases))
    for name in MEASUREMENT_TITLES:
        known = [case for case in cases if name in case.file.lengths_mm]
        scores += length_scores(name.upper(), [(x.file.lengths_mm[name], x.measurements.get(name)) for x in known])
    labels = served.manifest.labels
    counts = Counter((case.file.plane, case.label) for case in cases)
    planes = sorted({plane for plane, _ in counts}, key=lambda plane: ([*labels, plane].index(plane), plane))
    wrong = enumerate((case for case in cases if case.mistakes), start=1)
    return FolderReport(
        scores=scores,
        release=served.manifest.release,
        confusion={plane: {label: counts[plane, label] for label in labels} for plane in planes},
        errors=[Mistake(number=number, file=case.file.path, what=case.mistakes) for number, case in wrong],
        notes=list(notes),
    )


def save_error_sheets(served: ServedRelease, cases: Sequence[Case], folder: Path) -> list[Path]:
    """Draws the errors on contact sheets, which replace those of an earlier run. They show no file name or text."""
    for earlier in folder.glob(f"{_SHEET_PREFIX}[0-9][0-9]*.png"):
        earlier.unlink()
    wrong = enumerate((case for case in cases if case.mistakes), start=1)
    return save_sheets((_tile(served, case, number) for number, case in wrong), folder, _SHEET_PREFIX)


def _exam(served: ServedRelease, file: LabelledFile, *, previews: bool = False) -> IllustratedExam:
    files = exam_files([Member(partial(readable, file.path), 0)], [file.pixel_size_mm])
    return exam_of(served.pipeline, files, ExamOptions(previews=previews))


def _plane_scores(cases: Sequence[Case]) -> Iterator[Score]:
    if known := [case for case in cases if case.file.allowed != (UNKNOWN,)]:
        commonest = Counter(label for case in known for label in case.file.allowed).most_common(1)[0][0]
        right = (case.label in case.file.allowed for case in known)
        guessed = (commonest in case.file.allowed for case in known)
        yield from make_score("Plane right", "real", right, "commonest plane", guessed)
        truths = np.array([main_plane(case.file.allowed[0]) for case in known])
        found = np.array([main_plane(case.label) for case in known])
        is_commonest = truths == Counter(truths).most_common(1)[0][0]
        yield from make_score("Main plane right", "real", found == truths, "commonest plane", is_commonest)
        wrong = (found != truths) & (found != UNKNOWN)
        yield from make_score("Main plane wrong, and not unknown", "real", wrong, "commonest plane", ~is_commonest)
    refused = (case.label == UNKNOWN for case in cases if case.file.allowed == (UNKNOWN,))
    yield from make_score("Other views called unknown", "real", refused, "never abstain", [0])


def _tile(served: ServedRelease, case: Case, number: int) -> Image.Image:
    """Draws the echoes with the release's outlines, under a caption that says what is wrong."""
    picture = _exam(served, case.file, previews=True).files[0].pictures[0]
    if preview := picture.preview:
        echoes = Image.open(io.BytesIO(preview.jpeg)).convert("RGB")
        echoes = echoes.resize((TILE_WIDTH, round(TILE_WIDTH * echoes.height / echoes.width)))
        corner, far_corner = np.reshape(preview.window, (2, 2))
        for outline in picture.outlines:
            points = (np.array([(p.x, p.y) for p in outline.points]) - corner) / (far_corner - corner) * echoes.size
            ImageDraw.Draw(echoes).polygon(points.ravel().tolist(), outline="lime")
    else:
        echoes = Image.new("RGB", (TILE_WIDTH, TILE_WIDTH // 2))
        ImageDraw.Draw(echoes).text((4, 4), "Not shown: its echoes cannot be told from its text.", "grey", font_size=14)
    tile = Image.new("RGB", (TILE_WIDTH, _CAPTION_HEIGHT + echoes.height))
    tile.paste(echoes, (0, _CAPTION_HEIGHT))
    ImageDraw.Draw(tile).text((4, 4), f"{number}. " + "\n".join(case.mistakes), "yellow", font_size=14)
    return tile
