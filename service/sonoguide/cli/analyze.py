"""`sonoguide analyze`."""

import asyncio
import json
import sys
from contextlib import ExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from sonoguide.anatomy import DEFAULT_TARGET
from sonoguide.cli import display, options
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.exams.playback import ClipFiles
from sonoguide.exams.transcript import Transcript
from sonoguide.messages import ClipOptions
from sonoguide.readers.formats import FORMATS, is_clip
from sonoguide.releases.repository import shipped_repository
from sonoguide.reports import WRITERS
from sonoguide.server.settings import Settings
from sonoguide.server.wiring import open_service
from sonoguide.serving.service import Service
from sonoguide.stores.files import whole_or_absent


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
    pixel_size_mm: Annotated[float | None, typer.Option(help="The side of a pixel, to measure the head.")] = None,
    imu_offset: options.Offset = 0,
    gaze_offset: options.Offset = 0,
    frame_rate: options.FrameRate = None,
    mounting: options.Mounting = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every step, as `POST /v1/clips` does.")] = False,
    output: Annotated[Path | None, typer.Option(metavar="DIR", file_okay=False, help="Write the results here.")] = None,
    formats: Annotated[
        list[Format] | None, typer.Option("--format", help="What to write; by default, all but the video. Repeatable.")
    ] = None,
    model_repository: options.Repository = None,
) -> None:
    """Analyse stills and clips. Needs no server."""
    is_batch = len(paths) > 1 or paths[0].is_dir()
    clips = [clip for path in paths for clip in (_clips_in(path) if path.is_dir() else [path])]
    if not clips:
        raise InvalidInput("bad_clip", f"The folder holds no {FORMATS} file.")
    if len(clips) > 1 and (imu or gaze):
        raise InvalidInput("bad_request", "An IMU or gaze file belongs to one clip. Analyse that clip alone.")
    if formats and not output:
        raise InvalidInput("bad_request", "--format needs --output.")
    if output and any(output.glob("clip-[0-9]*")):
        raise InvalidInput("bad_output", "The output folder holds earlier results. Choose another.")
    written = (formats or [Format.JSON, Format.CSV, Format.HTML]) if output else []
    chosen = options.clip_options(
        target=target,
        pixel_size_mm=pixel_size_mm,
        imu_offset_s=imu_offset,
        gaze_offset_s=gaze_offset,
        frame_rate=frame_rate,
        mounting=mounting,
        previews=Format.HTML in written or Format.VIDEO in written,
    )

    async def run() -> int:
        failures = 0
        async with open_service(Settings(model_repository=model_repository or shipped_repository())) as service:
            for number, path in enumerate(clips, start=1):
                # Results and errors go by number, since a file's name may be a patient's.
                name = f"clip-{number:03}"
                targets = {kind: Path(output or "") / f"{name}.{WRITERS[kind].suffix}" for kind in written}
                try:
                    with options.clip_files(path, imu, gaze) as files:
                        transcript = await _analyzed(service, files, chosen, targets, f"{number} of {len(clips)}")
                except SonoguideError as error:
                    if not is_batch:
                        raise
                    failures += 1
                    typer.echo(f"sonoguide: {name}: {error.message} ({error.code})", err=True)
                    transcript = None
                _print(transcript, as_json, (name, path) if is_batch else None)
        return failures

    if asyncio.run(run()):
        raise typer.Exit(1)


def _clips_in(folder: Path) -> list[Path]:
    """By content, so that side files and notes are passed over. A DICOMDIR is an index, not an image."""
    clips = []
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.name.startswith(".") and path.name.upper() != "DICOMDIR":
            with options.opened(path, "clip") as file:
                clips += [path] * is_clip(file)
    return clips


async def _analyzed(
    service: Service, files: ClipFiles, chosen: ClipOptions, targets: dict[Format, Path], title: str
) -> Transcript:
    transcript = Transcript()
    with ExitStack() as stack:
        try:
            drafts = {kind: stack.enter_context(whole_or_absent(path)) for kind, path in targets.items()}
            writers = [stack.enter_context(WRITERS[kind].open(draft)) for kind, draft in drafts.items()]
        except OSError as error:
            raise InvalidInput("bad_output", f"The output folder cannot be written: {error.strerror}.") from None
        bar = stack.enter_context(
            Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
        )
        show = partial(bar.update, bar.add_task(f"Analysing {title}", total=None))
        async for event in service.analyze(files, chosen):
            for write in (transcript.add, *writers):
                write(event)
            if event.progress is not None:
                show(total=1, completed=event.progress)
    return transcript


def _print(transcript: Transcript | None, as_json: bool, source: tuple[str, Path] | None) -> None:
    clip = transcript.json().decode() if transcript and as_json else "null"
    if source is None:
        assert transcript is not None
        typer.echo(clip if as_json else f"{display.timeline(transcript)}\n\n{display.summary(transcript)}")
    elif as_json:
        typer.echo(f'{{"name":"{source[0]}","file":{json.dumps(str(source[1]))},"clip":{clip}}}')
    else:
        # Quoted, so that a name cannot hold a terminal's escape codes.
        typer.echo(f"{source[0]} {str(source[1])!r}\n{display.summary(transcript) if transcript else 'Failed.'}\n")
