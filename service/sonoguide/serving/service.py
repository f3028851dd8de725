"""What the transports call: sessions kept in a store, long jobs, and the limits on work in progress."""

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
from sonoguide.serving.admission import Admission, Seat
from sonoguide.serving.batching import Batcher
from sonoguide.serving.jobs import Jobs
from sonoguide.step.observations import Observation
from sonoguide.step.pipeline import Pipeline, StepResult
from sonoguide.step.preparation import PendingStep
from sonoguide.step.state import ScanState
from sonoguide.stores import SessionStore
from sonoguide.telemetry.metrics import Metrics

Work = Literal["requests", "steps", "clips", "practice"]
Result = TypeVar("Result")

_SESSION_ID = re.compile("[0-9a-f]{32}")
_REMEMBERED_SECONDS = 2


class _Session(NamedTuple):
    revision: int
    state: ScanState


class Service:
    """A `tenant` stands for an API key. Each has sessions of its own, and cannot see another's."""

    def __init__(
        self,
        manifest: Manifest,
        engine: Engine,
        store: SessionStore,
        max_steps: int = limits.STEPS_AT_ONCE,
        threads: int | None = None,
        max_jobs: int = limits.JOBS_AT_ONCE,
        job_niceness: int = limits.JOB_NICENESS,
    ) -> None:
        threads = threads or cpu_count()  # it heeds a container's quota
        self.metrics = Metrics()
        self.draining = False
        self.store = store
        self.admission = Admission(threads, self.metrics)
        self._batcher = Batcher(threads)
        self._landmarks_batcher = Batcher(threads)  # so that a plain step never waits for a thread behind these
        self.jobs = Jobs(self.metrics, max_jobs, job_niceness)
        self._saved_here: TTLCache[str, _Session] = TTLCache(limits.STREAMS_AT_ONCE, _REMEMBERED_SECONDS)
        self._most = {
            "requests": 2 * max_steps,
            "steps": max_steps,
            "clips": limits.CLIPS_AT_ONCE,
            "practice": limits.PRACTICE_AT_ONCE,
        }
        self._in_flight: Counter[str] = Counter()
        for kind in self._most:
            self.metrics.in_flight.labels(kind).set_function(partial(self._in_flight.__getitem__, kind))
        self.switch_to(manifest, engine)

    @property
    def manifest(self) -> Manifest:
        return self.pipeline.manifest

    def switch_to(self, manifest: Manifest, engine: Engine) -> None:
        """Work in progress ends on the release that it began with."""
        self.pipeline = Pipeline(manifest, engine, self.metrics)
        self.release_tried = True
        self.metrics.release.info({"release": manifest.release})

    async def open_session(self, request: NewSession, tenant: str = "") -> str:
        self.admission.check_room()
        session_id = secrets.token_hex(16)
        state = self.pipeline.new_scan(request.target, request.setup)
        await self.store.create(_key(session_id, tenant), state)
        self.metrics.sessions.labels(request.target).inc()
        return session_id

    async def close_session(self, session_id: str, tenant: str = "") -> None:
        self._saved_here.pop(key := _key(session_id, tenant), None)
        self.admission.leave(key)
        if not await self.store.delete(key):
            raise _no_such_session()

    async def exam(self, session_id: str, dates: Dates, tenant: str = "") -> Exam:
        """Returns the exam of the frames that a scan has kept so far."""
        state = (await self._load(_key(session_id, tenant))).state
        return await asyncio.to_thread(live_exam, state, self.manifest, dates)

    async def review_capture(self, session_id: str, review: CaptureReview, tenant: str = "") -> None:
        """Discards or keeps a frame that a scan has captured."""
        key = _key(session_id, tenant)
        for _ in range(5):  # a step may be saved in between
            session = await self._load(key)
            if (
                await self.store.replace(key, session.revision, reviewed(session.state, review, self.manifest))
                is not None
            ):
                self._saved_here.pop(key, None)
                return
        raise Conflict("concurrent_step", "The session kept changing. Send the call again.")

    async def step(self, session_id: str, packet: Packet, tenant: str = "", *, dropped: bool = False) -> Step:
        """Steps a session once for each packet, however often it is sent. A `dropped` frame is not looked at."""
        started = time.perf_counter()
        key = _key(session_id, tenant)
        with self.admitted("steps"), self.admission.seated(key, landmarks=packet.include.landmarks) as seat:
            if dropped:
                self.admission.note_drop(seat)
            advance = partial(self._advance, key, seat, packet, dropped, started)
            # If the packet follows the last one here, the save alone can show that no other replica came between.
            known = self._saved_here.pop(key, None)
            if known and _follows(packet, known.state) and (step := await advance(known)):
                return step
            if step := await advance(await self._load(key)):
                return step
            message = "The session changed meanwhile. Send one packet at a time."
            # The winner may have been an earlier try of this very packet.
            return self._repeated((await self._load(key)).state, packet, Conflict("concurrent_step", message))

    async def practise(self, key: str, step: Callable[[Pipeline], Result]) -> Result:
        """Runs a step of a virtual scan, which needs room as a real one does."""
        with self.admission.seated(key) as seat:
            started = time.monotonic()
            result = await asyncio.to_thread(step, self.pipeline)
            seat.charge(time.monotonic() - started, time.monotonic())
            return result

    async def is_ready(self) -> bool:
        if self.draining or not self.release_tried:
            return False
        return all(await asyncio.gather(asyncio.to_thread(self.pipeline.engine.is_ready), self.store.is_ready()))

    @contextmanager
    def admitted(self, kind: Work) -> Iterator[None]:
        if self._in_flight[kind] >= self._most[kind]:
            raise Overloaded("overloaded", f"The service is at its limit for {kind}: {self._most[kind]} at once.")
        self._in_flight[kind] += 1
        try:
            yield
        finally:
            self._in_flight[kind] -= 1

    async def _advance(
        self, key: str, seat: Seat, packet: Packet, dropped: bool, started: float, session: _Session
    ) -> Step | None:
        """None if the stored session was no longer `session` when the step was to be saved."""
        state = session.state
        pipeline = self.pipeline
        if packet.sequence <= state.sequence:
            message = f"The sequence number must be greater than {state.sequence}."
            return self._repeated(state, packet, Conflict("stale_sequence", message))
        if packet.acknowledged is not None and packet.acknowledged > state.sequence:
            state = state.restarted("state_lost").replace(timeline=state.timeline.replace(clock=None, before_jump=None))
        begun = pipeline.begin(state, Observation.of(packet, state.setup, dropped=dropped))
        step, state, _ = await self._finish(pipeline, begun, seat) if isinstance(begun, PendingStep) else begun
        state = replies.with_reply(state, packet, step)
        saving = time.perf_counter()
        revision = await self.store.replace(key, session.revision, state)
        self.metrics.time_stage("save", saving)
        if revision is None:
            return None
        self._saved_here[key] = _Session(revision, state)
        self.metrics.count_step(key, step, started)
        return step

    async def _finish(self, pipeline: Pipeline, pending: PendingStep, seat: Seat) -> StepResult:
        started = time.perf_counter()
        landmarks = pending.include.landmarks
        is_live = seat.claim_step()
        charge = partial(self.admission.charge, seat, landmarks=landmarks)
        batcher = self._landmarks_batcher if landmarks else self._batcher
        result = await batcher.finish(pipeline, pending, charge, is_live=is_live)
        if is_live and not landmarks:
            self.admission.note_latency(time.perf_counter() - started)
        return result

    async def _load(self, key: str) -> _Session:
        started = time.perf_counter()
        stored = await self.store.load(key)
        self.metrics.time_stage("load", started)
        if stored is None:
            self.admission.leave(key)
            raise _no_such_session()
        if isinstance(stored.state, ScanState):
            return _Session(stored.revision, stored.state)
        try:
            return _Session(stored.revision, ScanState.from_json(bytes(stored.state)))
        except ValueError:  # damaged, or written by a later version
            raise _no_such_session() from None

    def _repeated(self, state: ScanState, packet: Packet, otherwise: Conflict) -> Step:
        if (step := replies.recalled(state, packet, self.manifest.release)) is None:
            raise otherwise
        self.metrics.count_repeat()
        return step


def _follows(packet: Packet, state: ScanState) -> bool:
    return packet.sequence > state.sequence and state.sequence in (packet.sequence - 1, packet.acknowledged)


def _key(session_id: str, tenant: str) -> str:
    if not _SESSION_ID.fullmatch(session_id):
        raise _no_such_session()
    return tenant + session_id


def _no_such_session() -> NotFound:
    return NotFound("session_not_found", "The session does not exist, has expired, or its state was lost.")
