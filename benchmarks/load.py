"""Open-loop load: every packet has a time at which it is due, and its latency counts from then."""

import asyncio
import gc
import math
import random
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from benchmarks.bare import bare_cost
from benchmarks.senders import Link
from benchmarks.stacks import Stack
from benchmarks.workload import Workload
from sonoguide.timing import STEPS_PER_SECOND

P99_LIMIT_MS = 100
_WARM_UP_SECONDS = 1.5
_PATIENCE_SECONDS = 2
_BARE_STEPS = 120
_STARTS = 10  # sessions start at this many places in the sweep, so a trial's share of costly steps is always the same


@dataclass(frozen=True)
class Trial:
    sessions: int
    p50_ms: float
    p99_ms: float
    lost: int  # dropped, refused or unanswered
    cpu_ms: float  # a step, in all of the stack's processes
    generator_cpu_ms: float
    advised: float  # the share of steps with advice, which cost the most
    memory_mb: float
    bare_ms: float  # just before, since a shared machine's speed drifts

    @property
    def times_bare(self) -> float:
        return self.cpu_ms / self.bare_ms

    @property
    def held(self) -> bool:
        return self.p99_ms < P99_LIMIT_MS and not self.lost


async def trial(
    stack: Stack, workload: Workload, sessions: int, seconds: float, hertz: int = STEPS_PER_SECOND, slowdown: float = 1
) -> Trial:
    """Runs sessions against a stack. With a `slowdown`, packets leave that many times slower than real time."""
    interval = slowdown / hertz
    spread = max(slowdown / STEPS_PER_SECOND, 1)
    length = spread + _WARM_UP_SECONDS + seconds
    plays = [
        list(map(stack.sender.encode, workload.packets(hertz, math.ceil(length / interval), start / _STARTS)))
        for start in range(min(sessions, _STARTS))
    ]
    bare_ms = bare_cost(workload.jpegs, _BARE_STEPS).cpu_ms
    answers: list[list[tuple[float, bytes]]] = [[] for _ in range(sessions)]
    async with AsyncExitStack() as links:
        opened = [await links.enter_async_context(stack.sender.connect()) for _ in range(sessions)]
        rng = random.Random(0)
        start = time.perf_counter() + 0.3
        schedules = [np.arange(start + rng.uniform(0, spread), start + length, interval).tolist() for _ in opened]
        gc.disable()  # a pause here would be counted against the server
        scans = [asyncio.create_task(_scan(*each)) for each in zip(cycle(plays), opened, schedules, answers)]
        first = start + length - seconds
        last = start + length
        await asyncio.sleep(first - time.perf_counter())
        before = stack.cpu_seconds(), time.process_time()
        await asyncio.sleep(last - time.perf_counter())
        cpu, generator_cpu = np.subtract((stack.cpu_seconds(), time.process_time()), before).tolist()
        await asyncio.wait(scans, timeout=_PATIENCE_SECONDS)
        memory_mb = stack.memory_mb()
        for scan in scans:
            scan.cancel()
        await asyncio.gather(*scans, return_exceptions=True)
        gc.enable()

    latencies = []
    lost = 0
    steps = []
    for schedule, received in zip(schedules, answers, strict=True):
        lost += len(schedule) - len(received)
        for due, (answered, reply) in zip(schedule, received, strict=False):
            step = stack.sender.decode(reply)
            latencies += [1000 * (answered - due)] * (due >= first)
            lost += due >= first and (step is None or step.dropped)
            steps += [step] if step and not step.skipped and first <= answered < last else []
    if not steps:
        raise RuntimeError("The stack answered no step.")
    p50, p99 = np.percentile(latencies or [1000 * _PATIENCE_SECONDS], [50, 99]).tolist()
    advised = sum(step.probe is not None and step.probe.status == "ok" for step in steps)
    each = 1000 / len(steps)
    return Trial(sessions, p50, p99, lost, cpu * each, generator_cpu * each, advised / len(steps), memory_mb, bare_ms)


async def _scan(
    packets: Sequence[bytes], link: Link, schedule: Sequence[float], answers: list[tuple[float, bytes]]
) -> None:
    async def send() -> None:
        for due, packet in zip(schedule, packets, strict=False):
            await asyncio.sleep(due - time.perf_counter())
            await link.send(packet)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(send())
        for _ in schedule:
            reply = await link.receive()
            answers.append((time.perf_counter(), reply))
