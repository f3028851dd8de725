"""Several processes on one pair of ports."""

from contextlib import suppress

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from tests.support import servers
from tests.support.scans import assert_same

from sonoguide.client import open_scan
from sonoguide.messages import Packet

pytestmark = pytest.mark.slow


@pytest.fixture
def workers(tmp_path, redis_url):
    (tmp_path / "tmp").mkdir()
    flags = ["--workers", 2, "--redis-url", redis_url]
    unkept = httpx.Limits(max_keepalive_connections=0)
    with servers.service(tmp_path, *flags, env={"TMPDIR": str(tmp_path / "tmp")}, limits=unkept) as running:
        running.wait_until(lambda: running.log.read_text("utf-8").count("Serving REST") == 2)
        yield running


def stepped(workers):
    families = text_string_to_metric_families(workers.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == "sonoguide_packets_total")
    return {sample.labels["worker"]: sample.value for sample in samples if sample.labels["outcome"] == "stepped"}


def is_blocked(path):
    path.unlink()
    with suppress(FileExistsError):  # the worker came between
        path.mkdir()
    return path.is_dir()


def children(workers):
    return psutil.Process(workers.process.pid).children(recursive=True)


async def test_workers_share_a_scan_and_any_of_them_reports_for_all_even_after_a_failed_write(
    workers, server, scan, tmp_path
):
    packets = list(scan.packets())
    expected = server.steps(packets)
    assert_same(workers.steps(packets), expected)  # each on a new connection, so on either worker
    async with open_scan(workers.grpc) as stream:
        assert_same((await stream.step(Packet.model_validate(packets[0]))).model_dump(mode="json"), expected[0])
    workers.wait_until(lambda: sum(stepped(workers).values()) == 31)
    assert len(workers.clip(clip=scan.mp4()).json()["steps"]) == len(packets)
    counts = [stepped(workers) for _ in range(8)]
    assert counts == [counts[0]] * 8
    assert min(counts[0]["0"], counts[0]["1"]) > 0

    (folder,) = (tmp_path / "tmp").glob("sonoguide*")
    for name in "01":  # no file can take a folder's place, so each write now fails
        workers.wait_until(lambda name=name: is_blocked(folder / f"{name}.prom"))
    workers.wait_until(lambda: workers.log.read_text("utf-8").count("metrics are stale") == 2)
    folder.rename(tmp_path / "removed")
    workers.steps(packets[:1])
    workers.wait_until(lambda: sum(stepped(workers).values()) == 32)

    workers.process.terminate()
    assert workers.process.wait(30) == 0
    assert not list((tmp_path / "tmp").glob("sonoguide*"))


def test_a_second_server_cannot_join_and_a_dead_worker_stops_the_first(workers, redis_url):
    ports = ["--http-port", workers.http.base_url.port, "--grpc-port", 0]
    second = servers.sonoguide("serve", "--workers", 2, "--redis-url", redis_url, *ports, timeout=60)
    assert "Cannot listen" in second.stderr
    next(child for child in children(workers) if "spawn_main" in " ".join(child.cmdline())).kill()
    assert workers.process.wait(30) == 1
    assert "worker_failed" in workers.log.read_text("utf-8")


def test_workers_do_not_outlive_their_parent(workers):
    orphans = children(workers)
    workers.process.kill()
    _, alive = psutil.wait_procs(orphans, 30)
    assert not alive


def test_workers_need_redis():
    assert "Redis" in servers.sonoguide("serve", "--workers", 2, timeout=60).stderr
