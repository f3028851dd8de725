"""`sonoguide igtl`: guidance for a source that speaks OpenIGTLink."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer
from scipy.spatial.transform import Rotation

from sonoguide.cli import display, options
from sonoguide.cli.flags import ScanFlags, TlsFlags, with_groups
from sonoguide.cli.terms import in_flags, warn
from sonoguide.errors import InvalidInput, NotFound
from sonoguide.messages import NewSession, Packet, Setup, Step
from sonoguide.releases.repository import shipped_repository
from sonoguide.reports.wording import advice
from sonoguide.server.settings import Settings

if TYPE_CHECKING:
    from sonoguide.client import Tls
    from sonoguide.serving.service import Service

_Stepper = Callable[[Packet], Awaitable[Step]]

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
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A running server's gRPC port. By default, needs none.")
    ] = None,
    model_repository: options.Repository = None,
) -> None:
    """Bridges an OpenIGTLink source to a service, in this process or on a server, until it is interrupted."""
    from sonoguide.server.wiring import open_service
    from sonoguide.transports.igtl.bridge import Bridge, Console, SessionOpener
    from sonoguide.transports.igtl.link import Address
    from sonoguide.transports.igtl.tracking import Rig

    source_address = Address(*_host_and_port(source))
    display_address = Address(*_host_and_port(send_to)) if send_to else None
    chosen = scan.clip_options(pixel_size_mm=pixel_size_mm)
    mounted = Rotation.from_quat(chosen.mounting.wxyz, scalar_first=True) if chosen.mounting else None
    rig = Rig(image or None, pose or None, mounted, chosen.pixel_size_mm, scan.upside_down)
    request = NewSession(target=scan.target, setup=Setup(upside_down=scan.upside_down))
    console = Console(
        advice,
        show=lambda step: typer.echo(step.model_dump_json() if as_json else display.step_line(step)),
        say=warn,
        reword=in_flags,
    )

    async def run() -> None:
        async with AsyncExitStack() as stack:
            open_session: SessionOpener
            if address:
                open_session = partial(_on_a_server, address, tls.tls(), request)
            else:
                settings = Settings(model_repository=model_repository or shipped_repository())
                open_session = partial(_in_process, await stack.enter_async_context(open_service(settings)), request)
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


@asynccontextmanager
async def _in_process(service: "Service", request: NewSession) -> AsyncIterator[_Stepper]:
    session_id = await service.open_session(request)
    try:
        yield partial(service.step, session_id)
    finally:
        with suppress(NotFound):  # it has expired
            await service.close_session(session_id)


@asynccontextmanager
async def _on_a_server(address: str, tls: "Tls | None", request: NewSession) -> AsyncIterator[_Stepper]:
    from sonoguide.client import open_scan

    async with open_scan(address, request.target, setup=request.setup, tls=tls, retry_seconds=_RETRY_SECONDS) as scan:
        yield scan.step
