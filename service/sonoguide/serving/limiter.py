"""Bounds a worker's load with two limits: one on how long live steps wait, and one on the bytes that it holds."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from cachetools import TTLCache

from sonoguide import limits
from sonoguide.errors import Overloaded
from sonoguide.telemetry.metrics import Metrics

_DECAY_SECONDS = 0.3  # The queue delay is a mean over about this long.
_MAX_LOAD = 4  # No delay counts as more than this many times the limit, so a burst or a stall is soon forgotten.
_SHED_LOAD = 30  # At this many times the limit, the scans in progress are about to lose frames.
_SHED_SECONDS = 2  # A stall's backlog clears sooner than this, so a stall turns no scan out.
_TURN_SECONDS = 0.2  # A new scan waits no longer than this for its turn, or its next frames would be late.
_CAUTIOUS_LOAD = 0.25  # A heavy scan, or one of a crowd, gets in only under this share of the limit.
_CROWD = 30  # So many new scans within `_DECAY_SECONDS` would fill the worker, and leave no reserve for costly steps.

# A heavy scan asks for landmarks or has very large frames. One of "sensors" has sent no frame yet.
Kind = Literal["heavy", "plain", "sensors"]
_MIN_SCANS: dict[Kind, int] = {"heavy": 2, "plain": 8, "sensors": 8}  # These get in however slow the machine is.


@dataclass
class Permit:
    """An admitted scan's right to send packets."""

    admitted_at: float
    kind: Kind
    seen_at: float = 0
    due_at: float = 0  # A live scanner would not make its next step before this.


class Limiter:
    """Admits new scans while the queue delay is under `max_delay`.

    All of its state fades or expires by the clock, so that no stall can leave it refusing for good.
    """

    def __init__(self, metrics: Metrics, max_delay: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._metrics = metrics
        self._max_delay = max_delay
        self._load = self._load_at = self._admit_at = self._shed_at = self._crowded_until = 0.0
        self._permits: TTLCache[str, Permit] = TTLCache(math.inf, ttl=30, timer=clock)
        self._tries: deque[float] = deque(maxlen=_CROWD)
        metrics.load.set_function(self.load)

    def load(self) -> float:
        """Returns the recent queue delay as a share of its limit."""
        return self._load * math.exp((self._load_at - self.clock()) / _DECAY_SECONDS)

    def record(self, delay: float, seconds: float, kind: Kind) -> None:
        """Notes that one kind's queue has had this delay for so many seconds. A lasting overload turns scans out."""
        now = self.clock()
        if (load := self.load()) < _MAX_LOAD / 2:
            self._shed_at = now + _SHED_SECONDS
        elif now > self._shed_at and delay > _SHED_LOAD * self._max_delay:
            self._shed_at = now + 0.1
            if spare := self._active("heavy")[_MIN_SCANS["heavy"] :] or self._active(kind)[_MIN_SCANS[kind] :]:
                self.leave(spare[-1])
                self._metrics.turned_out.inc()
        self._load = min(load + min(delay / self._max_delay, _MAX_LOAD) * seconds / _DECAY_SECONDS, _MAX_LOAD)
        self._load_at = now

    def check_room(self, kind: Kind = "plain") -> None:
        """Raises `Overloaded` if the load is too high for a new scan of this kind."""
        if self.load() >= 1 and not self._is_owed_room(kind):
            raise _no_room()

    @asynccontextmanager
    async def admitted(self, key: str, kind: Kind = "plain") -> AsyncIterator[Permit]:
        """Surrounds the work on each packet. A scan's first frame waits its turn. A new scan may be refused."""
        permit = self._permits.get(key)
        turn_at = None
        if permit is None and kind == "sensors":  # It costs too little to need a turn of its own.
            self.check_room(kind)
            permit = Permit(self.clock(), kind)
        elif permit is None or permit.kind == "sensors" != kind:
            await self._wait_for_turn(kind)
            permit = Permit(turn_at := self.clock(), kind)
        self._permits[key] = permit
        permit.seen_at = self.clock()
        permit.kind = permit.kind if kind == "sensors" else kind
        try:
            yield permit
        finally:
            # A scan takes a while to show in the delay, so the next waits several times as long as this packet took.
            if turn_at is not None:
                pause = (20 if self.clock() < self._crowded_until else 2) * (self.clock() - turn_at)
                self._admit_at = min(self.clock() + pause, self._admit_at)

    def leave(self, key: str) -> None:
        """Takes a scan's permit away."""
        self._permits.pop(key, None)

    async def _wait_for_turn(self, kind: Kind) -> None:
        """Scans get in at random, not in order. Those that came together would also step together, and queue."""
        deadline = self.clock() + _TURN_SECONDS
        if not self._is_owed_room(kind):
            self._tries.append(self.clock())
            if len(self._tries) == _CROWD and self.clock() - self._tries[0] < _DECAY_SECONDS:
                self._crowded_until = self.clock() + 1
            max_load = _CAUTIOUS_LOAD if kind == "heavy" or self.clock() < self._crowded_until else 1
            while self.load() < max_load and self.clock() < min(self._admit_at, deadline):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            if self.load() >= max_load or self.clock() < self._admit_at:
                raise _no_room()
        self._admit_at = self.clock() + 0.5  # Its first packet's end brings this forward.

    def _is_owed_room(self, kind: Kind) -> bool:
        """Returns whether a scan gets in whatever the load. Plain scans can use up the heavy ones' room too."""
        kinds: set[Kind] = {kind, "plain"} if kind == "heavy" else {kind}
        return all(len(self._active(each)) < _MIN_SCANS[each] for each in kinds)

    def _active(self, kind: Kind) -> list[str]:
        """Returns the scans of one kind that are sending now, oldest first."""
        since = self.clock() - _SHED_SECONDS
        permits = {key: each for key, each in self._permits.items() if each.kind == kind and each.seen_at > since}
        return sorted(permits, key=lambda key: permits[key].admitted_at)


def _no_room() -> Overloaded:
    return Overloaded("overloaded", "The service has no room for another scan. Try again, or another replica.")


class ByteBudget:
    """Bounds the bytes held for all senders, which are streams and requests. One that must wait is not read.

    No sender may hold more than it leaves free, so large ones cannot take all the room from small ones.
    """

    def __init__(self, max_bytes: int) -> None:
        self.total = 0
        self.first_reads = asyncio.Semaphore(limits.FIRST_READS_AT_ONCE)
        self._max_bytes = max_bytes
        self._held: Counter[object] = Counter()
        self._waiting: dict[object, tuple[int, asyncio.Future[None]]] = {}

    def fits(self, sender: object, size: int) -> bool:
        """Returns whether the sender may take so many more bytes now."""
        return self._held[sender] + size <= max(self._max_bytes - self.total - size, limits.SMALL_PACKET_BYTES)

    async def take(self, sender: object, size: int) -> None:
        """Waits until so many bytes fit, and counts them."""
        if self.fits(sender, size):
            self.add(sender, size)
        else:
            self._waiting[sender] = size, (granted := asyncio.get_running_loop().create_future())
            await granted

    def add(self, sender: object, size: int) -> None:
        """Counts bytes that are already here. A negative size frees them."""
        self._held[sender] += size
        self.total += size
        for waiter, (wanted, granted) in list(self._waiting.items()) if size < 0 else ():
            if not granted.cancelled() and self.fits(waiter, wanted):
                del self._waiting[waiter]
                self.add(waiter, wanted)
                granted.set_result(None)

    def leave(self, sender: object) -> None:
        """Frees all that the sender holds."""
        self._waiting.pop(sender, None)
        self.add(sender, -self._held[sender])
        del self._held[sender]
