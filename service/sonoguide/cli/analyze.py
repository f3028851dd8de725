"""`sonoguide analyze`."""

import json
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from sonoguide.anatomy import DEFAULT_TARGET, Target
from sonoguide.cli import display, options
from sonoguide.cli.folders import clips_among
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
    JSON = "json"
    CSV = "csv"
    HTML = "html"
    VIDEO = "video"


def analyze(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE_OR_FOLDER...", help=f"{FORMATS}.")],
    imu: options.Imu = None,
    gaze: options.Gaze = None,
    target: options.TargetOption = DEFAULT_TARGET,
    pixel_size_mm: Annotated[float | None, typer.Option(help="The side of a displayed pixel, to measure.")] = None,
    imu_offset: options.Offset = 0,
    gaze_offset: options.Offset = 0,
    frame_rate: options.FrameRate = None,
    mounting: options.Mounting = None,
    imu_convention: options.ImuConvention = None,
    region: options.Region = None,
    flipped: options.Flipped = False,
    upside_down: options.UpsideDown = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every step, as `POST /v1/clips` does.")] = False,
    output: options.Output = None,
    formats: Annotated[
        list[Format] | None, typer.Option("--format", help="What to write; by default, all but the video. Repeatable.")
    ] = None,
    model_repository: options.Repository = None,
    release: options.Release = None,
) -> None:
    is_batch = len(paths) > 1 or paths[0].is_dir()
    clips = clips_among(paths)
    if len(clips) > 1 and (imu or gaze):
        raise InvalidInput("bad_request", "An IMU or gaze file belongs to one clip. Analyse that clip alone.")
    options.check_output(output, formats, ["clip-[0-9]*"])
    written = (formats or [Format.JSON, Format.CSV, Format.HTML]) if output else []
    chosen = options.clip_options(
        target=target,
        pixel_size_mm=pixel_size_mm,
        imu_offset_s=imu_offset,
        gaze_offset_s=gaze_offset,
        frame_rate=frame_rate,
        mounting=mounting,
        imu_convention=imu_convention,
        region=region,
        flipped=flipped,
        upside_down=upside_down,
        previews=Format.HTML in written or Format.VIDEO in written,
    )
    pipeline = options.local_pipeline(model_repository, release)

    failures = 0
    for number, path in enumerate(clips, start=1):
        name = f"clip-{number:03}"  # results go by number, since a file's name may be a patient's
        results = {kind.value: Path(output or "") / f"{name}.{WRITERS[kind].suffix}" for kind in written}
        transcript = None
        try:
            with local_files(path, imu, gaze) as files:
                transcript = _analyzed(pipeline, files, chosen, results, f"{number} of {len(clips)}")
        except SonoguideError as error:
            if not is_batch or error.code == "bad_output":
                raise
            failures += 1
            typer.echo(f"sonoguide: {error.message} ({error.code})", err=True)
        _print(transcript, target, as_json, (name, path) if is_batch else None)
    if failures:
        raise typer.Exit(1)


def _analyzed(
    pipeline: Pipeline, files: ClipFiles, chosen: ClipOptions, results: dict[str, Path], title: str
) -> Transcript:
    transcript = Transcript()
    bar = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    show = partial(bar.update, bar.add_task(f"Analysing {title}", total=None))
    try:
        with writing(results) as write, bar:
            for event in filter(None, analyze_clip(pipeline, files, chosen)):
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


def _print(transcript: Transcript | None, target: Target, as_json: bool, source: tuple[str, Path] | None) -> None:
    clip = transcript.json().decode() if transcript and as_json else "null"
    summary = display.summary(transcript, target) if transcript else "Failed."
    if source is None:
        assert transcript is not None
        typer.echo(clip if as_json else f"{display.timeline(transcript)}\n\n{summary}")
    elif as_json:
        typer.echo(f'{{"name":"{source[0]}","file":{json.dumps(str(source[1]))},"clip":{clip}}}')
    else:
        typer.echo(f"{source[0]} {quoted(source[1])}\n{summary}\n")
