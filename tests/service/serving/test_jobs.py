"""The processes that run clips and exams: first the pool by itself, then behind a real server."""

import asyncio
import json
import os
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, suppress
from functools import partial

import psutil
import pytest
from tests.support import jobs, scans, servers
from tests.support.neighbours import LINES, received, sent

from sonoguide.errors import SonoguideError, TooLarge, Unavailable
from sonoguide.imaging import frames
from sonoguide.releases.repository import MANIFEST
from sonoguide.server.settings import Settings
from sonoguide.server.wiring import open_service
from sonoguide.stores.files import write_text

pytestmark = pytest.mark.slow


@pytest.fixture
async def pool():
    async with open_service(Settings(job_niceness=1)) as service:
        yield service.jobs


async def output(pool, job):
    return [piece async for piece in pool.run(job)]


async def pid_of_next_job(pool):
    return int((await output(pool, jobs.describe))[0].split()[0])


async def test_one_warm_process_of_low_priority_runs_job_after_job(pool, capfd):
    (first,) = await output(pool, jobs.describe)
    assert int(first.split()[0]) != os.getpid()
    assert int(first.split()[1]) == min(os.nice(0) + 1, 19)
    process = psutil.Process(int(first.split()[0]))
    descriptors = process.num_fds()

    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in range(300)]
        for number, file in enumerate(files):
            file.write(b"%d" % number)
        assert await output(pool, partial(jobs.read, files)) == [b"%d" % number for number in range(300)]
    assert process.num_fds() == descriptors

    with pytest.raises(TooLarge, match="Too long"):
        await output(pool, jobs.refuse)
    with pytest.raises(SonoguideError) as failure:
        await output(pool, jobs.quote_a_patient)
    printed = "".join(capfd.readouterr())
    assert failure.value.code == "internal"
    assert "Unexpected KeyError" in printed
    assert "Jane Doe" not in printed

    async with aclosing(pool.run(jobs.count_for_ever)) as cancelled:
        await anext(cancelled)
    assert (await output(pool, jobs.describe))[0].split()[1:] == first.split()[1:]


async def test_a_job_that_hangs_or_is_killed_fails_alone_and_stopping_fails_the_rest(pool):
    hung, killed = pool.run(jobs.hang), pool.run(jobs.count_for_ever)
    hung_pid, killed_pid = map(int, await asyncio.gather(anext(hung), anext(killed)))
    waiting = asyncio.create_task(pid_of_next_job(pool))
    os.kill(killed_pid, signal.SIGKILL)
    with pytest.raises(SonoguideError) as failure:
        async for _ in killed:
            pass
    assert failure.value.code == "job_failed"
    assert await waiting not in (hung_pid, killed_pid)
    assert psutil.pid_exists(hung_pid)

    await hung.aclose()
    assert await pid_of_next_job(pool) != hung_pid
    assert not psutil.pid_exists(hung_pid)

    last = [asyncio.create_task(output(pool, jobs.hang)) for _ in range(3)]
    await asyncio.sleep(0.1)
    pool.stop()
    for failing in (*last, output(pool, jobs.describe)):
        with pytest.raises(Unavailable, match="stopping"):
            await failing


async def test_jobs_follow_the_release_even_once_its_files_have_gone(tmp_path):
    repository = shutil.copytree(servers.REPOSITORY, tmp_path / "models")
    async with open_service(Settings(model_repository=repository, job_niceness=0), following=True) as service:
        assert (await output(service.jobs, jobs.describe))[0].endswith(service.manifest.release.encode())
        write_text(repository / MANIFEST, service.manifest.model_copy(update={"release": "next"}).model_dump_json())
        async with asyncio.timeout(60):
            while service.manifest.release != "next":  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        shutil.rmtree(repository)
        assert (await output(service.jobs, jobs.describe))[0].endswith(b"next")


@pytest.fixture(scope="module")
def long_clip(scan):
    return scans.video([picture[::4, ::4].copy() for picture in scan.frames[:2]] * 3000, 6, "mpeg4", "yuv420p")


def busy_child(server):
    """Waits for a job process that has an upload open."""

    def has_upload(child):
        with suppress(OSError):
            folder = f"/proc/{child.pid}/fd"
            return any(os.readlink(f"{folder}/{name}").endswith("(deleted)") for name in os.listdir(folder))  # noqa: PTH115, PTH208

    return next(filter(has_upload, psutil.Process(server.process.pid).children()), None)


def test_a_job_ends_with_its_client_its_process_or_its_server(tmp_path, scan, long_clip):
    (uploads := tmp_path / "tmp").mkdir()
    still = frames.encode_png(scan.frames[-1])
    with servers.service(tmp_path, env={"TMPDIR": str(uploads)}) as server, ThreadPoolExecutor() as threads:
        for headers in (LINES, {}):
            with sent(server, "/v1/clips", files={"clip": long_clip}, headers=headers):
                server.wait_until(partial(busy_child, server))
                assert server.clip(clip=still).status_code == 200
                assert not list(uploads.iterdir())
            server.wait_until(lambda: not busy_child(server))
        metrics = server.metrics()
        assert (metrics["sonoguide_in_flight", "clips"], metrics["sonoguide_clips_total",]) == (0, 2)
        assert metrics["sonoguide_stage_seconds_count", "decode"] >= 2

        crashed = threads.submit(server.clip, clip=long_clip)
        server.wait_until(partial(busy_child, server)).kill()
        assert (crashed.result().status_code, crashed.result().json()["error"]["code"]) == (500, "job_failed")
        with server.http.stream("POST", "/v1/clips", files={"clip": long_clip}, headers=LINES) as response:
            lines = response.iter_lines()
            next(lines)
            busy_child(server).kill()
            assert json.loads(list(lines)[-1])["error"]["code"] == "job_failed"

        with sent(server, "/v1/clips", files={"clip": long_clip}) as connection:
            server.wait_until(partial(busy_child, server))
            children = psutil.Process(server.process.pid).children()
            server.process.kill()
            assert not received(connection)
        assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 30)[1])
        assert not list(uploads.iterdir())
