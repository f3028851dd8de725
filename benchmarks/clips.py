"""A clip's speed against real time, and what it does to live scans."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.load import Trial, trial
from benchmarks.stacks import Stack
from benchmarks.workload import Workload
from sonoguide.messages import Clip


@dataclass(frozen=True)
class Analysis:
    minutes: float
    times_real_time: float
    cpu_ms: float  # a step
    memory_mb: float


async def analysis(stack: Stack, clip: Path) -> Analysis:
    """Times the analysis of one clip, including its upload."""
    cpu = stack.cpu_seconds()
    started = time.perf_counter()
    reply = await _uploaded(stack, clip)
    seconds = time.perf_counter() - started
    cpu = stack.cpu_seconds() - cpu
    steps = Clip.model_validate_json(reply).steps
    length = (steps[-1].time_us or 0) / 1e6
    return Analysis(length / 60, length / seconds, 1000 * cpu / len(steps), stack.memory_mb())


async def live_beside(stack: Stack, clip: Path, workload: Workload, sessions: int, seconds: float) -> Trial:
    upload = asyncio.create_task(_uploaded(stack, clip))
    found = await trial(stack, workload, sessions, seconds)
    if not upload.cancel():
        raise RuntimeError("The clip ended before the live scans did.")
    return found


async def _uploaded(stack: Stack, clip: Path) -> bytes:
    with clip.open("rb") as file:
        async with (
            aiohttp.ClientSession(stack.url, raise_for_status=True) as http,
            http.post("/v1/clips", data={"clip": file}) as response,
        ):
            return await response.read()
