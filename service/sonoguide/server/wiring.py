"""Builds a service on the engine and store that the settings name, and keeps it on the repository's release."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sonoguide.errors import InvalidInput, Unavailable, public_error
from sonoguide.releases.repository import read_manifest
from sonoguide.releases.validation import validate
from sonoguide.server.engines import Engines
from sonoguide.server.settings import Settings
from sonoguide.serving.service import Service
from sonoguide.step.trial import try_release
from sonoguide.stores import SessionStore

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1


@asynccontextmanager
async def open_service(settings: Settings, *, following: bool = False) -> AsyncIterator[Service]:
    """Yields a service. With `following`, it moves to each release that the repository makes current."""
    manifest = read_manifest(settings.model_repository)
    store = _store(settings)
    engines = Engines(settings)
    engine, loader = await asyncio.to_thread(engines.open, manifest)
    service = Service(
        manifest,
        engine,
        store,
        threads=settings.threads,
        max_steps=settings.max_steps,
        max_queue_ms=settings.max_queue_ms,
        max_held_mb=settings.max_held_mb,
        max_jobs=settings.max_jobs,
        job_niceness=settings.job_niceness,
    )
    service.jobs.loader = loader
    follower = None
    try:
        try:
            if following:
                await asyncio.to_thread(try_release, manifest, service.pipeline.engine)
            else:
                await asyncio.to_thread(validate, manifest, service.pipeline.engine.signature)
        except Unavailable:  # Triton may start later.
            service.release_tried = False
        follower = asyncio.create_task(_follow(service, engines, settings)) if following else None
        yield service
    finally:
        if follower:
            follower.cancel()
        service.jobs.stop()
        await store.close()
        engines.close()


def _store(settings: Settings) -> SessionStore:
    if settings.redis_url:
        from sonoguide.stores.redis import RedisStore

        return RedisStore(settings.redis_url)
    from sonoguide.stores.memory import MemoryStore

    return MemoryStore()


async def _follow(service: Service, engines: Engines, settings: Settings) -> None:
    """Polls the repository. The old release serves until the new one has loaded and passed its checks."""
    reported = None
    refused = None
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        problem = None
        try:
            manifest = await asyncio.to_thread(read_manifest, settings.model_repository)
            if manifest != refused and (manifest != service.manifest or not service.release_tried):
                engine, loader = await asyncio.to_thread(engines.open, manifest)
                try:
                    await asyncio.to_thread(try_release, manifest, engine)
                except InvalidInput:  # Its graphs are pinned, so another try would fail too.
                    refused = manifest
                    raise
                service.switch_to(manifest, engine)
                service.jobs.loader = loader
                logger.info("Now serving release %s", manifest.release)
            elif manifest == refused:
                problem = reported
        except Exception as error:
            problem = public_error(error).message
        if problem and problem != reported:
            logger.warning("Still serving release %s. %s", service.manifest.release, problem)
        service.metrics.release_waiting.set(problem is not None)
        reported = problem
