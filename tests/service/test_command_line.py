import json
import os
import subprocess
import sys
import sysconfig

from tests.support import servers

from sonoguide import frames


def test_demo_needs_no_data_or_server():
    result = servers.sonoguide("demo", "--no-real-time")
    assert (result.returncode, result.stderr) == (0, "")
    assert "warming up" in result.stdout
    assert result.stdout.rstrip().endswith("hold")


def test_demo_uses_a_running_server_or_says_that_there_is_none(server):
    assert servers.sonoguide("demo", "--address", server.grpc, "--seconds", 1).stdout.count("warming up") == 6
    result = servers.sonoguide("demo", "--address", f"127.0.0.1:{servers.free_port()}")
    assert result.returncode == 1
    assert "(unavailable)" in result.stderr


def test_analyze_prints_a_summary(scan, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(scan.mp4())
    summary = servers.sonoguide("analyze", tmp_path / "clip.mp4", "--pixel-size-mm", 0.4).stdout
    assert all(text in summary for text in ("brain_transventricular", "no IMU", "30 steps", "Head circumference: 2"))


def test_analyze_does_not_repeat_a_files_name(tmp_path):
    result = servers.sonoguide("analyze", tmp_path / "Jane Doe.mp4")
    assert result.returncode == 1
    assert result.stderr == "sonoguide: The clip cannot be read: No such file or directory. (unreadable_file)\n"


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
