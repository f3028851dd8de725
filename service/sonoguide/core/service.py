"""What the transports call: sessions kept in a store, clips, and the limit on work in progress."""

import asyncio
import io
import re
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from sonoguide import frames, limits
from sonoguide.core.clips import ClipFiles, analyze_clip
from sonoguide.core.pipeline import Observation, Picture, Pipeline
from sonoguide.core.resampling import GAZE_COLUMNS, IMU_COLUMNS
from sonoguide.core.state import ScanState
from sonoguide.engines import Engine
from sonoguide.errors import Conflict, NotFound, Overloaded
from sonoguide.messages import Clip, Frame, Packet, Step
from sonoguide.metrics import Metrics
from sonoguide.release import Manifest
from sonoguide.stores import SessionStore
from sonoguide.vocabulary import Pixels, Target

_SESSION_ID = re.compile("[0-9a-f]{32}")


class Service:
    def __init__(self, manifest: Manifest, engine: Engine, store: SessionStore) -> None:
        self.manifest, self.metrics = manifest, Metrics(manifest.release)
        self._engine, self._store = engine, store
        self._pipeline = Pipeline(manifest, engine, self.metrics)
        self._in_flight: Counter[str] = Counter()

    async def open_session(self, target: Target) -> str:
        session_id = secrets.token_hex(16)
        await self._store.create(session_id, self._pipeline.new_scan(target).to_bytes())
        self.metrics.sessions.labels(target).inc()
        return session_id

    async def close_session(self, session_id: str) -> None:
        if not (_SESSION_ID.fullmatch(session_id) and await self._store.delete(session_id)):
            raise _no_such_session()

    async def step(self, session_id: str, packet: Packet) -> Step:
        started, stages = time.perf_counter(), self.metrics.stage_seconds
        with self._admitted("steps", limits.STEPS_AT_ONCE):
            with stages.labels("load").time():
                stored = await self._store.load(session_id) if _SESSION_ID.fullmatch(session_id) else None
            if stored is None:
                raise _no_such_session()
            state = ScanState.model_validate_json(stored.state)
            if packet.sequence <= state.sequence:
                raise Conflict("stale_sequence", f"The sequence number must be greater than {state.sequence}.")
            step, state = await self._pipeline.step(state, _observation(packet))
            with stages.labels("save").time():
                if not await self._store.replace(session_id, stored.revision, state.to_bytes()):
                    raise Conflict("concurrent_step", "The session changed meanwhile. Send one packet at a time.")
        self.metrics.packets.labels("skipped" if step.skipped else "stepped").inc()
        if step.probe is not None:
            self.metrics.advice.labels(step.probe.status).inc()
            stages.labels("step").observe(time.perf_counter() - started)
        return step

    async def analyze(self, files: ClipFiles, target: Target, pixel_size_mm: float | None) -> Clip:
        with self._admitted("clips", limits.CLIPS_AT_ONCE):
            clip = await analyze_clip(self._pipeline, files, target, pixel_size_mm)
        self.metrics.clips.inc()
        return clip

    async def is_ready(self) -> bool:
        return all(await asyncio.gather(self._engine.is_ready(), self._store.is_ready()))

    async def close(self) -> None:
        await asyncio.gather(self._engine.close(), self._store.close())

    @contextmanager
    def _admitted(self, kind: str, most: int) -> Iterator[None]:
        if self._in_flight[kind] >= most:
            raise Overloaded("overloaded", f"The service is already working on {most} {kind}.")
        self._in_flight[kind] += 1
        try:
            with self.metrics.in_flight.labels(kind).track_inprogress():
                yield
        finally:
            self._in_flight[kind] -= 1


def _observation(packet: Packet) -> Observation:
    frame = packet.frame
    imu = [(s.time_us, s.orientation.w, s.orientation.x, s.orientation.y, s.orientation.z) for s in packet.imu]
    return Observation(
        packet.sequence,
        None if frame is None else Picture(frame.time_us, partial(_pixels, frame), frame.frozen),
        np.array(imu, dtype=float).reshape(-1, IMU_COLUMNS),
        np.array([(s.time_us, s.x, s.y) for s in packet.gaze], dtype=float).reshape(-1, GAZE_COLUMNS),
        packet.include,
    )


def _pixels(frame: Frame) -> Pixels:
    if frame.raw is None:
        return frames.decode(io.BytesIO(frame.encoded or b""))
    frames.check_size(frame.raw.width, frame.raw.height)
    return np.frombuffer(frame.raw.pixels, dtype=np.uint8).reshape(frame.raw.height, frame.raw.width)


def _no_such_session() -> NotFound:
    return NotFound("session_not_found", "The session does not exist, or has expired.")
