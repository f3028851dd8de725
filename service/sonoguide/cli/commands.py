"""Each flag is declared once here, with its variable, default and help."""

import asyncio
import logging
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from sonoguide import phantom, server
from sonoguide.cli import display
from sonoguide.client import open_scan
from sonoguide.core.clips import ClipFiles
from sonoguide.demo import follow_advice
from sonoguide.errors import InvalidInput
from sonoguide.release import shipped_repository
from sonoguide.server import Settings
from sonoguide.vocabulary import STEPS_PER_SECOND, Target

app = typer.Typer(
    help="Guidance for fetal ultrasound. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Repository = Annotated[
    Path | None,
    typer.Option(envvar="SONOGUIDE_MODEL_REPOSITORY", help="A folder written by `sonoguide train`.", metavar="DIR"),
]
TargetOption = Annotated[Target, typer.Option(help="The plane to guide the probe to.")]


@app.command()
def serve(
    host: Annotated[str, typer.Option(envvar="SONOGUIDE_HOST", help="The address of both ports.")] = Settings.host,
    http_port: Annotated[
        int, typer.Option(envvar="SONOGUIDE_HTTP_PORT", min=0, max=65535, help="REST, health and metrics.")
    ] = Settings.http_port,
    grpc_port: Annotated[
        int, typer.Option(envvar="SONOGUIDE_GRPC_PORT", min=0, max=65535, help="Scan streams.")
    ] = Settings.grpc_port,
    redis_url: Annotated[
        str | None, typer.Option(envvar="SONOGUIDE_REDIS_URL", metavar="URL", help="Keep sessions in Redis.")
    ] = None,
    triton_url: Annotated[
        str | None, typer.Option(envvar="SONOGUIDE_TRITON_URL", metavar="HOST:PORT", help="Run the models on Triton.")
    ] = None,
    model_repository: Repository = None,
) -> None:
    """Serve REST and gRPC. By default the models and the sessions stay in this process."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("sonoguide").setLevel(logging.INFO)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes the uploads that it cannot parse
    repository = model_repository or shipped_repository()
    asyncio.run(server.serve(Settings(host, http_port, grpc_port, redis_url, triton_url, repository)))


@app.command()
def analyze(
    file: Annotated[Path, typer.Argument(help="A PNG, JPEG or MP4.")],
    imu: Annotated[Path | None, typer.Option(metavar="FILE", help="An x-IMU3 or NGIMU quaternion log.")] = None,
    gaze: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of time, x and y.")] = None,
    target: TargetOption = "head",
    pixel_size_mm: Annotated[
        float | None, typer.Option(min=1e-4, max=10, help="The side of a pixel, to measure the head.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every step, as `POST /v1/clips` does.")] = False,
    model_repository: Repository = None,
) -> None:
    """Analyse a still or a clip. Needs no server."""
    service = server.create_service(Settings(model_repository=model_repository or shipped_repository()))
    with ExitStack() as stack:

        def opened(path: Path, role: str) -> BinaryIO:
            try:
                return stack.enter_context(path.open("rb"))
            except OSError as error:  # the file's name may be a patient's
                raise InvalidInput("unreadable_file", f"The {role} cannot be read: {error.strerror}.") from None

        files = ClipFiles(
            opened(file, "clip"), opened(imu, "IMU file") if imu else None, opened(gaze, "gaze file") if gaze else None
        )
        clip = asyncio.run(service.analyze(files, target, pixel_size_mm))
    typer.echo(clip.model_dump_json() if as_json else display.clip_summary(clip))


@app.command()
def demo(
    target: TargetOption = "head",
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A running server's gRPC port. By default, starts its own.")
    ] = None,
    seconds: Annotated[int, typer.Option(min=1, help="The length of the scan.")] = 8,
    seed: Annotated[int, typer.Option(min=0, help="Picks the starting pose and how the fetus lies.")] = 0,
    real_time: Annotated[bool, typer.Option(help="Run at a scanner's pace.")] = True,
    model_repository: Repository = None,
) -> None:
    """Stream a generated scan through gRPC, while a virtual hand follows the advice."""

    async def run() -> None:
        async with AsyncExitStack() as stack:
            own = Settings(http_port=0, grpc_port=0, model_repository=model_repository or shipped_repository())
            grpc_address = address or (await stack.enter_async_context(server.running(own))).grpc
            scan = await stack.enter_async_context(open_scan(grpc_address, target))
            typer.echo(f"Scanning the phantom's {target} through {grpc_address}.\n\n  truth{display.HEADER}")
            render = partial(phantom.render, target)
            async for step, truth in follow_advice(scan.step, render, steps=seconds * STEPS_PER_SECOND, seed=seed):
                typer.echo(f"{truth:6.1f}°{display.step_line(step)}")
                await asyncio.sleep(real_time / STEPS_PER_SECOND)

    asyncio.run(run())


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def train(context: typer.Context) -> None:
    """Train or evaluate a release. Needs the `train` extra."""
    if not all(map(find_spec, ("torch", "timm", "accelerate"))):
        raise InvalidInput("missing_extra", "Training needs the `train` extra: pip install '.[train]' in a checkout.")
    from sonoguide_trainer.cli import app as trainer

    trainer(context.args, prog_name="sonoguide train")
