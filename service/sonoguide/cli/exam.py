"""`sonoguide exam`."""

import json
import sys
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from rich.console import Console
from rich.progress import Progress

from sonoguide.cli import exam_display, options
from sonoguide.cli.folders import clips_among
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.exams.files import ExamFile, by_study, exam_files, examine
from sonoguide.messages import ExamOptions, IllustratedExam
from sonoguide.reports.exam import WRITERS
from sonoguide.reports.exam.page import comparison_html
from sonoguide.reports.exam.tables import comparison_csv, to_csv
from sonoguide.step.pipeline import Pipeline
from sonoguide.stores.files import named, opened, quoted, readable, whole_or_absent, write_text

_RESULTS = ("exam.*", "exam-[0-9]*", "comparison.*", "index.csv")


class Format(StrEnum):
    JSON = "json"
    CSV = "csv"
    HTML = "html"
    DICOM = "dicom"


class _Source(NamedTuple):
    """One exam's files."""

    paths: list[Path]
    files: list[ExamFile]
    folder: Path


def exam(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE_OR_FOLDER...", help="Stills, clips and DICOM studies.")],
    each: Annotated[bool, typer.Option("--each", help="Make an exam of each subfolder, and compare them.")] = False,
    pixel_size_mm: Annotated[
        list[float] | None, typer.Option(help="For files that state no scale: once for all, or once for each file.")
    ] = None,
    age_days: Annotated[int | None, typer.Option(help="The gestational age, for percentiles.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the exam as `POST /v1/exams` gives it.")] = False,
    output: options.Output = None,
    formats: Annotated[
        list[Format] | None, typer.Option("--format", help="What to write; by default, all but DICOM. Repeatable.")
    ] = None,
    model_repository: options.Repository = None,
    release: options.Release = None,
) -> None:
    options.check_output(output, formats, _RESULTS)
    written = (formats or [Format.JSON, Format.CSV, Format.HTML]) if output else []
    chosen = options.validated(ExamOptions, age_days=age_days, previews=bool(written))
    sizes = [options.clip_options(pixel_size_mm=size).pixel_size_mm for size in pixel_size_mm or []]
    groups = [[folder] for folder in _subfolders(paths)] if each else [paths]
    sources = [source for group in groups for source in _sources(group, sizes, may_be_empty=each)]
    if not sources:
        raise named(paths[0], InvalidInput("bad_clip", "No subfolder holds a still or a clip."))
    is_batch = each or len(sources) > 1
    # Results go by number, since a folder's name may be a patient's.
    names = [f"exam-{number:03}" for number in range(1, len(sources) + 1)] if is_batch else ["exam"]
    pipeline = options.local_pipeline(model_repository, release)

    exams: dict[str, IllustratedExam] = {}
    for name, source in zip(names, sources, strict=True):
        try:
            result = _examined(pipeline, source, chosen, name)
            for kind in written:
                _write(result, source, kind, Path(output or ""), name)
        except SonoguideError as error:
            if not is_batch:
                raise
            typer.echo(f"sonoguide: {named(source.folder, error).message} ({error.code})", err=True)
            continue
        exams[name] = result.model_copy(update={"pictures": {}})
        _print(exams[name], source, as_json, name if is_batch else None)
    if is_batch and exams:
        _compare(exams, dict(zip(names, sources, strict=True)), output, as_json)
    if len(exams) < len(sources):
        raise typer.Exit(1)


def _subfolders(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            raise named(path, InvalidInput("bad_request", "--each takes a folder that has a subfolder for each exam."))
        for entry in sorted(path.glob("[!.]*")):
            if entry.is_dir():
                yield entry
            else:
                typer.echo(f"sonoguide: left out {quoted(entry)}: It is in no subfolder.", err=True)


def _sources(given: Sequence[Path], pixel_sizes_mm: Sequence[float | None], *, may_be_empty: bool) -> list[_Source]:
    """One for each DICOM study."""
    try:
        paths = clips_among(given)
    except InvalidInput as error:
        if not may_be_empty:
            raise
        typer.echo(f"sonoguide: left out {error.message}", err=True)
        return []
    for path in given:
        if not path.is_dir():
            opened(path).close()  # a mistyped name is a failure, not a gap in the exam
    files = exam_files([partial(readable, path) for path in paths], pixel_sizes_mm)
    studies = [([paths[at] for at in study], [files[at] for at in study]) for study in by_study(files)]
    return [_Source(*study, given[0] if len(studies) == 1 else study[0][0].parent) for study in studies]


def _examined(pipeline: Pipeline, source: _Source, chosen: ExamOptions, name: str) -> IllustratedExam:
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(f"Assessing {name}", total=1)
        for event in filter(None, examine(pipeline, source.files, chosen)):
            bar.update(task, completed=event.progress)
    assert event.exam is not None
    for each in event.exam.left_out:
        typer.echo(f"sonoguide: left out {quoted(source.paths[each.clip])}: {each.reason}", err=True)
    return event.exam


def _write(result: IllustratedExam, source: _Source, kind: Format, folder: Path, name: str) -> None:
    if kind in WRITERS:
        write_text(folder / f"{name}.{kind}", WRITERS[kind](result))
        return
    from sonoguide.reports.exam.structured_report import write_structured_report  # its library is slow to load

    left_out = {each.clip for each in result.left_out}
    with whole_or_absent(folder / f"{name}.dcm") as draft:
        write_structured_report(result, [x.open for at, x in enumerate(source.files) if at not in left_out], draft)


def _print(result: IllustratedExam, source: _Source, as_json: bool, name: str | None) -> None:
    if as_json and name:
        files = json.dumps(list(map(str, source.paths)))
        typer.echo(f'{{"name":"{name}","files":{files},"exam":{result.model_dump_json()}}}')
    elif as_json:
        typer.echo(result.model_dump_json())
    elif name:
        typer.echo(f"{name} {quoted(source.folder)}\n{exam_display.checklist(result, source.paths)}\n")
    else:
        typer.echo(exam_display.checklist(result, source.paths))


def _compare(exams: dict[str, IllustratedExam], sources: dict[str, _Source], output: Path | None, quiet: bool) -> None:
    if not quiet:
        typer.echo(exam_display.comparison(exams, {name: source.folder for name, source in sources.items()}))
    if output:
        write_text(output / "comparison.csv", comparison_csv(exams))
        write_text(output / "comparison.html", comparison_html(exams))
        index = (
            {"exam": name, "folder": str(sources[name].folder), "clip": position, "file": str(path)}
            for name in exams
            for position, path in enumerate(sources[name].paths)
        )
        write_text(output / "index.csv", to_csv(("exam", "folder", "clip", "file"), index))
