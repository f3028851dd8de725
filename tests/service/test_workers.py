"""Several processes on one pair of ports."""

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from tests.support import servers
from tests.support.scans import assert_same

from sonoguide.client import open_scan
from sonoguide.messages import Packet


@pytest.fixture
def team(tmp_path, redis_url):
    (tmp_path / "tmp").mkdir()
    flags, unkept = ["--workers", 2, "--redis-url", redis_url], httpx.Limits(max_keepalive_connections=0)
    with servers.service(tmp_path, *flags, env={"TMPDIR": str(tmp_path / "tmp")}, limits=unkept) as running:
        running.wait_until(lambda: running.log.read_text("utf-8").count("Serving REST") == 2)
        yield running


def stepped(team):
    families = text_string_to_metric_families(team.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == "sonoguide_packets_total")
    return {sample.labels["worker"]: sample.value for sample in samples if sample.labels["outcome"] == "stepped"}


def children(team):
    return psutil.Process(team.process.pid).children()


async def test_workers_share_a_scan_and_any_of_them_reports_for_all(team, server, scan, tmp_path):
    packets = list(scan.packets())
    expected = server.steps(packets)
    assert_same(team.steps(packets), expected)  # each on a new connection, so on either worker
    async with open_scan(team.grpc) as stream:
        assert_same((await stream.step(Packet.model_validate(packets[0]))).model_dump(mode="json"), expected[0])
    team.wait_until(lambda: sum(stepped(team).values()) == 31)
    counts = [stepped(team) for _ in range(8)]
    assert counts == [counts[0]] * 8
    assert min(counts[0]["0"], counts[0]["1"]) > 0

    team.process.terminate()
    assert team.process.wait(30) == 0
    assert not list((tmp_path / "tmp").glob("sonoguide*"))


def test_a_second_server_cannot_join_and_a_dead_worker_stops_the_first(team, redis_url):
    ports = ["--http-port", team.http.base_url.port, "--grpc-port", 0]
    second = servers.sonoguide("serve", "--workers", 2, "--redis-url", redis_url, *ports, timeout=60)
    assert "Cannot listen" in second.stderr
    next(child for child in children(team) if "spawn_main" in " ".join(child.cmdline())).kill()
    assert team.process.wait(30) == 1
    assert "worker_failed" in team.log.read_text("utf-8")


def test_workers_do_not_outlive_their_parent(team):
    orphans = children(team)
    team.process.kill()
    _, alive = psutil.wait_procs(orphans, 30)
    assert not alive


def test_workers_need_redis():
    assert "Redis" in servers.sonoguide("serve", "--workers", 2, timeout=60).stderr
