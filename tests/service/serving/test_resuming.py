"""A client that sends without waiting, loses its replies, and sends the same packets again."""

import asyncio
import json
import os
import signal
import subprocess

import grpc
import pytest
import redis
from tests.support import scans, servers
from tests.support.neighbours import request, streamed
from tests.support.relay import relay

from sonoguide.imaging import frames
from sonoguide.v1.sonoguide_pb2_grpc import ScanServiceStub

pytestmark = pytest.mark.slow

EXAMPLE = servers.ROOT / "examples/node"
HEARD = 30  # the replies that came before the outage
MISSED = 300  # ten seconds


@pytest.fixture(scope="module")
def packets():
    short = scans.approach(seconds=12, fps=6)
    small = [picture[::2, ::2].copy() for picture in short.frames for _ in range(5)]
    return list(scans.Scan(30, small, short.imu, short.gaze, []).packets())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with servers.redis(tmp_path_factory.mktemp("store"), servers.free_port()) as running:
        yield running


@pytest.fixture(scope="module")
def replica(tmp_path_factory, store):
    with servers.service(tmp_path_factory.mktemp("replica"), "--redis-url", store.url) as running:
        yield running


def stored_bytes(store, session_id):
    with redis.Redis.from_url(store.url) as client:
        (key,) = client.keys(f"*{session_id}*")
        return client.hstrlen(key, "state")


def stepped(server):
    return server.metrics()["sonoguide_packets_total", "stepped"]


def test_ten_seconds_sent_again_get_the_same_steps(replica, store, packets):
    session_id = replica.open()
    before = stepped(replica)
    streamed(replica, [request(session_id, packet) for packet in packets[:HEARD]])
    missed = [request(session_id, packet | {"acknowledged": HEARD}) for packet in packets[HEARD:][:MISSED]]
    first = streamed(replica, missed)
    assert stored_bytes(store, session_id) < 120_000
    assert streamed(replica, missed) == first
    assert sum(reply.step.HasField("plane") for reply in first) == 60
    assert stepped(replica) - before == 66

    replica.post(session_id, packets[HEARD + MISSED] | {"acknowledged": HEARD + MISSED}).raise_for_status()
    assert stored_bytes(store, session_id) < 16_000


def test_without_acknowledgements_the_state_stays_small_and_still_nothing_fails_or_doubles(replica, store, packets):
    session_id = replica.open()
    before = stepped(replica)
    sent = [request(session_id, packet) for packet in packets[:MISSED]]
    first = streamed(replica, sent)
    again = streamed(replica, sent)
    assert stored_bytes(store, session_id) < 16_000
    assert stepped(replica) - before == 60
    assert again[-15:] == first[-15:]
    for old, new in zip(first, again, strict=True):
        assert new == old or (old.step.HasField("plane") and new.step.dropped and "acknowledged" in new.step.notes[0])
    other = request(session_id, scans.with_frame(packets[1], time_us=1))
    assert streamed(replica, [other])[0].error.code == "stale_sequence"


async def test_packets_on_their_way_do_not_overtake_one_that_is_to_be_sent_again(replica, store, packets):
    session_id = replica.open()
    sent = [request(session_id, packet) for packet in packets[:10]]
    async with grpc.aio.insecure_channel(replica.grpc) as channel:
        stream = ScanServiceStub(channel).Scan()
        os.kill(store.process.pid, signal.SIGSTOP)
        try:
            for each in sent:
                await stream.write(each)
            replies = [await stream.read()]
        finally:
            os.kill(store.process.pid, signal.SIGCONT)
        replies += [await stream.read() for _ in sent[1:]]
        assert all(reply.error.retryable for reply in replies)
        for each in sent:
            await stream.write(each)
        assert [(await stream.read()).step.sequence for _ in sent] == list(range(1, 11))


async def test_the_node_example_pipelines_backs_off_and_resumes(replica, store, tmp_path):
    if not (EXAMPLE / "node_modules").exists():
        pytest.skip("The Node example's packages are not installed: see scripts/install-tools")
    pictures = [frames.encode_png(picture[::2, ::2]) for picture in scans.approach(seconds=1, fps=30).frames] * 4
    files = [tmp_path / f"{number:03}.png" for number in range(len(pictures))]
    for file, picture in zip(files, pictures, strict=True):
        file.write_bytes(picture)
    before = replica.metrics()

    async def until_more(*metric, more):
        enough = replica.metrics()[metric] + more
        await asyncio.to_thread(replica.wait_until, lambda: replica.metrics()[metric] >= enough)

    with relay(int(replica.grpc.rpartition(":")[2])) as link:
        command = [servers.tool("node"), EXAMPLE / "replay.js", link.address, *files]
        node = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
        try:
            lines = [await node.stdout.readline() for _ in range(10)]
            link.silence(requests=False)
            await until_more("sonoguide_packets_total", "skipped", more=3)
            os.kill(store.process.pid, signal.SIGSTOP)
            try:
                link.cut()
                await until_more("sonoguide_errors_total", "store_unavailable", "grpc", more=1)
            finally:
                os.kill(store.process.pid, signal.SIGCONT)
            lines += (await asyncio.wait_for(node.stdout.read(), 90)).splitlines()
            assert await node.wait() == 0
        finally:
            if node.returncode is None:
                node.kill()

    steps = [json.loads(line) for line in lines]
    assert [step["sequence"] for step in steps] == list(range(1, len(files) + 1))
    assert not any(step.get("reset") for step in steps)
    assert replica.metrics()["sonoguide_packets_total", "repeated"] >= before["sonoguide_packets_total", "repeated"] + 2
    made = sum(not step["skipped"] for step in steps)
    assert made >= 12  # a busy machine may drop some of the 24
    assert stepped(replica) - before["sonoguide_packets_total", "stepped"] in (made, made - 1)  # one save timed out
