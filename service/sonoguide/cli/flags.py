"""Groups of flags that several commands share. A command takes a whole group as one parameter."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sonoguide.anatomy import DEFAULT_TARGET
from sonoguide.cli import options
from sonoguide.messages import ClipOptions

if TYPE_CHECKING:
    from sonoguide.client import Tls

_Offset = Annotated[float, typer.Option(metavar="SECONDS", help="How long after the first frame that log starts.")]
_PemFile = Annotated[Path | None, typer.Option(metavar="FILE", exists=True, dir_okay=False, help="For TLS.")]


@dataclass(frozen=True)
class ScanFlags:
    """The flags that describe any scan, whether live or recorded."""

    target: options.TargetOption = DEFAULT_TARGET
    mounting: Annotated[str | None, typer.Option(metavar="W,X,Y,Z", help="As `sonoguide mounting` prints it.")] = None
    upside_down: options.UpsideDown = False

    def clip_options(self, **more: Any) -> ClipOptions:
        """Returns these flags and any others as validated options."""
        return options.clip_options(target=self.target, mounting=self.mounting, upside_down=self.upside_down, **more)


@dataclass(frozen=True)
class RecordingFlags(ScanFlags):
    """The flags that describe a recorded clip and its side files."""

    imu: Annotated[Path | None, typer.Option(metavar="FILE", help="The probe's IMU log.")] = None
    gaze: Annotated[Path | None, typer.Option(metavar="FILE", help="An eye tracker's log.")] = None
    imu_offset: _Offset = 0
    gaze_offset: _Offset = 0
    frame_rate: Annotated[float | None, typer.Option(metavar="HZ", help="For a cine that has no timing.")] = None
    imu_convention: options.ImuConvention = None
    region: options.Region = None
    flipped: Annotated[
        bool,
        typer.Option("--flipped", help="The image is mirrored left to right from when the mounting was measured."),
    ] = False

    def clip_options(self, **more: Any) -> ClipOptions:
        """Returns these flags and any others as validated options."""
        return super().clip_options(
            imu_offset_s=self.imu_offset,
            gaze_offset_s=self.gaze_offset,
            frame_rate=self.frame_rate,
            imu_convention=self.imu_convention,
            region=self.region,
            flipped=self.flipped,
            **more,
        )


@dataclass(frozen=True)
class TlsFlags:
    """The files with which a client reaches a server over TLS."""

    tls_ca: _PemFile = None
    tls_certificate: _PemFile = None
    tls_key: _PemFile = None

    def tls(self) -> "Tls | None":
        """Returns the client's TLS settings, or None if the flags ask for none."""
        from sonoguide.client import Tls  # other commands start sooner without gRPC

        return Tls(self.tls_ca, self.tls_certificate, self.tls_key) if self.tls_ca or self.tls_certificate else None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer each field of a command's dataclass parameters as a flag, since it has no groups of its own."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)}

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    flags = [
        flag.replace(kind=flag.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for flag in (inspect.signature(groups[name]).parameters.values() if name in groups else [parameter])
    ]
    run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run
