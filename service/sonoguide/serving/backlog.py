"""Reads a stream ahead of its answers, so that the newest frame can win when the service falls behind."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cachetools import LRUCache

from sonoguide import limits
from sonoguide.serving import runtime
from sonoguide.serving.limiter import ByteBudget
from sonoguide.step.timeline import BREAK_US
from sonoguide.timing import STEP_US

Request = TypeVar("Request")

_QUIET_SECONDS = 1  # A stream that has sent nothing for this long needs no room kept for it.


@dataclass
class Arrival(Generic[Request]):
    """A request that has been read from a stream."""

    request: Request
    session_id: str
    frame_us: int | None
    size: int
    at: float = field(default_factory=time.monotonic)


class Backlog(Generic[Request]):
    """One stream's requests. When they have no room it stops reading, and flow control holds the sender back.

    No variable keeps a request once it is answered, since a waiting stream would hold it outside the budget.
    """

    def __init__(self, budget: ByteBudget) -> None:
        self._budget = budget
        self._waiting: deque[Arrival[Request]] = deque()
        self._places = asyncio.Semaphore(limits.PACKETS_WAITING)
        self._arrived = asyncio.Event()
        self._may_read = asyncio.Event()
        self._reserved = 0
        self._read_at = 0.0
        # For each session: its latest frame's time, and the moment at which its clock would have read zero.
        self._clocks: LRUCache[str, tuple[int, float]] = LRUCache(limits.PACKETS_WAITING)

    async def serve(
        self,
        read: Callable[[], Awaitable[Arrival[Request] | None]],
        answer: Callable[[Arrival[Request], bool], Awaitable[None]],
    ) -> None:
        """Answers each request in order until `read` returns None. `answer` is told whether to drop the frame."""
        reader = asyncio.create_task(self._read_all(read))
        reader.add_done_callback(lambda _: self._arrived.set())
        try:
            await self._take_turn_to_start()
            while self._waiting or not reader.done():
                if self._waiting:
                    await self._answer_next(answer)
                else:
                    self._arrived.clear()
                    await self._arrived.wait()
            await reader
        finally:
            self._waiting.clear()
            reader.cancel()
            reader.add_done_callback(lambda _: self._budget.leave(self))

    def pause(self, seconds: float) -> None:
        """Puts off the next read."""
        self._read_at = max(self._read_at, time.monotonic()) + seconds

    async def _take_turn_to_start(self) -> None:
        """Lets the reader start when its turn comes, and keeps that turn until the first message has arrived.

        That message's size is unknown, so the byte budget cannot keep room for it.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_QUIET_SECONDS), self._budget.first_reads:
                self._may_read.set()
                await self._arrived.wait()
        self._may_read.set()

    async def _answer_next(self, answer: Callable[[Arrival[Request], bool], Awaitable[None]]) -> None:
        arrival = self._waiting.popleft()
        await answer(arrival, self._is_late(arrival) and self._has_newer_frame(arrival))
        self._places.release()
        self._budget.add(self, -arrival.size)

    async def _read_all(self, read: Callable[[], Awaitable[Arrival[Request] | None]]) -> None:
        """A message's size is known only once it is here, so each read reserves as much as recent ones took."""
        expected = 0
        arrived_at = 0.0
        await self._may_read.wait()
        while True:
            if (pause := self._read_at - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            is_held_back = self._places.locked() or not self._budget.fits(self, expected)
            await self._places.acquire()
            await self._budget.take(self, expected)
            self._reserved = expected
            lapse = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._free_reserved)
            try:
                if (arrival := await read()) is None:
                    return
            finally:
                lapse.cancel()
            self._budget.add(self, arrival.size - self._reserved)
            self._reserved = 0
            if arrival.size > expected + limits.HEAVY_FRAME_BYTES:
                runtime.release_free_memory()  # The many small blocks in which it came would otherwise be kept.
            # One that was held back has been waiting in the transport.
            arrived_at = arrival.at = arrived_at if is_held_back else arrival.at
            expected = max(arrival.size, expected // 2)
            self._waiting.append(arrival)
            self._arrived.set()
            del arrival

    def _free_reserved(self) -> None:
        self._budget.add(self, -self._reserved)
        self._reserved = 0

    def _is_late(self, arrival: Arrival[Request]) -> bool:
        """Checks the sender's clock too, so that a recording sent faster than it was made loses nothing."""
        if arrival.frame_us is None:
            return False
        latest_us, origin = self._clocks.get(arrival.session_id, (None, 0.0))
        if latest_us is None or abs(arrival.frame_us - latest_us) > BREAK_US:
            origin = arrival.at - arrival.frame_us / 1e6
        self._clocks[arrival.session_id] = arrival.frame_us, origin
        return time.monotonic() - max(arrival.at, origin + arrival.frame_us / 1e6) > STEP_US / 1e6

    def _has_newer_frame(self, arrival: Arrival[Request]) -> bool:
        return any(other.session_id == arrival.session_id and other.frame_us is not None for other in self._waiting)
