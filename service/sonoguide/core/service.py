"""What the transports call: sessions kept in a store, clips, and the limit on work in progress."""

import asyncio
import os
import re
import secrets
import time
from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import ValidationError

from sonoguide import limits
from sonoguide.core import replies
from sonoguide.core.clips import analyze_clip
from sonoguide.core.observations import Observation
from sonoguide.core.pipeline import Pipeline
from sonoguide.core.playback import ClipFiles
from sonoguide.core.state import ScanState
from sonoguide.engines import Engine
from sonoguide.errors import Conflict, NotFound, Overloaded
from sonoguide.messages import ClipEvent, ClipOptions, NewSession, Packet, Step
from sonoguide.metrics import Metrics
from sonoguide.release import Manifest
from sonoguide.stores import SessionStore

Work = Literal["requests", "steps", "clips", "practice"]

_SESSION_ID = re.compile("[0-9a-f]{32}")


class Service:
    """A `tenant` stands for an API key. Each has sessions of its own, and cannot see another's."""

    def __init__(
        self, manifest: Manifest, engine: Engine, store: SessionStore, max_steps: int = limits.STEPS_AT_ONCE
    ) -> None:
        self.metrics, self.draining = Metrics(), False
        self._store = store
        self._most = {
            "requests": 2 * max_steps,
            "steps": max_steps,
            "clips": limits.CLIPS_AT_ONCE,
            "practice": limits.PRACTICE_AT_ONCE,
        }
        self._in_flight: Counter[str] = Counter()
        self._clips_turn = asyncio.Semaphore(max((os.cpu_count() or 1) // 2, 1))  # the rest is for live scans
        self.switch_to(manifest, engine)

    @property
    def manifest(self) -> Manifest:
        return self.pipeline.manifest

    def switch_to(self, manifest: Manifest, engine: Engine) -> None:
        """Work in progress ends on the release that it began with."""
        self.pipeline = Pipeline(manifest, engine, self.metrics)
        self.metrics.release.info({"release": manifest.release})

    async def open_session(self, request: NewSession, tenant: str = "") -> str:
        session_id = secrets.token_hex(16)
        state = self.pipeline.new_scan(request.target, request.setup)
        await self._store.create(_key(session_id, tenant), state.to_bytes())
        self.metrics.sessions.labels(request.target).inc()
        return session_id

    async def close_session(self, session_id: str, tenant: str = "") -> None:
        if not await self._store.delete(_key(session_id, tenant)):
            raise _no_such_session()

    async def step(self, session_id: str, packet: Packet, tenant: str = "", *, dropped: bool = False) -> Step:
        started, key = time.perf_counter(), _key(session_id, tenant)
        with self.admitted("steps"):
            revision, state = await self._load(key)
            if packet.sequence <= state.sequence:
                message = f"The sequence number must be greater than {state.sequence}."
                return self._repeated(state, packet, Conflict("stale_sequence", message))
            if packet.acknowledged is not None and packet.acknowledged > state.sequence:
                state = state.started_over("state_lost").but(sampler=state.sampler.but(clock=None, before_leap=None))
            step, state, _ = await self.pipeline.step(state, Observation.of(packet, state.setup, dropped=dropped))
            state = state.but(replies=replies.with_reply(state.replies, packet, step))
            with self.metrics.stage_seconds.labels("save").time():
                saved = await self._store.replace(key, revision, state.to_bytes())
            if not saved:  # the winner may have been an earlier try of this very packet
                message = "The session changed meanwhile. Send one packet at a time."
                return self._repeated((await self._load(key))[1], packet, Conflict("concurrent_step", message))
        self.metrics.count_step(key, step, time.perf_counter() - started)
        return step

    async def analyze(self, files: ClipFiles, options: ClipOptions) -> AsyncGenerator[ClipEvent, None]:
        """A transport asks to be `admitted` first, before it takes in the files."""
        async for event in analyze_clip(self.pipeline, files, options, self._clips_turn):
            yield event
        self.metrics.clips.inc()

    async def is_ready(self) -> bool:
        return not self.draining and all(await asyncio.gather(self.pipeline.engine.is_ready(), self._store.is_ready()))

    @contextmanager
    def admitted(self, kind: Work) -> Iterator[None]:
        if self._in_flight[kind] >= self._most[kind]:
            raise Overloaded("overloaded", f"The service is at its limit for {kind}: {self._most[kind]} at once.")
        self._in_flight[kind] += 1
        try:
            with self.metrics.in_flight.labels(kind).track_inprogress():
                yield
        finally:
            self._in_flight[kind] -= 1

    async def _load(self, key: str) -> tuple[int, ScanState]:
        with self.metrics.stage_seconds.labels("load").time():
            stored = await self._store.load(key)
        if stored is None:
            raise _no_such_session()
        try:
            return stored.revision, ScanState.model_validate_json(stored.state)
        except ValidationError:  # damaged, or written by a later version
            raise _no_such_session() from None

    def _repeated(self, state: ScanState, packet: Packet, otherwise: Conflict) -> Step:
        if (step := replies.recalled(state.replies, packet)) is None:
            raise otherwise
        self.metrics.packets.labels("repeated").inc()
        return step


def _key(session_id: str, tenant: str) -> str:
    if not _SESSION_ID.fullmatch(session_id):
        raise _no_such_session()
    return tenant + session_id


def _no_such_session() -> NotFound:
    return NotFound("session_not_found", "The session does not exist, has expired, or its state was lost.")
