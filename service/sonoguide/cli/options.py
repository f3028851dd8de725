"""The flags that several commands share."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer
from pydantic import ValidationError

from sonoguide.anatomy import Target
from sonoguide.errors import InvalidInput
from sonoguide.exams.playback import ClipFiles
from sonoguide.messages import ClipOptions

Repository = Annotated[
    Path | None,
    typer.Option(envvar="SONOGUIDE_MODEL_REPOSITORY", help="A folder written by `sonoguide train`.", metavar="DIR"),
]
TargetOption = Annotated[Target, typer.Option(help="The plane to guide the probe to.")]
Imu = Annotated[Path | None, typer.Option(metavar="FILE", help="The probe's IMU log.")]
Gaze = Annotated[Path | None, typer.Option(metavar="FILE", help="An eye tracker's log.")]
Offset = Annotated[float, typer.Option(metavar="SECONDS", help="How long after the first frame that log starts.")]
FrameRate = Annotated[float | None, typer.Option(metavar="HZ", help="For a cine that has no timing.")]
Mounting = Annotated[str | None, typer.Option(metavar="W,X,Y,Z", help="As `sonoguide mounting` prints it.")]


def clip_options(**given: Any) -> ClipOptions:
    try:
        return ClipOptions.model_validate(given)
    except ValidationError as error:
        raise InvalidInput.from_validation("bad_request", error.errors()) from None


@contextmanager
def clip_files(clip: Path, imu: Path | None, gaze: Path | None) -> Iterator[ClipFiles]:
    with ExitStack() as stack:
        yield ClipFiles(
            stack.enter_context(opened(clip, "clip")),
            stack.enter_context(opened(imu, "IMU file")) if imu else None,
            stack.enter_context(opened(gaze, "gaze file")) if gaze else None,
        )


def opened(path: Path, role: str) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:  # the file's name may be a patient's
        raise InvalidInput("unreadable_file", f"The {role} cannot be read: {error.strerror}.") from None
