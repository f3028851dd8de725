"""Stalls, crowds and very large frames on real servers. `benchmarks/overload.py` times the same cases."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from tests.support import neighbours, servers
from tests.support.scanners import largest, outcomes, plain, scanners, scanning

from sonoguide.client import open_scan
from sonoguide.messages import Packet

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with servers.redis(tmp_path_factory.mktemp("store"), servers.free_port()) as running:
        yield running


@pytest.fixture(scope="module")
def replica(tmp_path_factory, store):
    with servers.service(tmp_path_factory.mktemp("replica"), "--redis-url", store.url, "--threads", 2) as running:
        yield running


async def until(server, condition):
    await asyncio.to_thread(server.wait_until, condition)


async def until_more(server, group, outcome, more):
    enough = [scanner.outcomes[outcome] + more for scanner in group]
    await until(server, lambda: all(each.outcomes[outcome] >= n for each, n in zip(group, enough, strict=True)))


@pytest.fixture(scope="module")
def tolerant(tmp_path_factory, store):
    """Two scans with landmarks are a true overload for a slow machine. Under this limit, only a stall is one."""
    flags = ("--redis-url", store.url, "--threads", 2, "--max-queue-ms", 100)
    with servers.service(tmp_path_factory.mktemp("tolerant"), *flags) as running:
        yield running


@pytest.mark.parametrize("victim", ["store", "replica"])
async def test_a_stall_beside_two_scans_with_landmarks_leaves_nothing_stuck(store, tolerant, scan, victim):
    replica = tolerant
    running = scanners(replica, 2, plain(scan.frames[-1], landmarks=True))
    async with scanning(running):
        await until_more(replica, running, "stepped", 2)
        with (store if victim == "store" else replica).paused():
            await asyncio.sleep(2)
        await until_more(replica, running, "stepped", 2)
        await until(replica, lambda: replica.metrics()["sonoguide_load",] < 1)
        assert (await asyncio.to_thread(replica.steps, [next(scan.packets())]))[0]["plane"]
    assert "overloaded" not in outcomes(running)


async def test_scanners_that_send_only_imu_samples_leave_room_for_others(replica, scan):
    quiet = scanners(replica, 56)
    async with AsyncExitStack() as stack:
        for first in range(0, len(quiet), 8):
            await stack.enter_async_context(scanning(quiet[first : first + 8]))
            await until_more(replica, quiet[first : first + 8], "skipped", 1)
        await until_more(replica, quiet, "skipped", 3)
        assert (await asyncio.to_thread(replica.steps, [next(scan.packets())]))[0]["plane"]
    assert "overloaded" not in outcomes(quiet)


@pytest.mark.parametrize("number", [12, 32])
async def test_streams_of_the_largest_frames_are_turned_away_and_held_back(replica, scan, number):
    small = scanners(replica, 1, plain(scan.frames[-1]))
    large = scanners(replica, number, largest(scan.frames[-1]))
    replica.peak_mb()
    async with scanning(small):
        await until_more(replica, small, "stepped", 1)
        async with scanning(large):
            await until(replica, lambda: all(scanner.outcomes for scanner in large) and outcomes(large)["stepped"] > 5)
            await until_more(replica, small, "stepped", 6)
            refused = [scanner for scanner in large if scanner.outcomes["overloaded"]]
            assert len(refused) >= number / 2
            assert all(scanner.sent <= scanner.outcomes.total() + 4 for scanner in large)
    assert set(outcomes(small)) <= {"stepped", "dropped"}
    assert replica.peak_mb() < 1000
    await until(replica, lambda: replica.metrics()["sonoguide_held_bytes",] == 0)


# The models take so long that four threads hold 11 scans. A thread for each of these cores would hold them all.
LARGE_NODE = """
import time, joblib
joblib.cpu_count = lambda: 64
from sonoguide.engines.onnx import OnnxEngine
run = OnnxEngine.run
OnnxEngine.run = lambda self, model, inputs: (
    time.sleep(0.06 * len(inputs["frame"]) if model == "combined" else 0) or run(self, model, inputs)
)
"""


async def test_on_a_large_node_a_crowd_is_refused_retryably_and_a_client_finds_another_replica(tmp_path, server, scan):
    packet = Packet.model_validate(next(scan.packets()))

    def is_full():
        response = full.http.post("/v1/sessions")
        return (response.status_code, response.headers.get("retry-after")) == (429, "1")

    async def finds_another():
        async with open_scan(f"{full.grpc},{server.grpc}", retry_seconds=30) as patient:
            await patient.step(packet)
            return server.http.get(f"/v1/sessions/{patient.session_id}/exam").is_success

    with servers.service(tmp_path, wrapper=neighbours.after(LARGE_NODE)) as full:
        crowd = scanners(full, 32, plain(scan.frames[-1]))
        async with scanning(crowd):
            await until(full, is_full)
            assert any([await finds_another() for _ in range(3)])
            await until(full, lambda: all(scanner.outcomes.total() > 12 for scanner in crowd))
        assert sum(scanner.outcomes["overloaded"] > 0 for scanner in crowd) >= 12
        assert sum(set(scanner.outcomes) <= {"stepped", "dropped"} for scanner in crowd) >= 4
        full.wait_until(lambda: not is_full())
        assert len(full.steps(list(scan.packets())[:2])) == 2
