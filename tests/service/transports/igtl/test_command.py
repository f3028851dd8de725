"""`sonoguide igtl` with the shipped models, against the reference library."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import tomllib
from contextlib import asynccontextmanager

import numpy as np
import psutil
import pytest
from scipy.spatial.transform import Rotation
from tests.support import scans, servers
from tests.support.igtl import EPOCH, TrackedProbe
from typer.testing import CliRunner

from sonoguide.cli.app import app
from sonoguide.messages import Step
from sonoguide.reports.wording import advice
from sonoguide.sensors import rotations

pytestmark = pytest.mark.slow

PROBE = TrackedProbe()


@pytest.fixture(scope="module")
def direct(server, scan):
    """The scan's steps from a session of its own."""
    packets = list(scan.packets(imu=False, gaze=False, include={"landmarks": True, "pixel_size_mm": 0.4}))
    for packet, pose in zip(packets, scan.poses, strict=True):
        orientation = dict(zip("wxyz", rotations.to_quaternion(PROBE.room * pose), strict=True))
        packet["imu"] = [{"time_us": packet["frame"]["time_us"], "orientation": orientation}]
    return server.steps(packets[:26])  # after that, the generated hand is stiller than a tracker ever is


@asynccontextmanager
async def command(peer, *arguments):
    process = await asyncio.create_subprocess_exec(
        *servers.SONOGUIDE, "igtl", f"127.0.0.1:{peer.port}", *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        await peer.connection()
        yield process
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()


def degrees_off_plane(image_to_world):
    normals = [np.cross(*matrix[:3, :2].T) for matrix in (image_to_world, PROBE.image_to_world(Rotation.identity()))]
    return np.degrees(np.arccos(min(abs(np.dot(*normals)) / np.prod(np.linalg.norm(normals, axis=1)), 1)))


@pytest.mark.parametrize("own_server", [True, False], ids=["in process", "on a server"])
async def test_a_scan_gives_a_sessions_steps_and_its_target(peer, server, scan, direct, own_server):
    steps = []
    answers = {}
    async with command(peer, "--json", *([] if own_server else ["--address", server.grpc])) as process:
        for index, (pixels, pose) in enumerate(zip(scan.frames[: len(direct)], scan.poses, strict=False)):
            peer.image("Jane_Doe", EPOCH + scan.time_us(index) / 1e6, PROBE.image_to_world(pose), pixels)
            steps.append(json.loads(await asyncio.wait_for(process.stdout.readline(), 90)))
        sockets = psutil.Process(process.pid).net_connections("inet")
        process.send_signal(signal.SIGTERM if own_server else signal.SIGINT)
        while "stopped" not in (answer := await peer.answer())["Cue"]:
            if answer["Plane"] != "none":  # a busy machine's late answers are not sent
                answers[round((answer["seconds"] - EPOCH) * scan.fps)] = answer
        _, said = await process.communicate()

    scans.assert_same(steps, direct)
    assert (process.returncode, said) == (0, b"Connected to the source.\n")
    assert {each.status for each in sockets} == {psutil.CONN_ESTABLISHED}
    assert (answer["Target"] == np.eye(4)).all()

    errors = []
    for index, answer in answers.items():
        step = Step.model_validate(steps[index])
        assert (answer["Cue"], answer["Plane"]) == (advice(step.probe).replace("°", " deg"), step.plane.label)
        assert float(answer["Score"]) == pytest.approx(step.skill.score, abs=0.005)
        assert all(
            f"{each.name.upper()} {each.mm:.1f} mm" in answer["Measures"] for each in step.landmarks.measurements
        )
        if step.probe.to_target:
            turn = Rotation.from_quat(step.probe.to_target.mean.wxyz, scalar_first=True)
            assert answer["Target"] == pytest.approx(PROBE.image_to_world(scan.poses[index] * turn), abs=1e-3)
            errors.append(
                [degrees_off_plane(answer["Target"]), degrees_off_plane(PROBE.image_to_world(scan.poses[index]))]
            )
    target_error, probe_error = np.mean(errors, axis=0)
    assert target_error < probe_error
    assert any(re.match(r"HC .*, BPD [^,]*\) outer to outer", answer["Measures"]) for answer in answers.values())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["http://127.0.0.1:1"], "HOST:PORT"),
        (["127.0.0.1:99999"], "HOST:PORT"),
        (["a..b:1"], "HOST:PORT"),
        (["127.0.0.1:1", "--send-to", ":1"], "HOST:PORT"),
        (["127.0.0.1:1", "--mounting", "2,0,0,0"], "unit length"),
        (["127.0.0.1:1", "--pixel-size-mm", "0"], "pixel_size_mm"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    assert cause in CliRunner().invoke(app, ["igtl", *arguments]).exception.message


def test_the_version_is_printed_without_loading_pyigtl():
    version = tomllib.loads((servers.ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    command = [sys.executable, "-X", "importtime", "-m", "sonoguide", "--version"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert result.stdout == f"sonoguide {version}\n"
    assert "sonoguide.cli.app" in result.stderr
    assert "pyigtl" not in result.stderr
