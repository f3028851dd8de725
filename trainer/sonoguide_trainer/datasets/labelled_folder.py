"""Reads a user's own labelled folder for `evaluate`: a `labels.csv`, or else a subfolder for each plane."""

import difflib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sonoguide.anatomy import MEASUREMENT_TITLES, UNKNOWN
from sonoguide.errors import InvalidInput
from sonoguide.readers.archives import is_hidden
from sonoguide.readers.formats import is_clip
from sonoguide.readers.tables import Row, read_table
from sonoguide.stores.files import opened, quoted
from sonoguide_trainer.datasets.problems import Problems
from sonoguide_trainer.labels import planes_named

LABELS = "labels.csv"

_SIZES = ("pixel_size", *MEASUREMENT_TITLES)  # each has an optional column, in millimetres


class LabelledFile(NamedTuple):
    """A still or a clip, and what is true of it."""

    path: Path
    plane: str  # as the confusion matrix names it
    allowed: tuple[str, ...]  # the labels that are right
    pixel_size_mm: float | None = None
    lengths_mm: Mapping[str, float] = {}


class LabelledFolder(NamedTuple):
    """The files to score, and what the user should know about how they were read."""

    files: list[LabelledFile]
    notes: list[str]


def read_labelled_folder(folder: Path, labels: Sequence[str]) -> LabelledFolder:
    """Reads a folder for a release with these `labels`. A refusal names every problem."""
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file() and not is_hidden(path.relative_to(folder))]
    table = next((path for path in paths if path.parent == folder and path.name.lower() == LABELS), None)
    problems = Problems()
    clips = [path for path in paths if _is_clip(path)]
    if table:
        files, notes = _from_table(table, clips, labels, problems)
    else:
        files = [_from_subfolder(folder, path, labels, problems) for path in clips if path.parent != folder]
        loose = len(clips) - len(files)
        notes = [f"{loose} files are in no plane's subfolder, and are not scored."] if loose else []
    if not files and not problems:
        raise InvalidInput(
            "missing_data", f"The folder needs a {LABELS} that lists images, or a subfolder of images for each plane."
        )
    problems.raise_all()
    if others := ", ".join(sorted({file.plane for file in files if file.allowed == (UNKNOWN,)} - {UNKNOWN})):
        notes.append(f"The release does not know these planes, so `unknown` is right for them: {others}.")
    return LabelledFolder(files, notes)


def _from_table(
    table: Path, clips: Sequence[Path], labels: Sequence[str], problems: Problems
) -> tuple[list[LabelledFile], list[str]]:
    by_name = defaultdict(list)
    for path in clips:
        for spelling in _spellings(path.relative_to(table.parent)):
            by_name[spelling].append(path)
    rows: list[Row] = []
    with opened(table) as file, problems.noted():
        rows.extend(read_table(file, LABELS, ("image", "plane")))
    # A folder that also trained the release would flatter it.
    tests = [row for row in rows if row.cells.get("split", "").lower() == "test"]
    notes = [f"Only the {len(tests)} of {len(rows)} rows whose split is test are scored."] * (
        0 < len(tests) < len(rows)
    )
    read = {_letters(f"{name}_mm") for name in _SIZES}
    if unread := [
        title for row in rows[:1] for title in row.cells if _letters(title)[-2:] == "mm" and _letters(title) not in read
    ]:
        notes.append(f"These columns are not read: {', '.join(map(quoted, unread))}. Use {'_mm, '.join(_SIZES)}_mm.")
    files: dict[Path, LabelledFile] = {}
    for row in tests or rows:
        found = by_name[str(PurePosixPath(row.cells["image"].replace("\\", "/").lower()))]
        if len(found) != 1:
            cause = (
                f"{len(found)} files have that name, so give its path" if found else "there is no such still or clip"
            )
            problems.add(row.problem(f"{quoted(row.cells['image'])}: {cause}"))
        elif found[0] in files:
            problems.add(row.problem("an earlier row is of the same file"))
        name = row.cells["plane"]
        if mistake := _why_not_a_plane(name, labels):
            problems.add(row.problem(mistake))
        numbers = dict(_numbers(row, problems))
        if len(found) == 1:
            files[found[0]] = LabelledFile(found[0], *_plane(name, labels), numbers.pop("pixel_size", None), numbers)
    return list(files.values()), notes


def _from_subfolder(folder: Path, path: Path, labels: Sequence[str], problems: Problems) -> LabelledFile:
    name = path.relative_to(folder).parts[0]
    if cause := _why_not_a_plane(name, labels):
        problems.add(InvalidInput("bad_planes", f"As a folder's name, {cause}."), folder / name)
    return LabelledFile(path, *_plane(name, labels))


def _plane(name: str, labels: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    allowed = planes_named(name, labels)
    if len(allowed) > 1:  # the name does not say which of the brain's planes it is
        return "brain", tuple(label for label in labels if label.startswith("brain_"))
    return (allowed[0], allowed) if allowed else (" ".join(name.lower().split()), (UNKNOWN,))


def _why_not_a_plane(name: str, labels: Sequence[str]) -> str | None:
    """A view that the release does not know is a valid label, but a slip of the pen must not pass for one."""
    if not (any(map(str.isalpha, name)) and name.isprintable()):
        return f"the plane needs a name, such as {', '.join(labels)}"
    if not planes_named(name, labels) and (
        close := difflib.get_close_matches(name.lower(), [*labels, "brain"], 1, 0.8)
    ):
        return f"{quoted(name)} looks like a misspelling of {close[0]}"
    return None


def _numbers(row: Row, problems: Problems) -> Iterator[tuple[str, float]]:
    """Yields the row's pixel size and lengths, in millimetres."""
    columns = {_letters(title): title for title in row.cells}
    for name in _SIZES:
        column = columns.get(_letters(f"{name}_mm"))
        if column is None and _letters(name) in columns:
            problems.add(InvalidInput("bad_table", f"In {LABELS}, the column '{name}' needs its unit: '{name}_mm'."))
        with problems.noted():
            if column and not math.isnan(value := row.number(column)):
                if not 0 < value <= (10 if name == "pixel_size" else 1000):
                    raise row.problem(f"the '{column}' cell is not a possible size in millimetres")
                yield name, value


def _letters(title: str) -> str:
    return "".join(filter(str.isalnum, title))


def _spellings(path: Path) -> set[str]:
    return {
        spelling.as_posix().lower() for each in (path, Path(path.name)) for spelling in (each, each.with_suffix(""))
    }


def _is_clip(path: Path) -> bool:
    with opened(path) as file:
        return is_clip(file)
