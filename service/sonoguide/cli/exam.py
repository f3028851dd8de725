"""The command `sonoguide exam`, which makes exams of files and writes their reports."""

import json
import sys
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from sonoguide import local
from sonoguide.cli import exam_display, options
from sonoguide.cli.exam_sources import Source, sources_in, with_dates
from sonoguide.cli.flags import with_groups
from sonoguide.cli.terms import warn
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.exams.files import examine
from sonoguide.messages import ExamOptions, IllustratedExam
from sonoguide.messages.validation import validated
from sonoguide.reports.exam import WRITERS
from sonoguide.reports.exam.labels import save_labels
from sonoguide.reports.exam.page import comparison_html
from sonoguide.reports.exam.tables import comparison_csv
from sonoguide.reports.spreadsheets import to_csv
from sonoguide.step.pipeline import Pipeline
from sonoguide.stores.files import named, opened, quoted, whole_or_absent, write_text

_RESULTS = ("exam.*", "exam-[0-9]*", "comparison.*", "index.csv")


class Format(StrEnum):
    """The files that an exam can be written as."""

    JSON = "json"
    CSV = "csv"
    HTML = "html"
    DICOM = "dicom"


@dataclass(frozen=True)
class ExamFlags:
    """The flags that have the same names as the fields of the REST form."""

    age: Annotated[str | None, typer.Option(metavar="32w3d", help="The gestational age, for percentiles.")] = None
    age_days: Annotated[int | None, typer.Option(help="The gestational age, in days.")] = None
    lmp: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The last menstrual period.")] = None
    edd: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The due date.")] = None
    exam_date: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="The day of the scan, if the files do not state it.")
    ] = None
    corrections: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON list of changes to files' planes, scales and calipers.")
    ] = None
    join_studies: Annotated[bool, typer.Option("--join-studies", help="Take several DICOM studies as one exam.")] = (
        False
    )
    study: Annotated[int | None, typer.Option(help="Of several DICOM studies, examine only this one, from 0.")] = None
    region: options.Region = None
    upside_down: options.UpsideDown = False

    def exam_options(self, *, previews: bool) -> ExamOptions:
        """Returns these flags as validated options."""
        corrections = b"[]"
        if self.corrections:
            with opened(self.corrections) as file:
                corrections = file.read()
        return validated(ExamOptions, **asdict(self) | {"corrections": corrections, "previews": previews})


@with_groups
def exam(
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILE_OR_FOLDER...", help="Stills, clips, DICOM studies and zips.")
    ],
    flags: ExamFlags,
    each: Annotated[bool, typer.Option("--each", help="Make an exam of each subfolder, and compare them.")] = False,
    dates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For --each: a table with a folder and its age, lmp or edd in each row."),
    ] = None,
    pixel_size_mm: Annotated[
        list[float] | None, typer.Option(help="For files that state no scale: once for all, or once for each file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the exam as `POST /v1/exams` gives it.")] = False,
    output: options.Output = None,
    formats: Annotated[
        list[Format] | None, typer.Option("--format", help="What to write; by default, all but DICOM. Repeatable.")
    ] = None,
    labels_folder: Annotated[
        Path | None,
        typer.Option(
            "--save-labels",
            metavar="DIR",
            file_okay=False,
            help="Add the corrected pictures to this folder, for training.",
        ),
    ] = None,
    model_repository: options.Repository = None,
    release: options.Release = None,
) -> None:
    """Makes one exam or several, prints them, and writes their reports."""
    options.check_output(output, formats, _RESULTS)
    if labels_folder and not flags.corrections:
        raise InvalidInput("bad_request", "--save-labels needs --corrections.")
    # The structured report is last, so that the others are written even if it is refused.
    written = [kind for kind in Format if (kind in formats if formats else output and kind != Format.DICOM)]
    sizes = [options.clip_options(pixel_size_mm=size).pixel_size_mm for size in pixel_size_mm or []]
    chosen = flags.exam_options(previews=bool(written or labels_folder))
    sources = with_dates(sources_in(paths, sizes, chosen, each=each), dates)
    is_batch = each or len(sources) > 1
    # Results go by number, since a folder's name may be a patient's.
    names = [f"exam-{number:03}" for number in range(1, len(sources) + 1)] if is_batch else ["exam"]
    pipeline = local.load_pipeline(model_repository, release)

    exams: dict[str, IllustratedExam] = {}
    has_failed = False
    for name, source in zip(names, sources, strict=True):
        try:
            result = _examined(pipeline, source, name)
            exams[name] = _without_previews(result)
            _print(exams[name], source, as_json, name if is_batch else None)
            if labels_folder:
                warn(f"Saved {save_labels(result, source.options, labels_folder)} corrected picture(s) for training.")
            for kind in written:
                _write(result, source, kind, Path(output or ""), name)
        except SonoguideError as error:
            if not is_batch:
                raise
            has_failed = True
            warn(f"sonoguide: {named(source.folder, error).message} ({error.code})")
    if is_batch and exams:
        _compare(exams, dict(zip(names, sources, strict=True)), output, as_json)
    if has_failed:
        raise typer.Exit(1)


def _examined(pipeline: Pipeline, source: Source, name: str) -> IllustratedExam:
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(f"Assessing {name}", total=1)
        for event in examine(pipeline, source.files, source.options):
            bar.update(task, completed=event.progress)
    assert event.exam is not None
    for each in event.exam.left_out:
        warn(f"sonoguide: left out {quoted(source.paths[each.clip])}: {each.reason}")
    return event.exam


def _without_previews(result: IllustratedExam) -> IllustratedExam:
    """A batch keeps all its exams until the end, and their pictures would fill the memory."""
    files = [
        file.model_copy(update={"pictures": [each.model_copy(update={"preview": None}) for each in file.pictures]})
        for file in result.files
    ]
    return result.model_copy(update={"files": files, "pictures": {}})


def _write(result: IllustratedExam, source: Source, kind: Format, folder: Path, name: str) -> None:
    if kind in WRITERS:
        write_text(folder / f"{name}.{kind}", WRITERS[kind](result))
        return
    from sonoguide.reports.exam.structured_report import structured_report  # its library is slow to load

    report = structured_report(result, [file.open for file in source.files])
    with whole_or_absent(folder / f"{name}.dcm") as draft:
        draft.write_bytes(report)


def _print(result: IllustratedExam, source: Source, as_json: bool, name: str | None) -> None:
    if as_json and name:
        files = json.dumps(list(map(str, source.paths)))
        typer.echo(f'{{"name":"{name}","files":{files},"exam":{result.model_dump_json()}}}')
    elif as_json:
        typer.echo(result.model_dump_json())
    elif name:
        typer.echo(f"{name} {quoted(source.folder)}\n{exam_display.exam_text(result, source.paths)}\n")
    else:
        typer.echo(exam_display.exam_text(result, source.paths))


def _compare(exams: dict[str, IllustratedExam], sources: dict[str, Source], output: Path | None, quiet: bool) -> None:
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
