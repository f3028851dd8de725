"""Overloads a service in several ways, and fails unless the scans that it admitted go on well, within its memory.

python -m benchmarks.overload --data DATA [CASE ...]

The case `crowd` sends three times as many scanners as the service holds, with clips and bad requests beside them.
The others are in `hard_cases.py`. Each case gets a server of its own.
"""

import argparse
import asyncio
import gc
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import httpx
import numpy as np
from joblib import cpu_count
from tests.support import scans

from benchmarks import senders
from benchmarks.hard_cases import CASES, default_service, fits_in_memory
from benchmarks.load import P99_LIMIT_MS
from benchmarks.workload import Workload
from sonoguide.messages import Include
from sonoguide.timing import STEPS_PER_SECOND
from sonoguide.v1 import sonoguide_pb2 as pb

_HELD_PER_CORE = 30  # about half of what a lone core holds
_EARLY_SCANS = 10
_LEAD_SECONDS = 3  # before the crowd comes
_LANDMARKS_EVERY = 8  # of the crowd's scanners
_RETRY_STEPS = STEPS_PER_SECOND  # a refused scanner tries again after a second


@dataclass
class _Scanner:
    link: senders.Link
    packets: Sequence[bytes]
    start: float
    latencies: list[float] = field(default_factory=list)  # in seconds, from its admission on
    replies: list[bytes] = field(default_factory=list)
    refusals: int = 0

    async def scan(self) -> None:
        """Until it is admitted it sends one packet at a time. Then each leaves when it is due, answered or not."""
        schedule = [self.start + number / STEPS_PER_SECOND for number in range(len(self.packets))]
        for first in range(0, len(schedule), _RETRY_STEPS):
            await self._send([schedule[first]], [self.packets[first]])
            if pb.ScanResponse.FromString(await self.link.receive()).HasField("step"):
                break
            self.refusals += 1
        else:
            return
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send(schedule[first + 1 :], self.packets[first + 1 :]))
            for due in schedule[first + 1 :]:
                self.replies.append(await self.link.receive())
                self.latencies.append(time.perf_counter() - due)

    async def _send(self, schedule: Sequence[float], packets: Sequence[bytes]) -> None:
        for due, packet in zip(schedule, packets, strict=True):
            await asyncio.sleep(due - time.perf_counter())
            await self.link.send(packet)


async def _scan(sender: senders.Sender, workload: Workload, count: int, seconds: int) -> list[_Scanner]:
    """Every session is opened before any sends, so that none can be refused at the door."""
    packets = workload.packets(STEPS_PER_SECOND, (_LEAD_SECONDS + seconds) * STEPS_PER_SECOND)
    plain = [sender.encode(packet) for packet in packets]
    costly = [sender.encode(packet.model_copy(update={"include": Include(landmarks=True)})) for packet in packets]
    rng = random.Random(0)
    async with AsyncExitStack() as stack:
        links = [await stack.enter_async_context(sender.connect()) for _ in range(count)]
        start = time.perf_counter() + 0.3
        scanners = [_Scanner(link, plain, start + rng.random()) for link in links[:_EARLY_SCANS]]
        for number, link in enumerate(links[_EARLY_SCANS:]):
            sent = (plain if number % _LANDMARKS_EVERY else costly)[: seconds * STEPS_PER_SECOND]
            scanners.append(_Scanner(link, sent, start + _LEAD_SECONDS + rng.random()))
        gc.disable()  # a pause here would be counted against the server
        async with asyncio.timeout(_LEAD_SECONDS + seconds + 30):
            await asyncio.gather(*(scanner.scan() for scanner in scanners))
        gc.enable()
    return scanners


def _disturb(url: str, address: str, clip: Path, seconds: float) -> Counter[str]:
    """Runs in a process of its own, and counts how each kind of request ended."""
    ends_at = time.monotonic() + seconds
    huge_frames = clip.with_name("huge.mp4").read_bytes()
    flood = _as_packet(pb.Packet(imu=[pb.ImuSample(orientation=pb.Quaternion(w=1))]).SerializeToString() * 1_500_000)
    sample = b'{"time_us":0,"orientation":{"w":1,"x":0,"y":0,"z":0}}'

    def post(path: str, **content: Any) -> str:
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=max(ends_at - time.monotonic(), 1)) as http:
                return str(http.post(path, **content).status_code)
        except httpx.TimeoutException:
            return "still running at the end"

    def post_samples(count: int) -> Callable[[], str]:
        body = b'{"sequence":1,"imu":[%b]}' % b",".join([sample] * count)
        path = f"/v1/sessions/{'0' * 32}/steps"
        return partial(post, path, content=body, headers={"content-type": "application/json"})

    def stream_flood() -> str:
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            scan: Any = channel.stream_stream("/sonoguide.v1.ScanService/Scan")
            (reply,) = scan(iter([flood]))
        return pb.ScanResponse.FromString(reply).error.code

    def repeat(name: str, send: Callable[[], str]) -> list[str]:
        outcomes = []
        while time.monotonic() < ends_at:
            outcomes.append(f"{name}: {send()}")
            time.sleep(2)
        return outcomes

    kinds = [
        ("A 720p clip", partial(post, "/v1/clips", files={"clip": clip.read_bytes()})),
        *[("A clip of 4096 × 3072", partial(post, "/v1/clips", files={"clip": huge_frames}))] * 6,
        ("A file that is no clip", partial(post, "/v1/clips", files={"clip": bytes(2**20)})),
        ("500,000 samples over REST", post_samples(500_000)),
        ("10,000 samples for no session", post_samples(10_000)),
        ("1,500,000 samples over gRPC", stream_flood),
    ]
    with ThreadPoolExecutor(len(kinds)) as pool:
        return Counter(outcome for outcomes in pool.map(lambda kind: repeat(*kind), kinds) for outcome in outcomes)


def _as_packet(fields: bytes) -> bytes:
    """A `ScanRequest` around a packet's serialised fields. A frame's `encoded` has the same number and wire type."""
    return pb.Frame(encoded=fields).SerializeToString()


def _report(title: str, scanners: Sequence[_Scanner], sender: senders.Sender) -> bool:
    admitted = [scanner for scanner in scanners if scanner.replies]
    steps = [sender.decode(reply) for scanner in admitted for reply in scanner.replies]
    lost = sum(step is None or step.skipped for step in steps)
    p50, p99 = 1000 * np.percentile([each for scanner in admitted for each in scanner.latencies], [50, 99])
    print(
        f"{title}: {len(admitted)} of {len(scanners)} admitted, {sum(each.refusals for each in scanners)} refusals;"
        f" p50 {p50:.0f} ms, p99 {p99:.0f} ms; {lost} of {len(steps)} steps lost"
    )
    return p99 < P99_LIMIT_MS and not lost


def _crowd(workload: Workload, folder: Path, seconds: int, count: int) -> bool:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as neighbour:
        (clip,) = workload.write_clips(folder, 1)
        huge = scans.video([np.zeros((3072, 4096), np.uint8)] * 12, STEPS_PER_SECOND, "mpeg4", "yuv420p")
        (folder / "huge.mp4").write_bytes(huge)
        neighbour.submit(_as_packet, b"").result()  # Its imports are not part of the trial.
        with default_service(folder) as server:
            sender = senders.sonoguide_grpc(server.grpc)
            disturbed = neighbour.submit(
                _disturb, str(server.http.base_url), server.grpc, clip, _LEAD_SECONDS + seconds
            )
            scanners = asyncio.run(_scan(sender, workload, count, seconds))
            print(*(f"{number} × {outcome}" for outcome, number in sorted(disturbed.result().items())), sep="\n")
            fits = fits_in_memory(server)
    return all(
        [fits, _report("The first scans", scanners[:_EARLY_SCANS], sender), _report("All scans", scanners, sender)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"crowd, {', '.join(CASES)}; by default, all")
    parser.add_argument("--data", type=Path, required=True, help="a data folder with samples/ and devices/")
    parser.add_argument("--scans", type=int, default=3 * _HELD_PER_CORE * cpu_count(), help="in the crowd")
    parser.add_argument("--seconds", type=int, default=30)
    options = parser.parse_args()
    cases: dict[str, Callable[[Workload, Path, int], bool]] = {"crowd": partial(_crowd, count=options.scans), **CASES}
    if unknown := set(options.cases) - set(cases):
        parser.error(f"no such case: {', '.join(unknown)}")
    workload = Workload(options.data)
    failed = []
    for name in options.cases or cases:
        print(f"\n== {name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            if not cases[name](workload, Path(folder), options.seconds):
                failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
