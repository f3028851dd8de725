"""The service that every transport calls. It steps the sessions in a store, within the limits on load."""

import asyncio
import re
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from cachetools import TTLCache
from joblib import cpu_count

from sonoguide import limits
from sonoguide.engines import Engine
from sonoguide.errors import Conflict, NotFound, Overloaded
from sonoguide.exams.live import live_exam, reviewed
from sonoguide.messages import CaptureReview, Dates, Exam, NewSession, Packet, Step
from sonoguide.releases.manifest import Manifest
from sonoguide.serving import replies
from sonoguide.serving.batching import Batcher
from sonoguide.serving.jobs import Jobs
from sonoguide.serving.limiter import ByteBudget, Kind, Limiter, Permit
from sonoguide.step.observations import Observation
from sonoguide.step.pipeline import Pipeline
from sonoguide.step.preparation import PendingStep
from sonoguide.step.state import ScanState
from sonoguide.stores import SessionStore
from sonoguide.telemetry.metrics import Metrics

Work = Literal["requests", "steps", "clips", "practice"]
Result = TypeVar("Result")

_SESSION_ID = re.compile("[0-9a-f]{32}")
_REMEMBERED_SECONDS = 2  # A session that was saved here this recently is not loaded again.


class _Session(NamedTuple):
    revision: int
    state: ScanState


def default_threads(workers: int = 1) -> int:
    """Returns a worker's share of the cores, within a container's CPU quota and what one Python process can use."""
    return min(-(-cpu_count() // workers), limits.MAX_DEFAULT_THREADS)


class Service:
    """Opens, steps and closes sessions. A `tenant` stands for an API key, and cannot see another's sessions."""

    def __init__(
        self,
        manifest: Manifest,
        engine: Engine,
        store: SessionStore,
        *,
        threads: int | None = None,
        max_steps: int = limits.STEPS_AT_ONCE,
        max_queue_ms: float = limits.QUEUE_DELAY_MS,
        max_held_mb: int = limits.HELD_MB,
        max_jobs: int = limits.JOBS_AT_ONCE,
        job_niceness: int = limits.JOB_NICENESS,
    ) -> None:
        threads = threads or default_threads()
        self.metrics = Metrics()
        self.draining = False
        self.store = store
        self.limiter = Limiter(self.metrics, max_queue_ms / 1000)
        self.budget = ByteBudget(max_held_mb * 2**20)
        self.metrics.held_bytes.set_function(lambda: self.budget.total)
        self.jobs = Jobs(self.metrics, max_jobs, job_niceness)
        self._batcher = Batcher(self.limiter, threads, limits.BATCH_SIZE)
        # Heavy steps have threads of their own, so that no plain step waits behind one.
        self._heavy_batcher = Batcher(self.limiter, max(threads // 2, 1), 1)
        self._is_timing_loop = False
        self._saved_here: TTLCache[str, _Session] = TTLCache(limits.STREAMS_AT_ONCE, _REMEMBERED_SECONDS)
        self._max_in_flight = {
            "requests": 2 * max_steps,
            "steps": max_steps,
            "clips": limits.CLIPS_AT_ONCE,
            "practice": limits.PRACTICE_AT_ONCE,
        }
        self._in_flight: Counter[str] = Counter()
        for kind in self._max_in_flight:
            self.metrics.in_flight.labels(kind).set_function(partial(self._in_flight.__getitem__, kind))
        self.switch_to(manifest, engine)

    @property
    def manifest(self) -> Manifest:
        """Returns the manifest of the release being served."""
        return self.pipeline.manifest

    def switch_to(self, manifest: Manifest, engine: Engine) -> None:
        """Serves another release from now on. Work in progress ends on the release that it began with."""
        self.pipeline = Pipeline(manifest, engine, self.metrics)
        self.release_tried = True
        self.metrics.release.info({"release": manifest.release})

    async def open_session(self, request: NewSession, tenant: str = "") -> str:
        """Opens a session and returns its id, unless there is no room for another scan."""
        self.limiter.check_room()
        session_id = secrets.token_hex(16)
        state = self.pipeline.new_scan(request.target, request.setup)
        await self.store.create(_key(session_id, tenant), state)
        self.metrics.sessions.labels(request.target).inc()
        return session_id

    async def close_session(self, session_id: str, tenant: str = "") -> None:
        """Deletes a session."""
        self._saved_here.pop(key := _key(session_id, tenant), None)
        self.limiter.leave(key)
        if not await self.store.delete(key):
            raise _no_such_session()

    async def exam(self, session_id: str, dates: Dates, tenant: str = "") -> Exam:
        """Returns the exam of the frames that a scan has kept so far."""
        state = (await self._load(_key(session_id, tenant))).state
        return await asyncio.to_thread(live_exam, state, self.manifest, dates)

    async def review_capture(self, session_id: str, review: CaptureReview, tenant: str = "") -> None:
        """Discards or keeps a frame that a scan has captured."""
        key = _key(session_id, tenant)
        for _ in range(5):  # A step may be saved in between.
            session = await self._load(key)
            state = reviewed(session.state, review, self.manifest)
            if await self.store.replace(key, session.revision, state) is not None:
                self._saved_here.pop(key, None)
                return
        raise Conflict("concurrent_step", "The session kept changing. Send the call again.")

    async def step(self, session_id: str, packet: Packet, tenant: str = "", *, dropped: bool = False) -> Step:
        """Steps a session once for each packet, however often it is sent. A `dropped` frame is not looked at."""
        started = time.perf_counter()
        key = _key(session_id, tenant)
        self._time_loop()
        async with self.limiter.admitted(key, _kind(packet)) as permit:
            with self.in_flight("steps"):
                advance = partial(self._advance, key, permit, packet, dropped, started)
                # If the packet follows the last one here, the save alone shows that no other replica came between.
                known = self._saved_here.pop(key, None)
                if known and _follows(packet, known.state) and (step := await advance(known)):
                    return step
                if step := await advance(await self._load(key)):
                    return step
                message = "The session changed meanwhile. Send one packet at a time."
                # The winner may have been an earlier try of this very packet.
                return self._repeated((await self._load(key)).state, packet, Conflict("concurrent_step", message))

    async def practise(self, key: str, step: Callable[[Pipeline], Result]) -> Result:
        """Runs a step of a virtual scan, which is admitted as a real one is."""
        async with self.limiter.admitted(key):
            return await asyncio.to_thread(step, self.pipeline)

    async def is_ready(self) -> bool:
        """Returns whether a step could succeed now."""
        if self.draining or not self.release_tried:
            return False
        return all(await asyncio.gather(asyncio.to_thread(self.pipeline.engine.is_ready), self.store.is_ready()))

    @contextmanager
    def in_flight(self, kind: Work) -> Iterator[None]:
        """Counts a piece of work while it is in progress, and refuses it if there is too much of its kind."""
        if self._in_flight[kind] >= (limit := self._max_in_flight[kind]):
            raise Overloaded("overloaded", f"The service is at its limit for {kind}: {limit} at once.")
        self._in_flight[kind] += 1
        try:
            yield
        finally:
            self._in_flight[kind] -= 1

    async def _advance(
        self, key: str, permit: Permit, packet: Packet, dropped: bool, started: float, session: _Session
    ) -> Step | None:
        """Steps and saves the session. Returns None if the store no longer held `session` by then."""
        state = session.state
        pipeline = self.pipeline
        if packet.sequence <= state.sequence:
            message = f"The sequence number must be greater than {state.sequence}."
            return self._repeated(state, packet, Conflict("stale_sequence", message))
        if packet.acknowledged is not None and packet.acknowledged > state.sequence:
            state = state.restarted("state_lost").replace(timeline=state.timeline.replace(clock=None, before_jump=None))
        begun = pipeline.begin(state, Observation.of(packet, state.setup, dropped=dropped))
        batcher = self._heavy_batcher if permit.kind == "heavy" else self._batcher
        step, state, *_ = await batcher.finish(pipeline, begun, permit) if isinstance(begun, PendingStep) else begun
        state = replies.with_reply(state, packet, step)
        saving = time.perf_counter()
        revision = await self.store.replace(key, session.revision, state)
        self.metrics.time_stage("save", saving)
        if revision is None:
            return None
        self._saved_here[key] = _Session(revision, state)
        self.metrics.count_step(key, step, started)
        return step

    def _time_loop(self) -> None:
        """Times one round of the event loop, whose queue fills if there are many packets and few steps."""

        def record(started: float) -> None:
            self._is_timing_loop = False
            seconds = time.thread_time() - started  # CPU time leaves out a pause of the whole process.
            self.limiter.record(2 * seconds, seconds, "sensors")  # A packet waits for the loop on its way in and out.

        if not self._is_timing_loop:
            self._is_timing_loop = True
            asyncio.get_running_loop().call_soon(record, time.thread_time())

    async def _load(self, key: str) -> _Session:
        started = time.perf_counter()
        stored = await self.store.load(key)
        self.metrics.time_stage("load", started)
        if stored is None:
            self.limiter.leave(key)
            raise _no_such_session()
        if isinstance(stored.state, ScanState):
            return _Session(stored.revision, stored.state)
        try:
            return _Session(stored.revision, ScanState.from_bytes(bytes(stored.state)))
        except ValueError:  # It is damaged, or a later version wrote it.
            raise _no_such_session() from None

    def _repeated(self, state: ScanState, packet: Packet, otherwise: Conflict) -> Step:
        if (step := replies.recalled(state, packet, self.manifest.release)) is None:
            raise otherwise
        self.metrics.count_repeat()
        return step


def _kind(packet: Packet) -> Kind:
    if (frame := packet.frame) is None:
        return "sensors"
    image = frame.raw.pixels if frame.raw else frame.encoded or b""
    return "heavy" if packet.include.landmarks or len(image) > limits.HEAVY_FRAME_BYTES else "plain"


def _follows(packet: Packet, state: ScanState) -> bool:
    return packet.sequence > state.sequence and state.sequence in (packet.sequence - 1, packet.acknowledged)


def _key(session_id: str, tenant: str) -> str:
    if not _SESSION_ID.fullmatch(session_id):
        raise _no_such_session()
    return tenant + session_id


def _no_such_session() -> NotFound:
    return NotFound("session_not_found", "The session does not exist, has expired, or its state was lost.")
