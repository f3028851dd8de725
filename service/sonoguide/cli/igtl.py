"""`sonoguide igtl`: guidance for a source that speaks OpenIGTLink."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
from scipy.spatial.transform import Rotation

from sonoguide import local
from sonoguide.cli import display, options
from sonoguide.cli.flags import ScanFlags, TlsFlags, with_groups
from sonoguide.cli.terms import in_flags, warn
from sonoguide.errors import InvalidInput
from sonoguide.messages import NewSession, Setup
from sonoguide.reports.wording import advice
from sonoguide.scan import Scan

_USUAL_PORT = 18944
_RETRY_SECONDS = 1  # after that, a newer image is of more use


@with_groups
def igtl(
    source: Annotated[str, typer.Argument(metavar="HOST:PORT", help="The OpenIGTLink server of PLUS or 3D Slicer.")],
    scan: ScanFlags,
    tls: TlsFlags,
    send_to: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Send the answers to this server instead. PLUS drops them.")
    ] = None,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="The IMAGE to use, if there are several.")] = None,
    pose: Annotated[str | None, typer.Option(metavar="NAME", help="The device that gives the probe's pose.")] = None,
    pixel_size_mm: Annotated[float | None, typer.Option(metavar="MM", help="Overrides the source's scale.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each step as a line of JSON.")] = False,
    record: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Save each approach to the plane here, for training."),
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A running server's gRPC port. By default, needs none.")
    ] = None,
    model_repository: options.Repository = None,
) -> None:
    """Bridges an OpenIGTLink source to a service, in this process or on a server, until it is interrupted."""
    from sonoguide.transports.igtl.bridge import Bridge, Console, Stepper
    from sonoguide.transports.igtl.link import Address
    from sonoguide.transports.igtl.recorder import recording
    from sonoguide.transports.igtl.tracking import Rig

    if record:
        record.mkdir(parents=True, exist_ok=True)  # so that a bad folder is refused before the scan
    source_address = Address(*_host_and_port(source))
    display_address = Address(*_host_and_port(send_to)) if send_to else None
    chosen = scan.clip_options(pixel_size_mm=pixel_size_mm)
    mounted = Rotation.from_quat(chosen.mounting.wxyz, scalar_first=True) if chosen.mounting else None
    rig = Rig(image or None, pose or None, mounted, chosen.pixel_size_mm, scan.upside_down)
    setup = Setup(upside_down=scan.upside_down)
    console = Console(
        advice,
        show=lambda step: typer.echo(step.model_dump_json() if as_json else display.step_line(step)),
        say=warn,
        reword=in_flags,
    )

    open_scan: Callable[[], AbstractAsyncContextManager[Scan]]
    if address:
        from sonoguide import client

        open_scan = partial(
            client.open_scan, address, scan.target, setup=setup, tls=tls.tls(), retry_seconds=_RETRY_SECONDS
        )
    else:
        open_scan = partial(local.open_scan, scan.target, setup=setup, pipeline=local.load_pipeline(model_repository))

    @asynccontextmanager
    async def open_session() -> AsyncIterator[Stepper]:
        async with open_scan() as opened:
            request = NewSession(target=scan.target, setup=setup)
            async with recording(opened.step, record, request, warn) if record else nullcontext(opened.step) as step:
                yield step

    async def run() -> None:
        if not as_json:
            typer.echo(display.HEADER)
        await Bridge(source_address, display_address, rig, open_session, console).run()

    # Stopping as Ctrl-C does lets the bridge clear the peer's screen.
    with suppress(asyncio.CancelledError, KeyboardInterrupt):
        asyncio.run(_until_terminated(run))


def _host_and_port(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.netloc == text and parts.port != 0 and parts.hostname.encode("idna"):
            return parts.hostname, parts.port or _USUAL_PORT
    raise InvalidInput("bad_setting", f"An OpenIGTLink server is written HOST:PORT, such as 127.0.0.1:{_USUAL_PORT}.")


async def _until_terminated(run: Callable[[], Awaitable[None]]) -> None:
    task = asyncio.ensure_future(run())
    with suppress(NotImplementedError, AttributeError):  # on Windows
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await task
