"""Runs long jobs over uploaded files, such as clips, in the time and memory that live scans leave."""

import asyncio
import contextvars
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Generic, TypeVar

from sonoguide import limits
from sonoguide.errors import stopping
from sonoguide.readers.pacing import between_chunks
from sonoguide.step.pipeline import Pipeline, StepResult
from sonoguide.step.preparation import PendingStep
from sonoguide.telemetry.metrics import Metrics

Event = TypeVar("Event")
Job = Callable[[Pipeline], Iterator[Event | None]]  # None is no event, only a chance to pause or stop

_TURN_SECONDS = 0.005


class _Abandoned(Exception):
    """Unwinds a job whose events nobody waits for."""


class _Place:
    """A job's place among the others."""

    def __init__(self) -> None:
        self.pixels = 0  # of the frames that it is decoding
        self.is_abandoned = False


class _Turns:
    """Lets a few jobs' threads work at a time, in rotation."""

    def __init__(self, at_once: int, rest_after: Callable[[float], float]) -> None:
        self._at_once = at_once
        self._rest_after = rest_after
        self._changed = threading.Condition()
        self._places: set[_Place] = set()
        self._waiting: list[_Place] = []
        self._working_since: dict[_Place, float] = {}
        self._rest_until = 0.0

    def take(self, place: _Place) -> None:
        with self._changed:
            self._places.add(place)
            self._waiting.append(place)
            try:
                while not place.is_abandoned:
                    rest = self._rest_until - time.monotonic()
                    if rest <= 0 and self._is_next(place):
                        place.pixels = place.pixels or limits.FRAME_PIXELS  # the worst, until its first frame
                        self._working_since[place] = time.monotonic()
                        return
                    self._changed.wait(rest if rest > 0 else None)
                raise _Abandoned
            finally:
                self._waiting.remove(place)
                self._changed.notify_all()

    def give_back(self, place: _Place) -> None:
        with self._changed:
            if (since := self._working_since.pop(place, None)) is not None:
                now = time.monotonic()
                self._rest_until = max(self._rest_until, now) + self._rest_after(now - since)
                self._changed.notify_all()

    def share(self, place: _Place) -> None:
        """Lets others in, unless the turn has only just begun."""
        if time.monotonic() - self._working_since.get(place, 0) > _TURN_SECONDS:
            self.give_back(place)
            self.take(place)

    def abandon(self, place: _Place) -> None:
        with self._changed:
            place.is_abandoned = True
            self._changed.notify_all()

    def leave(self, place: _Place) -> None:
        with self._changed:
            self._places.discard(place)
            self._changed.notify_all()

    def _is_next(self, place: _Place) -> bool:
        has_room = len(self._working_since) < self._at_once
        return has_room and place is next(filter(self._fits, self._waiting), None)

    def _fits(self, place: _Place) -> bool:
        """Any turn may open a larger file. The job with the largest frames always goes on, so that memory is freed."""
        others = [other.pixels for other in self._places if other is not place]
        return sum(others) < limits.PIXELS_IN_CLIPS or place.pixels >= max(others)


class _WatchedPipeline(Pipeline):
    """Learns the size of a job's frames, whatever files they come from."""

    def __init__(self, pipeline: Pipeline, metrics: Metrics, place: _Place) -> None:
        super().__init__(pipeline.manifest, pipeline.engine, metrics)
        self._place = place

    def finish(self, batch: Sequence[PendingStep]) -> list[StepResult | Exception]:
        results = super().finish(batch)
        for result in results:
            if isinstance(result, StepResult) and result.state.crop:
                width, height = result.state.crop.frame
                self._place.pixels = width * height
        return results


class _Worker(Generic[Event]):
    """The side of a job that runs on its own thread."""

    def __init__(self, start: Callable[[], Iterator[Event | None]], turns: _Turns, place: _Place) -> None:
        self._events = self._started(start)
        self._turns = turns
        self._place = place
        self._thread: int | None = None

    def next_event(self) -> Event | None:
        """None at the end."""
        self._thread = threading.get_ident()
        self._turns.take(self._place)
        try:
            for event in self._events:
                if event is not None:
                    return event
                self._pause()
            return None
        finally:
            self._turns.give_back(self._place)

    def close(self) -> None:
        try:
            self._events.close()
        finally:
            self._turns.leave(self._place)

    def _started(self, start: Callable[[], Iterator[Event | None]]) -> Generator[Event | None, None, None]:
        between_chunks.set(self._pause)
        yield from start()

    def _pause(self) -> None:
        if self._place.is_abandoned:
            raise _Abandoned
        if threading.get_ident() == self._thread:  # a thread that reads ahead stops when this one does
            self._turns.share(self._place)


class Jobs:
    def __init__(self, at_once: int, rest_after: Callable[[float], float], metrics: Metrics) -> None:
        self._turns = _Turns(at_once, rest_after)
        self._metrics = metrics
        self._awaited: set[asyncio.Future[object]] = set()
        self._is_stopped = False

    async def run(self, job: Job[Event], pipeline: Pipeline) -> AsyncGenerator[Event, None]:
        """Closing this generator, or cancelling its reader, ends the job at its next pause."""
        place = _Place()
        worker = _Worker(partial(job, _WatchedPipeline(pipeline, self._metrics, place)), self._turns, place)
        thread = ThreadPoolExecutor(1, "job")
        context = contextvars.copy_context()
        try:
            while (event := await self._on(thread, partial(context.run, worker.next_event))) is not None:
                yield event
        finally:
            self._turns.abandon(place)
            thread.submit(context.run, worker.close)
            thread.shutdown(wait=False)

    def stop(self) -> None:
        """Fails every job, now and from now on, while its client can still be told why."""
        self._is_stopped = True
        for awaited in self._awaited:
            awaited.cancel()

    async def _on(self, thread: ThreadPoolExecutor, work: Callable[[], Event | None]) -> Event | None:
        if self._is_stopped:
            raise stopping()
        awaited = asyncio.get_running_loop().run_in_executor(thread, work)
        self._awaited.add(awaited)  # type: ignore[arg-type]
        try:
            return await awaited
        except asyncio.CancelledError:
            if self._is_stopped and not ((task := asyncio.current_task()) and task.cancelling()):
                raise stopping() from None
            raise
        finally:
            self._awaited.discard(awaited)
