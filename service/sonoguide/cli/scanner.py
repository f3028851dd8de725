"""`sonoguide demo`, `replay` and `mounting`: the commands that act as a scanner, or help to set one up."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from sonoguide.anatomy import DEFAULT_TARGET
from sonoguide.cli import display, options
from sonoguide.cli.flags import RecordingFlags, TlsFlags, with_groups
from sonoguide.cli.replay import replay as stream_recording
from sonoguide.cli.terms import warn
from sonoguide.client import open_scan
from sonoguide.errors import SonoguideError
from sonoguide.exams.clip_files import local_files
from sonoguide.exams.playback import Playback
from sonoguide.readers.sensors.logs import read_imu
from sonoguide.releases.repository import shipped_repository
from sonoguide.sensors.mounting import MOVEMENTS, estimate_mounting
from sonoguide.server.settings import Settings
from sonoguide.simulation import phantom
from sonoguide.simulation.demo import follow_advice
from sonoguide.simulation.hands import CueFollower
from sonoguide.stores.files import named, opened
from sonoguide.timing import STEPS_PER_SECOND

_RETRY_SECONDS = 5


def demo(
    target: options.TargetOption = DEFAULT_TARGET,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A running server's gRPC port. By default, starts its own.")
    ] = None,
    seconds: Annotated[int, typer.Option(min=1, help="The length of the scan.")] = 15,
    seed: Annotated[int, typer.Option(min=0, help="Picks the starting pose and how the fetus lies.")] = 0,
    real_time: Annotated[bool, typer.Option(help="Run at a scanner's pace.")] = True,
    model_repository: options.Repository = None,
) -> None:
    """Streams a generated scan to a server, and prints the advice beside the true distance."""
    from sonoguide.server import lifecycle

    async def run() -> None:
        async with AsyncExitStack() as stack:
            own = Settings(http_port=0, grpc_port=0, model_repository=model_repository or shipped_repository())
            grpc_address = address or (await stack.enter_async_context(lifecycle.running(own))).grpc
            scan = await stack.enter_async_context(open_scan(grpc_address, target, retry_seconds=_RETRY_SECONDS))
            typer.echo(f"Scanning the phantom's {target} through {grpc_address}.\n\n  truth{display.HEADER}")
            render = partial(phantom.render, target)
            steps = seconds * STEPS_PER_SECOND
            follow = CueFollower(np.random.default_rng([seed, 1]))
            async for each in follow_advice(scan.step, render, steps=steps, seed=seed, follow=follow):
                typer.echo(f"{each.true_distance_deg:6.1f}°{display.step_line(each.step)}")
                await asyncio.sleep(real_time / STEPS_PER_SECOND)

    asyncio.run(run())


@with_groups
def replay(
    file: Annotated[Path, typer.Argument(help="A clip, as for `analyze`.")],
    recording: RecordingFlags,
    tls: TlsFlags,
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="The server's gRPC port.")] = "127.0.0.1:50051",
    speed: Annotated[float, typer.Option(min=0.01, help="1 is the speed at which it was recorded.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print each step as a line of JSON.")] = False,
) -> None:
    """Streams a recorded clip to a server, and prints each step."""
    clip_options = recording.clip_options()

    async def run(playback: Playback) -> None:
        async with open_scan(
            address, recording.target, setup=playback.setup, tls=tls.tls(), retry_seconds=_RETRY_SECONDS
        ) as scan:
            if not as_json:
                typer.echo(display.HEADER)
            async for step in stream_recording(playback, scan, speed):
                if not step.skipped:
                    typer.echo(step.model_dump_json() if as_json else display.step_line(step))

    with local_files(file, recording.imu, recording.gaze) as files:
        playback = Playback(files, clip_options)
        if playback.place:
            typer.echo(f"Of the screen's panes, this is the {playback.place} one. --region picks another.", err=True)
        asyncio.run(run(playback))
    for note in playback.notes:
        warn(note)


def mounting(
    file: Annotated[Path, typer.Argument(help=f"An IMU log of this. {MOVEMENTS}")],
    imu_convention: options.ImuConvention = None,
) -> None:
    """Prints how the IMU sits on the probe, from a log of the prescribed movements."""
    convention = options.clip_options(imu_convention).imu_convention
    notes: list[str] = []
    with opened(file) as log:
        try:
            quaternion, error_deg = estimate_mounting(read_imu(log, convention, notes))
        except SonoguideError as error:
            raise named(file, error) from None
    for note in notes:
        warn(note)
    typer.echo(f"The movements were within {error_deg:.1f}° of their axes. The mounting is:", err=True)
    typer.echo(",".join(f"{part:.5f}" for part in quaternion))
