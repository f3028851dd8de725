"""Starts the REST and gRPC servers, and stops them when the process gets a signal."""

import asyncio
import logging
import signal
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

import grpc
import uvicorn
from fastapi import FastAPI

from sonoguide import limits
from sonoguide.errors import InvalidInput
from sonoguide.server.settings import Settings
from sonoguide.server.wiring import open_service
from sonoguide.serving import runtime
from sonoguide.serving.service import Service
from sonoguide.telemetry.worker_metrics import WorkerMetrics
from sonoguide.transports.auth import Keys, is_loopback
from sonoguide.transports.grpc.app import create_server
from sonoguide.transports.rest.app import create_app

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 5
_JOBS_GRACE_SECONDS = _GRACE_SECONDS - 1  # This leaves time to tell their clients.
_OPEN_FILES = 2 * limits.STREAMS_AT_ONCE + limits.CLIPS_AT_ONCE * limits.EXAM_FILES
_UNSENT_BYTES = 2**17
_TCP_NOTSENT_LOWAT = 25  # This is Linux's number. Some builds of Python, such as conda's, have no name for it.
_PRACTICE_MESSAGE_BYTES = 4096


class Running(NamedTuple):
    """A service and the addresses on which it listens."""

    service: Service
    http: str
    grpc: str


@asynccontextmanager
async def running(settings: Settings, worker_metrics: WorkerMetrics | None = None) -> AsyncIterator[Running]:
    """Serves both ports until the block ends, then lets the requests in progress finish. Port 0 picks a free one."""
    _allow_many_open_files()
    keys = Keys(settings.api_keys)
    shared = worker_metrics is not None
    if not keys and not is_loopback(settings.host):
        raise InvalidInput("bad_setting", "An address other than loopback needs API keys: set SONOGUIDE_API_KEYS.")
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    async with AsyncExitStack() as stack:
        service = await stack.enter_async_context(open_service(settings, following=True))
        if worker_metrics:
            stack.callback(asyncio.create_task(worker_metrics.keep_publishing(service.metrics.registry)).cancel)
        http_server = _http_server(create_app(service, keys, settings.allowed_origins, worker_metrics), settings)
        http = stack.enter_context(listener(settings, settings.http_port, shared=shared))
        grpc_server = create_server(service, keys, shared=shared)
        try:
            grpc_port = _listen(grpc_server, f"{host}:{settings.grpc_port}", settings)
        except (OSError, RuntimeError):
            raise _cannot_listen(settings.host, settings.grpc_port) from None
        await grpc_server.start()
        service.jobs.warm_up()
        serving = asyncio.create_task(http_server.serve([http]))
        scheme = "https" if settings.tls_certificate else "http"
        try:
            yield Running(service, f"{scheme}://{host}:{http.getsockname()[1]}", f"{host}:{grpc_port}")
        finally:
            http_server.should_exit = service.draining = True
            stack.callback(asyncio.get_running_loop().call_later(_JOBS_GRACE_SECONDS, service.jobs.stop).cancel)
            await asyncio.gather(serving, grpc_server.stop(_GRACE_SECONDS))


async def serve(settings: Settings, worker_metrics: WorkerMetrics | None = None) -> None:
    """Serves until SIGINT or SIGTERM. After SIGTERM it first drains, unready, for the time that the settings give."""
    received: asyncio.Queue[int] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: loop.call_soon_threadsafe(received.put_nowait, number))
    async with running(settings, worker_metrics) as server:
        runtime.tune(max_reused_bytes=16 * 2**20)
        logger.info("Serving REST on %s and gRPC on %s", server.http, server.grpc)
        if await received.get() == signal.SIGTERM:
            # A load balancer needs time to see that the replica is unready. A second signal ends the wait.
            server.service.draining = True
            logger.info("Draining")
            with suppress(TimeoutError):
                await asyncio.wait_for(received.get(), settings.drain_seconds)
        logger.info("Stopping")


def listener(settings: Settings, port: int, *, shared: bool = False) -> socket.socket:
    """Returns a listening socket. With `shared`, other workers may listen on the same port."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        opened = socket.create_server((settings.host, port), family=family, reuse_port=shared)
    except OSError:
        raise _cannot_listen(settings.host, port) from None
    # asyncio sets this only on sockets that it made itself. Without it, each reply waits 40 ms for an ACK.
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":
        # With little left unsent, a slow reader is soon told from a stalled one, whose connection the kernel ends.
        opened.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 2000 * limits.IDLE_SECONDS)
    return opened


def _cannot_listen(host: str, port: int) -> InvalidInput:
    return InvalidInput("bad_setting", f"Cannot listen on {host}, port {port}. Is it in use?")


def _http_server(app: FastAPI, settings: Settings) -> uvicorn.Server:
    if (settings.tls_key or settings.tls_client_ca or settings.tls_certificate) and not (
        settings.tls_certificate and settings.tls_key
    ):
        raise InvalidInput("bad_setting", "TLS needs both a certificate and its key.")
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="websockets-sansio",
        ws_max_size=_PRACTICE_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        log_config=None,
        log_level="warning",
        access_log=False,  # Paths hold session ids.
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
        ssl_ca_certs=settings.tls_client_ca and str(settings.tls_client_ca),
        ssl_cert_reqs=ssl.CERT_REQUIRED if settings.tls_client_ca else ssl.CERT_NONE,
    )
    try:
        config.load()
    except OSError:
        raise InvalidInput("bad_setting", "The TLS files are not PEM, or the key is not the certificate's.") from None
    return _HttpServer(config)


def _listen(server: grpc.aio.Server, address: str, settings: Settings) -> int:
    if not (settings.tls_certificate and settings.tls_key):
        return server.add_insecure_port(address)
    authority = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
    identity = settings.tls_key.read_bytes(), settings.tls_certificate.read_bytes()
    return server.add_secure_port(address, grpc.ssl_server_credentials([identity], authority, authority is not None))


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles the signals, and stops both servers.


def _allow_many_open_files() -> None:
    """Raises the usual limit of 1,024 open files, since each stream and each file of an exam needs one."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
