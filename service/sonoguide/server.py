"""Wires an engine, a store and both transports together, and owns the process's signals."""

import asyncio
import logging
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import uvicorn

from sonoguide.core.service import Service
from sonoguide.engines import Engine
from sonoguide.engines.onnx import OnnxEngine
from sonoguide.engines.triton import TritonEngine
from sonoguide.errors import InvalidInput
from sonoguide.grpc.app import create_server
from sonoguide.release import read_graphs, read_manifest, shipped_repository
from sonoguide.rest.app import create_app
from sonoguide.stores.memory import MemoryStore
from sonoguide.stores.redis import RedisStore

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    http_port: int = 8080
    grpc_port: int = 50051
    redis_url: str | None = None
    triton_url: str | None = None
    model_repository: Path = field(default_factory=shipped_repository)


class Addresses(NamedTuple):
    http: str
    grpc: str


def create_service(settings: Settings) -> Service:
    manifest = read_manifest(settings.model_repository)
    engine: Engine
    if settings.triton_url:
        if "://" in settings.triton_url:
            raise InvalidInput("bad_setting", "The Triton URL must be the HOST:PORT of its gRPC port, with no scheme.")
        engine = TritonEngine(settings.triton_url, manifest)
    else:
        engine = OnnxEngine(read_graphs(settings.model_repository, manifest))
    return Service(manifest, engine, RedisStore(settings.redis_url) if settings.redis_url else MemoryStore())


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Addresses]:
    """Serves both ports until the block ends, then lets the requests in progress finish. Port 0 picks a free one."""
    is_ipv6 = ":" in settings.host
    host = f"[{settings.host}]" if is_ipv6 else settings.host
    async with AsyncExitStack() as stack:
        service = create_service(settings)
        stack.push_async_callback(service.close)

        grpc_server = create_server(service)
        try:
            family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
            listener = stack.enter_context(socket.create_server((settings.host, settings.http_port), family=family))
            grpc_port = grpc_server.add_insecure_port(f"{host}:{settings.grpc_port}")
        except (OSError, RuntimeError):
            ports = f"ports {settings.http_port} and {settings.grpc_port}"
            raise InvalidInput("bad_setting", f"Cannot listen on {host}, {ports}. Is one in use?") from None
        # asyncio sets this only on sockets that it made itself. Without it, each reply waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await grpc_server.start()
        stack.push_async_callback(grpc_server.stop, _GRACE_SECONDS)

        http_server = _HttpServer(
            uvicorn.Config(
                create_app(service),
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="warning",
                access_log=False,  # paths hold session ids
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )
        serving = asyncio.create_task(http_server.serve([listener]))
        try:
            yield Addresses(f"http://{host}:{listener.getsockname()[1]}", f"{host}:{grpc_port}")
        finally:
            http_server.should_exit = True
            await serving


async def serve(settings: Settings) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with running(settings) as addresses:
        logger.info("Serving REST on %s and gRPC on %s", *addresses)
        await stop.wait()
        logger.info("Stopping")


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # one owner stops both servers
