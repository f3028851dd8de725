"""One scan gives the same numbers through every transport, engine and store."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from tests.support import scans, servers
from tests.support.scans import assert_same, without_turns

from sonoguide.client import open_scan
from sonoguide.messages import Packet

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scan():
    return scans.approach(fps=15)


@pytest.fixture(scope="module")
def reference(server, scan):
    steps = server.steps(scan.packets())
    stepped = [step for step in steps if not step["skipped"]]
    assert len(stepped) == 30
    assert stepped[-1]["probe"]["status"] == stepped[-1]["gaze"]["status"] == "ok"
    return steps


@pytest.fixture(scope="module")
def recorded(server, scan):
    steps = server.clip(clip=scan.mp4(), imu=scan.imu_csv(), gaze=scan.gaze_csv()).json()["steps"]
    cues = [cue for step in steps if (cue := step["probe"]["cue"])]
    assert any(cue["direction"] for cue in cues)
    assert not any(cue["explores"] for cue in cues)
    return steps


@pytest.fixture(scope="module", params=["embedded", "redis", "triton", "redis+triton"])
def deployment(request, tmp_path_factory):
    backends = [name for name in ("redis", "triton") if name in request.param]
    flags = [f"--{name}-url={request.getfixturevalue(f'{name}_url')}" for name in backends]
    with servers.service(tmp_path_factory.mktemp("deployment"), *flags) as running:
        yield running


def test_rest_steps(deployment, scan, reference):
    assert deployment.http.get("/readyz").status_code == 200
    assert_same(deployment.steps(scan.packets()), reference)


async def test_grpc_stream(deployment, scan, reference):
    async with open_scan(deployment.grpc) as stream:
        steps = [await stream.step(Packet.model_validate(packet)) for packet in scan.packets()]
    assert_same([step.model_dump(mode="json") for step in steps], reference)


def test_clip(deployment, scan, reference, recorded):
    clip = deployment.clip(clip=scan.mp4(), imu=scan.imu_csv(), gaze=scan.gaze_csv()).raise_for_status().json()
    assert_same(without_turns(clip["steps"]), without_turns(reference))
    assert_same(clip["steps"], recorded)
    assert clip["best"]["landmarks"]["outlines"]


def test_scans_at_once_do_not_mix(deployment, scan, reference):
    other = scans.approach(fps=15, start=(-10, 3, 15), seed=1)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda chosen: deployment.steps(chosen.packets()), [scan, other, other, scan]))
    assert_same(results[0], reference)
    assert_same(results[3], reference)
    assert_same(results[1], results[2])
    assert results[1] != results[0]


def test_command_line(scan, recorded, tmp_path):
    for name, content in {"clip": scan.mp4(), "imu": scan.imu_csv(), "gaze": scan.gaze_csv()}.items():
        (tmp_path / name).write_bytes(content)
    result = servers.sonoguide("analyze", "clip", "--imu", "imu", "--gaze", "gaze", "--json", cwd=tmp_path)
    assert_same(json.loads(result.stdout)["steps"], recorded)


def test_any_replica_serves_any_step(redis_url, scan, reference, tmp_path):
    with (
        servers.service(tmp_path, "--redis-url", redis_url) as first,
        servers.service(tmp_path, env={"SONOGUIDE_REDIS_URL": redis_url}) as second,
    ):
        session_id = first.open()
        steps = [(first, second)[i % 2].post(session_id, packet).json() for i, packet in enumerate(scan.packets())]
    assert_same(steps, reference)
