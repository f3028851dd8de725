"""Runs live steps on a few threads, and several at once through the models, which costs less for each."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from sonoguide.errors import Unavailable
from sonoguide.serving.limiter import Kind, Limiter, Permit
from sonoguide.step.pipeline import Pipeline, StepResult
from sonoguide.step.preparation import PendingStep
from sonoguide.timing import STEPS_PER_SECOND

_LINGER_SECONDS = 0.012  # While a batch is running, a step waits this long for others before it takes a free thread.
_TIMER_SECONDS = 0.001  # An event loop cannot wait for less.
_BURST_STEPS = 3  # A network bunches packets, so a live scanner may seem this far ahead.


class _Waiting(NamedTuple):
    pipeline: Pipeline
    pending: PendingStep
    answer: asyncio.Future[StepResult | Exception]
    queued_at: float
    is_live: bool
    kind: Kind


class Batcher:
    """A queue of steps. It runs a step at once when it is idle, and tells the limiter how long live steps wait.

    Only the event loop touches the queue, so it needs no lock.
    """

    def __init__(self, limiter: Limiter, threads: int, max_batch_size: int) -> None:
        self._limiter = limiter
        self._pool = ThreadPoolExecutor(threads, "step")
        self._threads = threads
        self._max_batch_size = max_batch_size
        self._running = 0
        self._recorded_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._waiting: deque[_Waiting] = deque()

    async def finish(self, pipeline: Pipeline, pending: PendingStep, permit: Permit) -> StepResult:
        """Runs a step. A scan that is sent faster than real time, such as a recording, waits behind live ones."""
        now = self._limiter.clock()
        if is_live := permit.due_at - now <= _BURST_STEPS / STEPS_PER_SECOND:
            permit.due_at = max(permit.due_at, now) + 1 / STEPS_PER_SECOND
        answer = asyncio.get_running_loop().create_future()
        place = sum(waiting.is_live for waiting in self._waiting) if is_live else len(self._waiting)
        self._waiting.insert(place, _Waiting(pipeline, pending, answer, now, is_live, permit.kind))
        self._hand_out()
        outcome = await answer
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _record_delay(self, now: float) -> None:
        """Reports how long the oldest live step has waited. Lingering counts, which keeps other threads in reserve."""
        if self._waiting and (oldest := self._waiting[0]).is_live:
            seconds = now - max(self._recorded_at, oldest.queued_at)
            self._limiter.record(now - seconds / 2 - oldest.queued_at, seconds, oldest.kind)  # Its mean in that time.
        self._recorded_at = now

    def _hand_out(self) -> None:
        if self._timer:
            self._timer.cancel()
        now = self._limiter.clock()
        self._record_delay(now)
        while self._waiting and self._running < self._threads:
            first = self._waiting[0]
            linger = first.queued_at + _LINGER_SECONDS - now
            if self._running and len(self._waiting) < self._max_batch_size and linger > _TIMER_SECONDS:
                self._timer = asyncio.get_running_loop().call_later(linger, self._hand_out)
                return
            batch: list[_Waiting] = []
            while self._waiting and len(batch) < self._max_batch_size and _go_together(self._waiting[0], first):
                batch.append(self._waiting.popleft())
            self._running += 1
            self._pool.submit(self._run, batch)

    def _run(self, batch: list[_Waiting]) -> None:
        try:
            outcomes = batch[0].pipeline.finish([waiting.pending for waiting in batch])
        except Exception as error:
            outcomes = [error] * len(batch)
        with suppress(RuntimeError):  # The loop has closed.
            batch[0].answer.get_loop().call_soon_threadsafe(self._deliver, batch, outcomes)

    def _deliver(self, batch: list[_Waiting], outcomes: list[StepResult | Exception]) -> None:
        answered = list(zip(batch, outcomes, strict=True))
        if isinstance(outcomes[0], Unavailable):  # Each batch would otherwise wait out its own timeout in turn.
            answered += [(waiting, outcomes[0]) for waiting in self._waiting]
            self._waiting.clear()
        self._running -= 1
        self._hand_out()
        for waiting, outcome in answered:
            if not waiting.answer.cancelled():
                waiting.answer.set_result(outcome)


def _go_together(one: _Waiting, other: _Waiting) -> bool:
    """A batch is of one release, and a live step does not wait for steps that are ahead of time."""
    return one.pipeline is other.pipeline and one.is_live == other.is_live
