"""Builds a service on the engine and store that the settings name, and keeps it on the repository's release."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sonoguide.engines import Engine
from sonoguide.errors import InvalidInput, Unavailable, public_error
from sonoguide.releases.manifest import Manifest
from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide.releases.validation import validate
from sonoguide.server.settings import Settings
from sonoguide.serving.service import Service
from sonoguide.step.trial import try_release
from sonoguide.stores import SessionStore

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1


@asynccontextmanager
async def open_service(settings: Settings, *, following: bool = False) -> AsyncIterator[Service]:
    """With `following`, the service moves to whichever release the repository makes current."""
    manifest = read_manifest(settings.model_repository)
    store = _store(settings)
    engines = _Engines(settings)
    service = Service(manifest, await engines.of(manifest), store, settings.max_steps, settings.threads)
    follower = None
    try:
        try:
            if following:
                await asyncio.to_thread(try_release, manifest, service.pipeline.engine)
            else:
                await asyncio.to_thread(validate, manifest, service.pipeline.engine.signature)
        except Unavailable:  # Triton may start later
            service.release_tried = False
        follower = asyncio.create_task(_follow(service, engines, settings)) if following else None
        yield service
    finally:
        if follower:
            follower.cancel()
        await store.close()
        engines.close()


def _store(settings: Settings) -> SessionStore:
    if settings.redis_url:
        from sonoguide.stores.redis import RedisStore

        return RedisStore(settings.redis_url)
    from sonoguide.stores.memory import MemoryStore

    return MemoryStore()


class _Engines:
    """An engine for each release. Those on Triton share one connection, which outlives them."""

    def __init__(self, settings: Settings) -> None:
        self._repository = settings.model_repository
        self._device = settings.device
        self._triton = None
        if settings.triton_url:
            from sonoguide.engines.triton import Triton, tls_credentials

            tls = tls_credentials(settings.triton_tls_ca, settings.triton_tls_certificate, settings.triton_tls_key)
            self._triton = Triton(settings.triton_url, tls)

    async def of(self, manifest: Manifest) -> Engine:
        if self._triton:
            return self._triton.engine(manifest)
        from sonoguide.engines.onnx import OnnxEngine

        return await asyncio.to_thread(lambda: OnnxEngine(read_graphs(self._repository, manifest), self._device))

    def close(self) -> None:
        if self._triton:
            self._triton.close()


async def _follow(service: Service, engines: _Engines, settings: Settings) -> None:
    """The old release serves until the new one has loaded, kept its contract and made a step."""
    reported = None
    refused = None
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        problem = None
        try:
            manifest = await asyncio.to_thread(read_manifest, settings.model_repository)
            if manifest != refused and (manifest != service.manifest or not service.release_tried):
                engine = await engines.of(manifest)
                try:
                    await asyncio.to_thread(try_release, manifest, engine)
                except InvalidInput:  # its graphs are pinned, so another try would end the same way
                    refused = manifest
                    raise
                service.switch_to(manifest, engine)
                logger.info("Now serving release %s", manifest.release)
            elif manifest == refused:
                problem = reported
        except Exception as error:
            problem = public_error(error).message
        if problem and problem != reported:
            logger.warning("Still serving release %s. %s", service.manifest.release, problem)
        service.metrics.release_waiting.set(problem is not None)
        reported = problem
