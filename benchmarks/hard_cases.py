"""The overload run's stalls, streams of very large frames, and scanners without frames. Each returns if it passed."""

import asyncio
import io
import multiprocessing
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import httpx
import numpy as np
from tests.support import servers
from tests.support.scanners import Scanner, largest, outcomes, scanners, scanning

from benchmarks.load import P99_LIMIT_MS
from benchmarks.workload import Workload
from sonoguide import limits
from sonoguide.client import open_scan
from sonoguide.errors import SonoguideError
from sonoguide.imaging import frames
from sonoguide.messages import Frame, Packet
from sonoguide.timing import STEPS_PER_SECOND
from sonoguide.v1 import sonoguide_pb2 as pb

MEMORY_LIMIT_MB = 1000
RECOVERY_LIMIT_SECONDS = 3
_SETTLE_SECONDS = 5  # Every stream's first frame is read, whatever its size, and that holds up other scans.


@contextmanager
def default_service(folder: Path, *flags: str) -> Iterator[servers.Server]:
    """Starts a server with the default priority for jobs, and waits until its job process is warm."""
    with servers.service(folder, *flags, "--job-niceness", limits.JOB_NICENESS) as server:
        server.clip(clip=b"x")
        yield server


def fits_in_memory(server: servers.Server) -> bool:
    """Prints the sum of the peaks of the server and its job processes, and returns whether it is within the limit."""
    summed_mb = server.peak_mb()
    peak_mb = summed_mb - server.shared_mb()
    print(f"Peak memory: {peak_mb:.0f} MB, or {summed_mb:.0f} MB if shared libraries count in each process")
    return peak_mb < MEMORY_LIMIT_MB


def _stall(victim: str, stall_seconds: float, workload: Workload, folder: Path, _: int) -> bool:
    """Two scans ask for landmarks. Ten plain ones beside them use up the room that is always granted."""

    async def run() -> tuple[float, Counter[str]]:
        group = scanners(server, 2, _packet(workload, landmarks=True)) + scanners(server, 10, _packet(workload))
        async with _one_by_one(group):
            with (store if victim == "redis" else server).paused():
                await asyncio.sleep(stall_seconds)
            waited = await _seconds_to_get_in(server, workload)
            await asyncio.sleep(RECOVERY_LIMIT_SECONDS)
        return waited, outcomes(group)

    with (
        servers.redis(folder, servers.free_port()) as store,
        default_service(folder, "--redis-url", store.url) as server,
    ):
        waited, ended = asyncio.run(run())
        print(f"A new scan got in {waited:.2f} s after the stall. The running scans' packets: {dict(ended)}")
        return fits_in_memory(server) and waited < RECOVERY_LIMIT_SECONDS and not ended["overloaded"]


def _imu_only(workload: Workload, folder: Path, _: int) -> bool:
    async def run() -> tuple[float, Counter[str]]:
        async with _one_by_one(group := scanners(server, 56)):
            return await _seconds_to_get_in(server, workload), outcomes(group)

    with default_service(folder) as server:
        waited, ended = asyncio.run(run())
        print(f"A new scan got in after {waited:.2f} s. The others' packets: {dict(ended)}")
        return fits_in_memory(server) and waited < 1 and not ended["overloaded"]


def _large_frames(count: int, workload: Workload, folder: Path, seconds: int) -> bool:
    """A small scan comes first, and then streams of raw 4096 × 3072 frames that ignore every refusal."""

    async def run() -> tuple[Scanner, list[Counter[str]]]:
        async with _one_by_one(small := scanners(server, 1, _packet(workload))):
            send = partial(_send_large, str(server.http.base_url), server.grpc, workload.jpegs[0], count, seconds)
            return small[0], await asyncio.wrap_future(senders.submit(send))

    with default_service(folder) as server, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as senders:
        small, large = asyncio.run(run())
        fits = fits_in_memory(server)
    settled = small.latencies[-max(seconds - _SETTLE_SECONDS, 1) * STEPS_PER_SECOND :]
    p50, p99 = 1000 * np.percentile(settled, [50, 99])
    refused = sum(each["overloaded"] > 0 for each in large)
    print(f"{refused} of {count} streams were turned away. Their packets: {dict(sum(large, Counter()))}")
    print(f"The small scan: {dict(small.outcomes)}; at worst {1000 * max(small.latencies):.0f} ms")
    print(f"After the first {_SETTLE_SECONDS} s: p50 {p50:.0f} ms, p99 {p99:.0f} ms")
    return fits and refused > 0 and p99 < P99_LIMIT_MS


def _send_large(url: str, address: str, jpeg: bytes, count: int, seconds: int) -> list[Counter[str]]:
    """Runs in a process of its own, so that its copying does not delay the small scan's sender."""

    async def run() -> None:
        async with scanning(group):
            await asyncio.sleep(seconds)

    with httpx.Client(base_url=url, trust_env=False) as http:
        group = scanners(servers.Server(None, None, http, address), count, largest(frames.decode(io.BytesIO(jpeg))))  # type: ignore[arg-type]
        asyncio.run(run())
    return [scanner.outcomes for scanner in group]


def _packet(workload: Workload, *, landmarks: bool = False) -> pb.Packet:
    return pb.Packet(frame=pb.Frame(encoded=workload.jpegs[0]), include=pb.Include(landmarks=landmarks))


@asynccontextmanager
async def _one_by_one(group: list[Scanner]) -> AsyncIterator[None]:
    """Starts the scanners at different moments of a step, and lets them run for two seconds."""
    async with AsyncExitStack() as stack:
        for scanner in group:
            await stack.enter_async_context(scanning([scanner]))
            await asyncio.sleep(0.04)
        await asyncio.sleep(2)
        yield


async def _seconds_to_get_in(server: servers.Server, workload: Workload) -> float:
    started = time.monotonic()
    try:
        async with open_scan(server.grpc, retry_seconds=20) as scan:
            await scan.step(Packet(sequence=1, frame=Frame(time_us=0, encoded=workload.jpegs[0])))
            return time.monotonic() - started
    except SonoguideError:
        return float("inf")


CASES: dict[str, Callable[[Workload, Path, int], bool]] = {
    "redis-pause": partial(_stall, "redis", 10),
    "server-pause": partial(_stall, "server", 5),
    "12-large": partial(_large_frames, 12),
    "32-large": partial(_large_frames, 32),
    "imu-only": _imu_only,
}
