"""The command `sonoguide serve`. Each flag is declared here, with its variable, default and help."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from sonoguide.cli.options import Repository
from sonoguide.engines import Device
from sonoguide.errors import InvalidInput
from sonoguide.releases.repository import shipped_repository
from sonoguide.server.settings import Settings
from sonoguide.telemetry import logs


def _flag(name: str, text: str, **options: Any) -> Any:
    return typer.Option(envvar=f"SONOGUIDE_{name}", help=text, **options)


def _file(name: str, text: str) -> Any:
    return _flag(name, text, metavar="FILE", exists=True, dir_okay=False)


def serve(
    host: Annotated[str, _flag("HOST", "The address of both ports. Any but loopback needs API keys.")] = Settings.host,
    http_port: Annotated[
        int, _flag("HTTP_PORT", "REST, the page, health and metrics.", min=0, max=65535)
    ] = Settings.http_port,
    grpc_port: Annotated[int, _flag("GRPC_PORT", "Scan streams.", min=0, max=65535)] = Settings.grpc_port,
    redis_url: Annotated[str | None, _flag("REDIS_URL", "Keep sessions in Redis.", metavar="URL")] = None,
    triton_url: Annotated[str | None, _flag("TRITON_URL", "Run the models on Triton.", metavar="HOST:PORT")] = None,
    triton_tls_ca: Annotated[
        Path | None, _file("TRITON_TLS_CA", "Reach Triton over TLS, trusting this authority.")
    ] = None,
    triton_tls_certificate: Annotated[
        Path | None, _file("TRITON_TLS_CERTIFICATE", "For a Triton that asks for the service's own.")
    ] = None,
    triton_tls_key: Annotated[Path | None, _file("TRITON_TLS_KEY", "That certificate's key.")] = None,
    model_repository: Repository = None,
    device: Annotated[Device, _flag("DEVICE", "Where the models run without Triton.")] = Settings.device,
    workers: Annotated[
        int, _flag("WORKERS", "Processes on these ports. Several need Redis.", min=1)
    ] = Settings.workers,
    threads: Annotated[
        int | None, _flag("THREADS", "For each worker's steps. By default, its share of the cores, up to 4.", min=1)
    ] = None,
    api_keys_file: Annotated[
        Path | None, _file("API_KEYS_FILE", "One key a line. Or set SONOGUIDE_API_KEYS, with commas.")
    ] = None,
    allow_origins: Annotated[
        str, _flag("ALLOW_ORIGINS", "Web origins that may call, with commas.", metavar="URLS")
    ] = "",
    tls_certificate: Annotated[Path | None, _file("TLS_CERTIFICATE", "Serve both ports over TLS.")] = None,
    tls_key: Annotated[Path | None, _file("TLS_KEY", "The certificate's key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _file("TLS_CLIENT_CA", "Admit only clients that this authority signed.")
    ] = None,
    max_steps: Annotated[int, _flag("MAX_STEPS", "Steps at once; more are refused.", min=1)] = Settings.max_steps,
    max_queue_ms: Annotated[
        float, _flag("MAX_QUEUE_MS", "New scans are refused while the mean queue delay is over this.", min=1)
    ] = Settings.max_queue_ms,
    max_held_mb: Annotated[
        int, _flag("MAX_HELD_MB", "MiB of packets that a worker holds before it makes senders wait.", min=80)
    ] = Settings.max_held_mb,
    max_jobs: Annotated[
        int, _flag("MAX_JOBS", "Clips and exams that run at once, each in a process. Others wait.", min=1)
    ] = Settings.max_jobs,
    job_niceness: Annotated[
        int, _flag("JOB_NICENESS", "How far those processes' priority is below the server's.", min=0, max=19)
    ] = Settings.job_niceness,
    drain_seconds: Annotated[
        float, _flag("DRAIN_SECONDS", "How long to stay up, unready, after SIGTERM.", min=0)
    ] = Settings.drain_seconds,
) -> None:
    """Serves REST, gRPC and the page until it is stopped."""
    from sonoguide.server.workers import serve

    logs.log_as_json()
    # Keys have no flag, since every user of a machine can read a command line.
    keys = _listed(os.environ.get("SONOGUIDE_API_KEYS", ""))
    if api_keys_file and not (keys := keys + _listed(api_keys_file.read_text("utf-8-sig", "replace"))):
        raise InvalidInput("bad_setting", "The API keys file is empty.")
    origins = tuple(origin.rstrip("/").lower() for origin in _listed(allow_origins))
    if not all(origin.startswith(("http://", "https://")) for origin in origins):
        raise InvalidInput("bad_setting", "Each allowed origin must be named in full, as https://HOST[:PORT].")
    settings = Settings(
        host=host,
        http_port=http_port,
        grpc_port=grpc_port,
        redis_url=redis_url,
        triton_url=triton_url,
        triton_tls_ca=triton_tls_ca,
        triton_tls_certificate=triton_tls_certificate,
        triton_tls_key=triton_tls_key,
        model_repository=model_repository or shipped_repository(),
        device=device,
        workers=workers,
        threads=threads,
        api_keys=keys,
        allowed_origins=origins,
        tls_certificate=tls_certificate,
        tls_key=tls_key,
        tls_client_ca=tls_client_ca,
        max_steps=max_steps,
        max_queue_ms=max_queue_ms,
        max_held_mb=max_held_mb,
        max_jobs=max_jobs,
        job_niceness=job_niceness,
        drain_seconds=drain_seconds,
    )
    serve(settings)


def _listed(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())
