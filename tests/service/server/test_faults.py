"""Replicas, Triton and Redis die, hang and go silent mid-scan. SONOGUIDE_FAULT_SECONDS=1800 is the full fault run."""

import asyncio
import json
import os
import random
import subprocess
import time
from collections import Counter
from contextlib import ExitStack
from functools import cache
from itertools import product

import psutil
import pytest
import redis
from tests.support import scans, servers
from tests.support.relay import relay
from tests.support.scans import assert_same, shifted

from sonoguide.client import open_scan
from sonoguide.messages import Packet

pytestmark = pytest.mark.slow

SECONDS = float(os.environ.get("SONOGUIDE_FAULT_SECONDS", 30))
SESSIONS = 20
PATIENCE_SECONDS = {"replica": 10, "triton": 5, "redis": 2}  # how long each is waited for


def models(packets):
    return [Packet.model_validate(packet) for packet in packets]


class Deployment:
    """Two replicas, Triton and Redis. Each is reached through a relay, and can be started again at its address."""

    def __init__(self, folder, stack):
        ports = {name: servers.free_port() for name in ("redis", "triton", "survivor", "replica")}
        self.links = {name: stack.enter_context(relay(port)) for name, port in ports.items()}
        backends = ["--redis-url", f"redis://{self._relayed('redis')}", "--triton-url", self._relayed("triton")]
        self.starters = {
            "redis": lambda: servers.redis(folder, ports["redis"]),
            "triton": lambda: servers.triton(folder, servers.REPOSITORY, port=ports["triton"]),
            "survivor": lambda: servers.service(folder, *backends, "--grpc-port", ports["survivor"]),
            "replica": lambda: servers.service(folder, *backends, "--grpc-port", ports["replica"]),
        }
        self.stack = stack.enter_context(ExitStack())
        for link in self.links.values():
            stack.callback(link.close)  # first, or Triton would wait for its silent connections as it stops
        self.running = {name: self.stack.enter_context(start()) for name, start in self.starters.items()}

    def address(self, first):
        return ",".join(map(self._relayed, ["replica", "survivor"] if first % 2 else ["survivor", "replica"]))

    def kill_and_restart(self, name):
        self.running[name].kill()
        self.running[name] = self.stack.enter_context(self.starters[name]())

    async def disturb(self, fault, name, seconds):
        """A pause ends after `seconds`. Silenced connections never speak again."""
        if fault == "kill":
            await asyncio.to_thread(self.kill_and_restart, name)
        elif fault == "silence":
            self.links[name].silence()
            await asyncio.sleep(seconds)
        else:
            with self.running[name].paused():
                await asyncio.sleep(seconds)

    def _relayed(self, name):
        return self.links[name].address


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with ExitStack() as stack:
        yield Deployment(tmp_path_factory.mktemp("faults"), stack)


@pytest.mark.parametrize("victim", PATIENCE_SECONDS)
async def test_a_scan_survives_a_death(deployment, server, scan, victim):
    packets = list(scan.packets())
    steps = []
    survivor = deployment.running["survivor"]
    async with open_scan(deployment.address(1), retry_seconds=120) as stream:
        for index, packet in enumerate(models(packets)):
            if index == 15:
                session_id = survivor.open()
                deployment.running[victim].kill()
                if victim != "replica":
                    assert survivor.http.get("/readyz").status_code == 503
                    assert survivor.post(session_id, packets[0]).headers["retry-after"] == "1"
                restart = asyncio.create_task(asyncio.to_thread(deployment.kill_and_restart, victim))
            steps.append((await stream.step(packet)).model_dump(mode="json"))
        await restart
    expected = server.steps(packets)
    if victim == "redis":
        expected[15:] = server.steps(packets[15:])
        expected[15]["reset"] = "state_lost"
    assert_same(steps, expected)


@pytest.mark.parametrize("victim", PATIENCE_SECONDS)
@pytest.mark.parametrize("fault", ["pause", "silence"])
async def test_a_scan_goes_on_undisturbed_after_no_answer(deployment, server, scan, fault, victim):
    """What was paused wakes up with the abandoned try still to run."""
    packets = list(scan.packets())
    steps = []
    async with open_scan(deployment.address(1), retry_seconds=120) as stream, asyncio.TaskGroup() as tasks:
        for index, packet in enumerate(models(packets)):
            if index == 15:
                seconds = PATIENCE_SECONDS[victim] + 0.5 if fault == "pause" else 0
                tasks.create_task(deployment.disturb(fault, victim, seconds))
                await asyncio.sleep(0)
            steps.append((await stream.step(packet)).model_dump(mode="json"))
            await asyncio.sleep(0.05 * (index >= 15))
    assert_same(steps, server.steps(packets))


async def test_random_faults_lose_double_and_cross_nothing(deployment, server, tmp_path):
    """Every scan must equal an undisturbed run of its packets, from wherever a reply said that state was lost."""
    templates = [
        list(scans.approach(start=start, seed=n).packets())
        for n, start in enumerate([(16, 0, -10), (-12, 3, 14), (0, 0, 20)])
    ]
    rng = random.Random(0)
    ends_at = time.monotonic() + SECONDS
    finished = []
    faults = Counter()
    memory = []

    async def scanner(number):
        while not disturbing.done():
            template = rng.randrange(len(templates))
            clock_us = number * 10**10
            steps = []
            async with open_scan(deployment.address(rng.randrange(2)), retry_seconds=300) as stream:
                for packet in templates[template]:
                    step, _ = await asyncio.gather(
                        stream.step(Packet.model_validate(shifted(packet, clock_us))), asyncio.sleep(1 / 6)
                    )
                    steps.append(step.model_dump(mode="json") | {"time_us": step.time_us - clock_us})
            finished.append((template, steps))

    async def chaos():
        while time.monotonic() < ends_at:
            for fault, victim in rng.sample(list(product(["kill", "pause", "silence"], PATIENCE_SECONDS)), 9):
                await asyncio.sleep(rng.uniform(0.5, min(SECONDS / 20, 20)))
                await deployment.disturb(
                    fault, victim, rng.uniform(0, min(1.5 * PATIENCE_SECONDS[victim], SECONDS / 8))
                )
                faults[f"{fault} {victim}"] += 1
                memory.append(psutil.Process(deployment.running["survivor"].process.pid).memory_info().rss >> 20)

    disturbing = asyncio.create_task(chaos())
    await asyncio.gather(disturbing, *map(scanner, range(SESSIONS)))
    (tmp_path / "scans.json").write_text(json.dumps(finished))  # to look into, should a scan differ
    undisturbed = cache(lambda template, start: server.steps(templates[template][start:]))
    for template, steps in finished:
        starts = [0, *(index for index, step in enumerate(steps) if step["reset"] == "state_lost")]
        for start, end in zip(starts, [*starts[1:], len(steps)], strict=True):
            assert_same(
                [step | {"reset": None} for step in steps[start:end]], undisturbed(template, start)[: end - start]
            )
    resets = Counter(step["reset"] for _, steps in finished for step in steps)
    print(f"{len(finished)} scans, steps by reset {dict(resets)}, faults {dict(faults)}, the survivor's MiB {memory}")
    assert len(finished) >= SESSIONS
    assert set(resets) <= {None, "state_lost"}
    assert resets["state_lost"] <= SESSIONS * faults["kill redis"]  # nothing else may lose a scan's state
    assert max(memory) < memory[len(memory) // 3] + 30


async def scan_through_a_failover(server, url, tmp_path, scan, fail_over):
    packets = list(scan.packets())
    steps = []
    with servers.service(tmp_path, "--redis-url", url) as replica:
        async with open_scan(replica.grpc, retry_seconds=90) as stream:
            for index, packet in enumerate(models(packets)):
                if index == 15:
                    fail_over(f"sonoguide:session:{stream.session_id}")
                steps.append((await stream.step(packet)).model_dump(mode="json"))
        assert replica.metrics()["sonoguide_errors_total", "store_unavailable", "grpc"] > 0
    assert_same(steps, server.steps(packets))


def client(port):
    return redis.Redis("127.0.0.1", port)


def wait_for_copy(running, key, master, replica):
    def revision(port):
        with client(port) as connection:
            if connection.info("cluster")["cluster_enabled"]:
                connection.readonly()
            return connection.hget(key, "revision")

    running.wait_until(lambda: revision(master) == revision(replica))


def lose(master, fault, stack):
    if fault == "kill":
        master.kill()
    else:
        stack.enter_context(master.paused())


@pytest.mark.parametrize("fault", ["kill", "pause"])
async def test_sentinel_fails_over(server, scan, tmp_path, fault):
    first, second, watcher = (servers.free_port() for _ in range(3))
    (tmp_path / "sentinel.conf").write_text(
        f"sentinel monitor main 127.0.0.1 {first} 1\nsentinel down-after-milliseconds main 1500\n"
    )
    with ExitStack() as stack:
        master = stack.enter_context(servers.redis(tmp_path, first, "--repl-diskless-sync-delay", 0))
        replica = stack.enter_context(servers.redis(tmp_path, second, "--replicaof", "127.0.0.1", first))
        replica.wait_until(lambda: client(second).info()["master_link_status"] == "up")
        sentinel = stack.enter_context(servers.redis(tmp_path, watcher, tmp_path / "sentinel.conf", "--sentinel"))
        sentinel.wait_until(lambda: "+slave" in sentinel.log.read_text("utf-8"))

        def fail_over(key):
            wait_for_copy(replica, key, first, second)
            lose(master, fault, stack)

        await scan_through_a_failover(server, f"redis+sentinel://127.0.0.1:{watcher}/main", tmp_path, scan, fail_over)


@pytest.mark.parametrize("fault", ["kill", "pause"])
async def test_a_cluster_fails_over(server, scan, tmp_path, fault):
    with ExitStack() as stack:
        nodes = {}
        for port in (servers.free_port() for _ in range(6)):
            options = [
                "--cluster-enabled",
                "yes",
                "--cluster-config-file",
                f"{port}.conf",
                "--cluster-node-timeout",
                1500,
            ]
            options += [
                "--cluster-port",
                servers.free_port(),
                "--repl-diskless-sync-delay",
                0,
                "--dbfilename",
                f"{port}.rdb",
            ]
            nodes[port] = stack.enter_context(servers.redis(tmp_path, port, *options))
        addresses = [f"127.0.0.1:{port}" for port in nodes]
        create = [
            servers.tool("redis-cli"),
            "--cluster",
            "create",
            *addresses,
            "--cluster-replicas",
            "1",
            "--cluster-yes",
        ]
        await asyncio.to_thread(subprocess.run, create, check=True, capture_output=True)
        for port, node in nodes.items():
            node.wait_until(lambda port=port: client(port).info().get("master_link_status", "up") == "up")
            node.wait_until(lambda port=port: client(port).cluster("info")["cluster_state"] == "ok")

        def fail_over(key):
            with redis.RedisCluster.from_url(f"redis://{addresses[0]}") as cluster:
                master = cluster.get_node_from_key(key).port
            replica = client(master).info()["slave0"]["port"]
            wait_for_copy(nodes[replica], key, master, replica)
            lose(nodes[master], fault, stack)

        await scan_through_a_failover(server, f"redis+cluster://{','.join(addresses)}", tmp_path, scan, fail_over)
