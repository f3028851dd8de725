import csv
import json
import os
import subprocess
import sys
import sysconfig

import av
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from tests.support import servers
from tests.support.scans import without_turns

from sonoguide.imaging import frames
from sonoguide.sensors import rotations

pytestmark = pytest.mark.slow


def test_demo_needs_no_data_or_server():
    result = servers.sonoguide("demo", "--no-real-time")
    assert (result.returncode, result.stderr) == (0, "")
    assert "exploring" in result.stdout
    assert result.stdout.rstrip().endswith("hold")


def test_demo_uses_a_running_server_or_says_that_there_is_none(server):
    assert servers.sonoguide("demo", "--address", server.grpc, "--seconds", 1).stdout.count("s  unknown") == 6
    result = servers.sonoguide("demo", "--address", f"127.0.0.1:{servers.free_port()}")
    assert result.returncode == 1
    assert "(unavailable)" in result.stderr


def test_analyze_prints_a_summary(scan, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(scan.mp4())
    summary = servers.sonoguide("analyze", tmp_path / "clip.mp4", "--pixel-size-mm", 0.4).stdout
    assert all(text in summary for text in ("brain_transventricular", "no IMU", "30 steps", "Head circumference: 2"))


def test_the_wheel_works_outside_the_checkout_without_torch(scan, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", tmp_path / "site", servers.ROOT], check=True)
    (tmp_path / "site/torch.py").write_text("raise SystemExit('serving imported torch')")
    (tmp_path / "still.png").write_bytes(frames.encode_png(scan.frames[-1]))
    # With -S, the editable install's path file is not read, so nothing can come from the checkout.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", "site/bin/sonoguide", "analyze", "still.png", "--json"]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
    assert json.loads(output)["steps"][0]["plane"]["label"] == "brain_transventricular"
    assert (tmp_path / "site/sonoguide_trainer/default_recipe.toml").exists()
    assert (tmp_path / "site/sonoguide/transports/page/files/index.html").exists()
    assert (tmp_path / "site/sonoguide/reports/exam/templates/exam.html").exists()
    assert (tmp_path / "site/sonoguide/v1/sonoguide.proto").exists()


def test_analyze_goes_through_a_folder_and_writes_every_format(scan, tmp_path):
    (tmp_path / "in/Jane Doe").mkdir(parents=True)
    for name, content in {
        "a": scan.mp4(),
        "Jane Doe/b": scan.mp4()[:9000],
        "c": frames.encode_png(scan.frames[-1]),
        "d.csv": b"x",
    }.items():
        (tmp_path / "in" / name).write_bytes(content)
    formats = [f"--format={kind}" for kind in ("json", "csv", "html", "video")]
    result = servers.sonoguide("analyze", "in", "--output", "out", "--json", *formats, cwd=tmp_path)
    broken, clip, still = map(json.loads, result.stdout.splitlines())
    assert (result.returncode, broken["clip"], len(clip["clip"]["steps"]), still["file"]) == (1, None, 30, "in/c")
    left_out, failure = result.stderr.splitlines()
    assert left_out.startswith("sonoguide: left out 'in/d.csv': The file is not an MP4")
    assert failure == "sonoguide: 'in/Jane Doe/b': The MP4 or MOV is cut off or damaged. (bad_clip)"

    out = tmp_path / "out"
    assert {path.name for path in out.iterdir()} == {
        f"clip-00{n}.{x}" for n in (2, 3) for x in ("json", "csv", "html", "webm")
    }
    assert json.loads((out / "clip-002.json").read_bytes()) == clip["clip"]
    rows = list(csv.DictReader((out / "clip-002.csv").read_text("utf-8").splitlines()))
    assert [float(row["skill_score"]) for row in rows] == [step["skill"]["score"] for step in clip["clip"]["steps"]]
    with av.open(out / "clip-002.webm") as overlay:
        pictures = [frame.to_ndarray(format="rgb24") for frame in overlay.decode(video=0)]
    assert len(pictures) == 30
    assert (np.ptp(pictures[-1], axis=-1) > 60).sum() > 500  # the drawings are in colour
    assert "earlier results" in servers.sonoguide("analyze", "in", "--output", "out", cwd=tmp_path).stderr


def test_replay_gives_a_clips_steps(server, scan, tmp_path):
    (tmp_path / "clip").write_bytes(scan.mp4())
    (tmp_path / "imu").write_bytes(scan.imu_csv())
    flags = ("--imu=imu", "--flipped", "--region=0.02,0,1,1", "--speed=10", "--json")
    result = servers.sonoguide("replay", "clip", "--address", server.grpc, *flags, cwd=tmp_path)
    form = {"flipped": True, "region": "0.02,0,1,1"}
    steps = server.clip(form, clip=scan.mp4(), imu=scan.imu_csv()).json()["steps"]
    assert without_turns(map(json.loads, result.stdout.splitlines())) == without_turns(steps)


@pytest.mark.parametrize(("axes", "cause"), [("yzyz", None), ("yzy", "3 movements"), ("yzxz", "off its axis")])
def test_mounting_is_estimated_from_the_prescribed_movements(tmp_path, axes, cause):
    rng = np.random.default_rng(0)
    mounting = Rotation.random(rng=rng)
    room = Rotation.random(rng=rng)
    trips = [
        np.outer(30 * np.sin(np.linspace(0, np.pi, 60)) ** 2, np.eye(3)["xyz".index(a)] + rng.normal(0, 0.03, 3))
        for a in axes
    ]
    readings = rotations.to_quaternion(room * rotations.from_degrees(np.concatenate(trips)) * mounting.inv())
    rows = np.column_stack([np.arange(len(readings)) / 50, readings])
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="time_s,qw,qx,qy,qz", comments="")
    result = servers.sonoguide("mounting", tmp_path / "log.csv")
    if cause:
        assert cause in result.stderr
    else:
        found = Rotation.from_quat([*map(float, result.stdout.split(","))], scalar_first=True)
        assert np.degrees((found * mounting.inv()).magnitude()) < 3


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--help"], {"numpy", "onnxruntime"}),
        (["analyze", "still.png"], {"scipy", "av", "pydicom", "grpc", "fastapi", "torch"}),
    ],
)
def test_a_command_loads_only_the_libraries_that_it_needs(tmp_path, scan, arguments, unneeded):
    (tmp_path / "still.png").write_bytes(frames.encode_png(scan.frames[-1]))
    result = servers.sonoguide(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "typer" in loaded
    assert not loaded & unneeded
