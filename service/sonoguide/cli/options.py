"""The flags that several commands share."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic import ValidationError

from sonoguide.anatomy import Target
from sonoguide.errors import InvalidInput
from sonoguide.messages import ClipOptions, Message
from sonoguide.releases.repository import read_graphs, read_release, shipped_repository
from sonoguide.releases.validation import validate
from sonoguide.step.pipeline import Pipeline
from sonoguide.stores.files import named
from sonoguide.telemetry.metrics import Metrics

Options = TypeVar("Options", bound=Message)


class Convention(StrEnum):
    sensor_to_world = "sensor-to-world"
    world_to_sensor = "world-to-sensor"


Repository = Annotated[
    Path | None,
    typer.Option(envvar="SONOGUIDE_MODEL_REPOSITORY", help="A folder written by `sonoguide train`.", metavar="DIR"),
]
Release = Annotated[
    str | None, typer.Option(metavar="NAME", help="One that `sonoguide models` lists, in place of the current one.")
]
Output = Annotated[Path | None, typer.Option(metavar="DIR", file_okay=False, help="Write the results here.")]
TargetOption = Annotated[Target, typer.Option(help="The plane to guide the probe to.")]
Imu = Annotated[Path | None, typer.Option(metavar="FILE", help="The probe's IMU log.")]
Gaze = Annotated[Path | None, typer.Option(metavar="FILE", help="An eye tracker's log.")]
Offset = Annotated[float, typer.Option(metavar="SECONDS", help="How long after the first frame that log starts.")]
FrameRate = Annotated[float | None, typer.Option(metavar="HZ", help="For a cine that has no timing.")]
Mounting = Annotated[str | None, typer.Option(metavar="W,X,Y,Z", help="As `sonoguide mounting` prints it.")]
ImuConvention = Annotated[
    Convention | None, typer.Option(help="Which way the IMU log's quaternions turn, where its header does not tell.")
]
Region = Annotated[
    str | None,
    typer.Option(metavar="LEFT,TOP,RIGHT,BOTTOM", help="Where the ultrasound image is, in fractions of the frame."),
]
Flipped = Annotated[
    bool, typer.Option("--flipped", help="The image is mirrored left to right from when the mounting was measured.")
]
PemFile = Annotated[Path | None, typer.Option(metavar="FILE", exists=True, dir_okay=False, help="For TLS.")]
UpsideDown = Annotated[bool, typer.Option("--upside-down", help="The probe is at the image's lower edge.")]


def validated(kind: type[Options], **given: Any) -> Options:
    """The flags as a message, or a refusal that says which is wrong."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise InvalidInput.from_validation("bad_request", error.errors()) from None


def clip_options(imu_convention: Convention | None = None, **given: Any) -> ClipOptions:
    return validated(ClipOptions, imu_convention=imu_convention and imu_convention.name, **given)


def check_output(output: Path | None, formats: object, results: Sequence[str]) -> None:
    """Refuses a folder in which files match the patterns of `results`: they would be lost, or mixed with the new."""
    if formats and not output:
        raise InvalidInput("bad_request", "--format needs --output.")
    if output and any(any(output.glob(pattern)) for pattern in results):
        raise named(output, InvalidInput("bad_output", "The folder holds earlier results. Choose another."))


def local_pipeline(repository: Path | None, release: str | None) -> Pipeline:
    """Runs a release in this process: by default, the shipped repository's current one."""
    from sonoguide.engines.onnx import OnnxEngine  # other commands start sooner without its library

    repository = repository or shipped_repository()
    manifest = read_release(repository, release)
    engine = OnnxEngine(read_graphs(repository, manifest))
    validate(manifest, engine.signature)
    return Pipeline(manifest, engine, Metrics())
