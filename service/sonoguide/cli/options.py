"""The single flags that several commands share, and how a command checks them."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from sonoguide.anatomy import Target
from sonoguide.errors import InvalidInput
from sonoguide.messages import ClipOptions
from sonoguide.messages.validation import validated as validated
from sonoguide.stores.files import named


class Convention(StrEnum):
    """The directions in which an IMU log's quaternions can turn."""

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
ImuConvention = Annotated[
    Convention | None, typer.Option(help="Which way the IMU log's quaternions turn, where its header does not tell.")
]
Region = Annotated[
    str | None,
    typer.Option(metavar="LEFT,TOP,RIGHT,BOTTOM", help="Where the ultrasound image is, in fractions of the frame."),
]
UpsideDown = Annotated[bool, typer.Option("--upside-down", help="The probe is at the image's lower edge.")]


def clip_options(imu_convention: Convention | None = None, **given: Any) -> ClipOptions:
    """Returns the flags as a clip's options, or raises an error that says which flag is wrong."""
    return validated(ClipOptions, imu_convention=imu_convention and imu_convention.name, **given)


def check_output(output: Path | None, formats: object, results: Sequence[str]) -> None:
    """Refuses a folder that holds files matching `results`, since they would be lost or mixed with the new ones."""
    if formats and not output:
        raise InvalidInput("bad_request", "--format needs --output.")
    if output and any(any(output.glob(pattern)) for pattern in results):
        raise named(output, InvalidInput("bad_output", "The folder holds earlier results. Choose another."))
