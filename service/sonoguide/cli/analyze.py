"""`sonoguide analyze`: steps through stills and clips, and prints or writes the results."""

import json
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from sonoguide import local
from sonoguide.cli import display, options
from sonoguide.cli.flags import RecordingFlags, with_groups
from sonoguide.cli.folders import files_among, is_collection
from sonoguide.cli.terms import in_flags, warn
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.exams.clip_files import ClipFiles, local_files
from sonoguide.exams.clips import analyze_clip
from sonoguide.exams.transcript import Transcript
from sonoguide.messages import ClipOptions
from sonoguide.readers.formats import FORMATS
from sonoguide.reports import WRITERS, writing
from sonoguide.step.pipeline import Pipeline
from sonoguide.stores.files import named, quoted


class Format(StrEnum):
    """The kinds of result that can be written."""

    JSON = "json"
    CSV = "csv"
    HTML = "html"
    VIDEO = "video"


@with_groups
def analyze(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE_OR_FOLDER...", help=f"{FORMATS}.")],
    recording: RecordingFlags,
    pixel_size_mm: Annotated[float | None, typer.Option(help="The side of a displayed pixel, to measure.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every step, as `POST /v1/clips` does.")] = False,
    output: options.Output = None,
    formats: Annotated[
        list[Format] | None, typer.Option("--format", help="What to write; by default, all but the video. Repeatable.")
    ] = None,
    model_repository: options.Repository = None,
    release: options.Release = None,
) -> None:
    """Analyses each clip in this process. In a batch, a clip that fails does not stop the others."""
    is_batch = len(paths) > 1 or is_collection(paths[0])
    clips = files_among(paths)
    if len(clips) > 1 and (recording.imu or recording.gaze):
        raise InvalidInput("bad_request", "An IMU or gaze file belongs to one clip. Analyse that clip alone.")
    options.check_output(output, formats, ["clip-[0-9]*"])
    written = (formats or [Format.JSON, Format.CSV, Format.HTML]) if output else []
    clip_options = recording.clip_options(
        pixel_size_mm=pixel_size_mm,
        previews=Format.HTML in written or Format.VIDEO in written,
    )
    pipeline = local.load_pipeline(model_repository, release)
    targets = pipeline.manifest.contract.targets

    failures = 0
    for number, clip in enumerate(clips, start=1):
        name = f"clip-{number:03}"  # results go by number, since a file's name may be a patient's
        results = {kind.value: Path(output or "") / f"{name}.{WRITERS[kind].suffix}" for kind in written}
        transcript = None
        try:
            with local_files(clip, recording.imu, recording.gaze) as files:
                transcript = _analyze_one(pipeline, files, clip_options, results, f"{number} of {len(clips)}")
        except SonoguideError as error:
            if not is_batch or error.code == "bad_output":
                raise
            failures += 1
            warn(f"sonoguide: {error.message} ({error.code})")
        summary = in_flags(display.summary(transcript, recording.target, targets)) if transcript else "Failed."
        _print(transcript, summary, as_json, (name, clip.path) if is_batch else None)
    if failures:
        raise typer.Exit(1)


def _analyze_one(
    pipeline: Pipeline, files: ClipFiles, clip_options: ClipOptions, results: dict[str, Path], title: str
) -> Transcript:
    transcript = Transcript()
    bar = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    show = partial(bar.update, bar.add_task(f"Analysing {title}", total=None))
    try:
        with writing(results) as write, bar:
            for event in analyze_clip(pipeline, files, clip_options):
                transcript.add(event)
                write(event)
                if event.progress is not None:
                    show(total=1, completed=event.progress)
    except OSError as error:
        if not results:
            raise
        refusal = InvalidInput("bad_output", f"The results cannot be written: {error.strerror}.")
        raise named(next(iter(results.values())).parent, refusal) from None
    return transcript


def _print(transcript: Transcript | None, summary: str, as_json: bool, source: tuple[str, Path] | None) -> None:
    clip = transcript.json().decode() if transcript and as_json else "null"
    if source is None:
        assert transcript is not None
        typer.echo(clip if as_json else f"{display.timeline(transcript)}\n\n{summary}")
    elif as_json:
        typer.echo(f'{{"name":"{source[0]}","file":{json.dumps(str(source[1]))},"clip":{clip}}}')
    else:
        typer.echo(f"{source[0]} {quoted(source[1])}\n{summary}\n")
