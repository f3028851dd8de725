"""A worker and its scanners in made-up time. The limiter and the queues are the real ones; the CPU is a model."""

import asyncio
import random
import selectors
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from sonoguide import limits
from sonoguide.errors import Overloaded
from sonoguide.serving.batching import Batcher
from sonoguide.serving.limiter import Limiter
from sonoguide.telemetry.metrics import Metrics

STEP = 1 / 6
# With these costs a core is full at 70 scans, and a batch of eight costs about a third less for each step.
BATCH_SECONDS = 0.0011
PLAIN_SECONDS = 0.0022
LANDMARKS_SECONDS = 0.016


class FakeTimeLoop(asyncio.SelectorEventLoop):
    """An event loop whose clock jumps to its next timer."""

    def __init__(self):
        self.now = 100.0
        selector = selectors.DefaultSelector()
        selector.select = self._skip
        super().__init__(selector)

    def _skip(self, seconds):
        self.now += seconds
        return []

    def _write_to_self(self):
        pass  # No other thread needs to wake this loop.

    def time(self):
        return self.now


@dataclass
class Scanner:
    """Sends at 6 Hz without waiting. While it is refused, it tries again every `retry` seconds."""

    start: float
    extra_costs: dict = field(default_factory=dict)  # Some of its steps, by number, cost so much more.
    heavy_from: float = float("inf")  # From then on, its steps cost `heavy_cost`.
    heavy_cost: float = LANDMARKS_SECONDS
    retry: float = 1
    starts_without_frame: bool = False
    admitted_at: float | None = None
    turned_out: int = 0
    refusals: int = 0
    steps: list = field(default_factory=list)  # When each frame was made, and its latency, or inf if it was dropped.


class Worker:
    """`speed` gives the machine's speed at each moment. Running batches share the `cores` equally."""

    def __init__(self, seed=0, cores=1, speed=lambda _: 1, stall=(0, 0)):
        self.rng = random.Random(seed)
        self.loop = FakeTimeLoop()
        self.limiter = Limiter(Metrics(), limits.QUEUE_DELAY_MS / 1000, self.loop.time)
        self.queues = [Batcher(self.limiter, cores, limits.BATCH_SIZE), Batcher(self.limiter, max(cores // 2, 1), 1)]
        for queue in self.queues:
            queue._pool = SimpleNamespace(submit=self._submit)
        self.pipeline = SimpleNamespace(finish=list)
        self.cores = cores
        self.speed = speed
        self.stall = stall  # The whole process is paused from the first time until the second.
        self.running = []
        self.updated_at = 0
        self.timer = None

    @property
    def now(self):
        return self.loop.now - 100

    def group(self, number, start, spread=STEP, **options):
        return [Scanner(start + spread * self.rng.random(), **options) for _ in range(number)]

    def play(self, scanners, seconds):
        async def everyone():
            self.loop.call_later(self.stall[0], self._pause)
            await asyncio.gather(*(self._scan(scanner, seconds) for scanner in scanners))

        try:
            self.loop.run_until_complete(everyone())
        finally:
            self.loop.close()

    def _pause(self):
        self.loop.now += self.stall[1] - self.stall[0]

    async def _scan(self, scanner, end):
        due = scanner.start
        is_in = False
        if scanner.starts_without_frame:
            await asyncio.sleep(due - STEP - self.now)
            with suppress(Overloaded):
                async with self.limiter.admitted(str(id(scanner)), "sensors"):
                    pass
        while due < end:
            await asyncio.sleep(due - self.now)
            is_heavy = due >= scanner.heavy_from
            try:
                async with self.limiter.admitted(str(id(scanner)), "heavy" if is_heavy else "plain") as permit:
                    latency = float("inf")
                    if self.now - due < STEP or not is_in:
                        cost = scanner.heavy_cost if is_heavy else PLAIN_SECONDS
                        cost += scanner.extra_costs.get(len(scanner.steps), 0)
                        await self.queues[is_heavy].finish(self.pipeline, cost, permit)
                        latency = self.now - due
            except Overloaded:
                scanner.refusals += 1
                scanner.turned_out += is_in
                is_in = False
                due = max(due + scanner.retry, self.now)
                continue
            if is_in:
                scanner.steps.append((due, latency))
            scanner.admitted_at = scanner.admitted_at or self.now
            is_in = True
            due += STEP

    def _submit(self, run, batch):
        work = (BATCH_SECONDS + sum(waiting.pending for waiting in batch)) * self.rng.lognormvariate(-0.02, 0.2)
        self._advance()
        self.running.append([work, run, batch])
        self._advance()

    def _rate(self):
        # Threads also wait for the interpreter's lock, so a second core adds less than the first.
        cores = 1 + 0.5 * (min(len(self.running), self.cores) - 1)
        return self.speed(self.now) * cores / max(len(self.running), 1)

    def _advance(self):
        done = (self.now - self.updated_at) * self._rate()
        self.updated_at = self.now
        for each in self.running:
            each[0] -= done
        for _, run, batch in (each for each in self.running if each[0] < 1e-7):
            self.loop.call_soon(run, batch)
        self.running = [each for each in self.running if each[0] >= 1e-7]
        if self.timer:
            self.timer.cancel()
        if self.running:
            self.timer = self.loop.call_later(min(each[0] for each in self.running) / self._rate(), self._advance)


def admitted(scanners):
    return sum(scanner.admitted_at is not None for scanner in scanners)


def cores_used(scanners):
    """Returns how much of a core the admitted scans' steps need."""
    costs = (each.heavy_cost if each.heavy_from == 0 else PLAIN_SECONDS for each in scanners if each.admitted_at)
    return sum(costs) / STEP


def latencies(scanners, since=0):
    """Returns the latency of every frame that was made since then, with inf for one that was dropped."""
    return np.array([latency for scanner in scanners for due, latency in scanner.steps if due >= since])


def p99(scanners, since=0):
    return np.percentile(latencies(scanners, since), 99, method="higher")
