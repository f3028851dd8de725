"""Reads a stream ahead of its answers, so that the newest frame can win when the service falls behind."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cachetools import LRUCache

from sonoguide import limits
from sonoguide.step.timeline import BREAK_US
from sonoguide.timing import STEP_US

Request = TypeVar("Request")

_PATIENCE_SECONDS = STEP_US / 1e6


@dataclass
class Arrival(Generic[Request]):
    request: Request
    session_id: str
    frame_us: int | None
    size: int
    at: float = field(default_factory=time.monotonic)


class Backlog(Generic[Request]):
    """When it is full it stops reading, and the transport's flow control holds the sender back."""

    def __init__(self) -> None:
        self._waiting: deque[Arrival[Request]] = deque()
        self._bytes = 0
        self._arrived = asyncio.Event()
        self._taken = asyncio.Event()
        # For each session: its latest frame, and the moment at which its clock would have read zero.
        self._clocks: LRUCache[str, tuple[int, float]] = LRUCache(limits.PACKETS_WAITING)

    async def through(
        self, arrivals: AsyncIterator[Arrival[Request]]
    ) -> AsyncGenerator[tuple[Arrival[Request], bool], None]:
        """Yields every request in order, and whether its frame is to be dropped."""
        reader = asyncio.create_task(self._read(arrivals))
        reader.add_done_callback(lambda _: self._arrived.set())
        try:
            while self._waiting or not reader.done():
                if not self._waiting:
                    self._arrived.clear()
                    await self._arrived.wait()
                    continue
                arrival = self._waiting.popleft()
                self._bytes -= arrival.size
                self._taken.set()
                yield arrival, self._is_late(arrival) and self._has_newer_frame(arrival)
            await reader
        finally:
            reader.cancel()

    async def _read(self, arrivals: AsyncIterator[Arrival[Request]]) -> None:
        async for arrival in arrivals:
            while len(self._waiting) >= limits.PACKETS_WAITING or self._bytes >= limits.BYTES_WAITING:
                arrival.at = self._waiting[-1].at  # it has been waiting in the transport
                self._taken.clear()
                await self._taken.wait()
            self._waiting.append(arrival)
            self._bytes += arrival.size
            self._arrived.set()

    def _is_late(self, arrival: Arrival[Request]) -> bool:
        """By the sender's clock too, so that a recording sent faster than it was made loses nothing."""
        if arrival.frame_us is None:
            return False
        latest_us, origin = self._clocks.get(arrival.session_id, (None, 0.0))
        if latest_us is None or abs(arrival.frame_us - latest_us) > BREAK_US:
            origin = arrival.at - arrival.frame_us / 1e6
        self._clocks[arrival.session_id] = arrival.frame_us, origin
        return time.monotonic() - max(arrival.at, origin + arrival.frame_us / 1e6) > _PATIENCE_SECONDS

    def _has_newer_frame(self, arrival: Arrival[Request]) -> bool:
        return any(other.session_id == arrival.session_id and other.frame_us is not None for other in self._waiting)
