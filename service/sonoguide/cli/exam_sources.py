"""Sorts the paths that `sonoguide exam` is given into exams, and gives each exam its dates."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sonoguide.cli.folders import files_among, is_collection
from sonoguide.cli.terms import warn
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.exams.date_tables import folder_key, read_date_table
from sonoguide.exams.studies import ExamFile, by_study, exam_files, header_of
from sonoguide.messages import Dates, ExamOptions
from sonoguide.readers.archives import Member
from sonoguide.stores.files import named, opened, quoted


class Source(NamedTuple):
    """One exam's files and options."""

    paths: list[Path]
    files: list[ExamFile]
    options: ExamOptions
    given: Path  # the path that it was found under
    folder: Path  # to tell it from others by
    patient: str = ""  # the identifier in its DICOM files


def sources_in(
    paths: Sequence[Path], pixel_sizes_mm: Sequence[float | None], options: ExamOptions, *, each: bool
) -> list[Source]:
    """Returns one source for each DICOM study among the paths or, with `each`, in each of their subfolders."""
    sources = []
    for group in [[folder] for folder in _subfolders(paths)] if each else [paths]:
        try:
            sources += _studies(group, pixel_sizes_mm, options)
        except InvalidInput as error:
            if not each or error.code != "bad_clip":
                raise
            warn(f"sonoguide: left out {error.message}")
    if not sources:
        raise named(paths[0], InvalidInput("bad_clip", "No subfolder holds a still or a clip."))
    if len(sources) > 1 and options.corrections:
        raise InvalidInput("bad_request", "`corrections` are for one exam. Give its folder alone.")
    return sources


def with_dates(sources: Sequence[Source], table: Path | None) -> list[Source]:
    """Gives each exam the dates in its row of the table. Without a table, it refuses one age for several patients."""
    options = sources[0].options
    has_age = bool(options.age_days or options.age or options.lmp or options.edd)
    if table is None:
        if has_age and len({source.patient for source in sources} - {""}) > 1:
            message = "The exams are of several patients, who cannot share one age. Give a table with --dates."
            raise InvalidInput("bad_request", message)
        if has_age and len(sources) > 1:
            warn(f"sonoguide: All {len(sources)} exams get the same dates. For several patients, give --dates.")
        return list(sources)
    if has_age:
        raise InvalidInput("bad_request", "Give the dates either in a table with --dates, or with their own flags.")
    with opened(table) as file:
        try:
            rows = read_date_table(file)
        except SonoguideError as error:
            raise named(table, error) from None
    if rows.keys().isdisjoint(map(_key, sources)):
        raise named(table, InvalidInput("bad_table", "No row names the folder of an exam."))
    return [_with_row(source, rows.get(_key(source)), sources) for source in sources]


def _with_row(source: Source, row: Dates | None, sources: Sequence[Source]) -> Source:
    if row is None:
        warn(f"sonoguide: {quoted(source.given)} has no row in the table of dates.")
        return source
    namesakes = [other for other in sources if _key(other) == _key(source)]
    # A last period or a due date holds for every scan of one pregnancy, but an age holds for one day only.
    is_of_one_day = row.age or row.age_days or row.exam_date
    if len({(other.given, other.patient) for other in namesakes}) > 1 or (len(namesakes) > 1 and is_of_one_day):
        warn(f"sonoguide: {quoted(source.folder)} gets no dates from the table, since its row fits several exams.")
        return source
    return source._replace(options=source.options.model_copy(update=row.model_dump(exclude_none=True)))


def _key(source: Source) -> str:
    return folder_key(source.given.absolute().name)


def _subfolders(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            raise named(path, InvalidInput("bad_request", "--each takes a folder that has a subfolder for each exam."))
        for entry in sorted(path.glob("[!.]*")):
            if is_collection(entry):
                yield entry
            else:
                warn(f"sonoguide: left out {quoted(entry)}: It is in no subfolder.")


def _studies(given: Sequence[Path], pixel_sizes_mm: Sequence[float | None], options: ExamOptions) -> list[Source]:
    for path in given:
        if not path.is_dir():
            opened(path).close()  # a mistyped name is a failure, not a gap in the exam
    found = files_among(given, with_reports=True)
    files = exam_files([Member(each.open, position) for position, each in enumerate(found)], pixel_sizes_mm)
    if options.join_studies or options.study is not None or options.corrections:  # the user means one exam
        return [Source([each.path for each in found], files, options, given[0], given[0])]
    headers = list(map(header_of, files))
    studies = by_study(headers)
    if len(studies) > 1:
        warn(f"sonoguide: Each of {len(studies)} DICOM studies is an exam. `join_studies` makes them one.")
    sources = []
    for study in studies:
        paths = [found[position].path for position in study]
        patient = max((headers[position].study or ("", ""))[0] for position in study)
        own = [files[position]._replace(upload=at) for at, position in enumerate(study)]
        sources.append(
            Source(paths, own, options, given[0], given[0] if len(studies) == 1 else paths[0].parent, patient)
        )
    return sources
