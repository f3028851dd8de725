"""Runs live steps on a few threads, and several at once through the models, which costs less for each."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from sonoguide.errors import Unavailable
from sonoguide.step.pipeline import Pipeline, StepResult
from sonoguide.step.preparation import PendingStep

_MAX_BATCH_SIZE = 8  # more would save little, and every step of a batch waits for the last
_LINGER_SECONDS = 0.012
_TIMER_SECONDS = 0.001  # an event loop can wait no less


class Cost(NamedTuple):
    """A step's share of the time for which its batch held a thread."""

    seconds: float
    cpu_seconds: float


class _Waiting(NamedTuple):
    pipeline: Pipeline
    pending: PendingStep
    answer: asyncio.Future[StepResult | Exception]
    lingers_until: float
    is_live: bool
    charge: Callable[[Cost], None]

    def goes_with(self, other: "_Waiting") -> bool:
        """A batch is of one release. Landmarks take several steps' time, so a step that wants them goes alone."""
        return (
            self.pipeline is other.pipeline
            and self.is_live == other.is_live
            and not (self.pending.include.landmarks or other.pending.include.landmarks)
        )


class Batcher:
    """An idle service runs a step at once. A busy one lets it wait a moment for others.

    Only the event loop touches the queue, so it needs no lock.
    """

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "step")
        self._threads = threads
        self._running = 0
        self._timer: asyncio.TimerHandle | None = None
        self._waiting: deque[_Waiting] = deque()

    async def finish(
        self, pipeline: Pipeline, pending: PendingStep, charge: Callable[[Cost], None], *, is_live: bool
    ) -> StepResult:
        """Live steps go before those that are ahead of time."""
        answer = asyncio.get_running_loop().create_future()
        place = sum(waiting.is_live for waiting in self._waiting) if is_live else len(self._waiting)
        lingers_until = time.monotonic() + _LINGER_SECONDS
        self._waiting.insert(place, _Waiting(pipeline, pending, answer, lingers_until, is_live, charge))
        self._hand_out()
        outcome = await answer
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _hand_out(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._waiting and self._running < self._threads:
            patience = self._waiting[0].lingers_until - time.monotonic()
            if self._running and len(self._waiting) < _MAX_BATCH_SIZE and patience > _TIMER_SECONDS:
                self._timer = asyncio.get_running_loop().call_later(patience, self._hand_out)
                return
            batch = [self._waiting.popleft()]
            while self._waiting and len(batch) < _MAX_BATCH_SIZE and self._waiting[0].goes_with(batch[0]):
                batch.append(self._waiting.popleft())
            self._running += 1
            self._pool.submit(self._run, batch)

    def _run(self, batch: list[_Waiting]) -> None:
        started = time.perf_counter()
        cpu_started = time.thread_time()
        try:
            outcomes = batch[0].pipeline.finish([waiting.pending for waiting in batch])
        except Exception as error:
            outcomes = [error] * len(batch)
        cost = Cost((time.perf_counter() - started) / len(batch), (time.thread_time() - cpu_started) / len(batch))
        with suppress(RuntimeError):  # the loop has closed
            batch[0].answer.get_loop().call_soon_threadsafe(self._deliver, batch, outcomes, cost)

    def _deliver(self, batch: list[_Waiting], outcomes: list[StepResult | Exception], cost: Cost) -> None:
        answered = list(zip(batch, outcomes, strict=True))
        if isinstance(outcomes[0], Unavailable):  # each batch would otherwise wait out its own timeout in turn
            answered += [(waiting, outcomes[0]) for waiting in self._waiting]
            self._waiting.clear()
        else:
            for waiting in batch:
                waiting.charge(cost)
        self._running -= 1
        self._hand_out()
        for waiting, outcome in answered:
            if not waiting.answer.cancelled():
                waiting.answer.set_result(outcome)
