"""Whole files through `POST /v1/clips`."""

import base64
import io
import json
import socket

import numpy as np
import psutil
import pytest
from scipy.spatial.transform import Rotation
from tests.support import scans, servers
from tests.support.medical_files import dicom, plus, region
from tests.support.scans import assert_same

from sonoguide.imaging import frames
from sonoguide.sensors import rotations
from sonoguide_trainer.augment.whole_screens import on_screen

LINES = {"accept": "application/x-ndjson"}


@pytest.fixture(scope="module")
def reference(server, scan):
    return server.clip(clip=scan.mp4(), imu=scan.imu_csv()).json()


def refusal(response):
    assert response.status_code == 422
    return response.json()["error"]["message"]


@pytest.mark.parametrize("kind", ["mha", "nrrd"])
@pytest.mark.parametrize("deflated", [True, False])
def test_a_plus_sequence_brings_its_own_poses(server, scan, reference, kind, deflated):
    content = plus(scan, kind, deflated=deflated, marker=Rotation.from_rotvec([1, -2, 0.3]))
    assert_same(server.clip(clip=content).json(), reference)
    assert "cut off" in refusal(server.clip(clip=content[:-5000]))


def test_a_plus_sequence_says_what_it_assumes_and_opens_no_other_file(server, scan):
    assert "ImageToProbe" in server.clip(clip=plus(scan)).json()["notes"][0]
    assert "another file" in refusal(server.clip(clip=plus(scan).replace(b"= LOCAL", b"= other.raw")))


def test_a_cine_with_no_timing_needs_a_rate_only_for_side_files(server, scan, reference):
    cine = dicom(scan.frames)
    alone = server.clip(clip=cine).json()
    assert len(alone["steps"]) == 30
    assert "no timing" in alone["notes"][0]
    assert "frame rate" in refusal(server.clip(clip=cine, imu=scan.imu_csv()))
    assert_same(server.clip({"frame_rate": 6}, clip=cine, imu=scan.imu_csv()).json(), reference)


def test_a_dicom_screen_is_cropped_and_measured_by_its_region(server, scan):
    screen = np.pad(scan.frames[-1], ((60, 0), (200, 0)), constant_values=90)
    content = dicom([screen], SequenceOfUltrasoundRegions=[region((200, 60, *screen.shape[::-1]), 0.04)])
    found = server.clip(clip=content).json()["best"]
    alone = server.clip({"pixel_size_mm": 0.4}, clip=frames.encode_png(scan.frames[-1])).json()["best"]
    assert found["head_circumference_mm"] == pytest.approx(alone["head_circumference_mm"], rel=1e-3)
    first = [best["landmarks"]["outlines"][0]["points"][0] for best in (found, alone)]
    assert (first[0]["x"] - first[1]["x"], first[0]["y"] - first[1]["y"]) == pytest.approx((200, 60), abs=0.3)


def test_offsets_and_mounting_align_the_side_files(server, reference):
    scan = scans.approach()
    mounting = Rotation.from_rotvec([0.5, 2, -1])
    scan.imu[:, 1:] = rotations.to_quaternion(Rotation.from_quat(scan.imu[:, 1:], scalar_first=True) * mounting.inv())
    scan.imu = np.vstack([*([time, 1, 0, 0, 0] for time in range(-2_000_000, 0, 20_000)), scan.imu])
    options = {"imu_offset_s": -2, "mounting": ",".join(map(str, rotations.to_quaternion(mounting)))}
    assert_same(server.clip(options, clip=scan.mp4(), imu=scan.imu_csv()).json(), reference)
    assert "overlap" in refusal(server.clip({"imu_offset_s": 99}, clip=scan.mp4(), imu=scan.imu_csv()))


def test_lines_report_progress_and_end_with_the_summary(server, scan, reference):
    response = server.http.post("/v1/clips", files={"clip": scan.mp4(), "imu": scan.imu_csv()}, headers=LINES)
    *steps, last = map(json.loads, response.text.splitlines())
    assert [event["progress"] for event in steps] == pytest.approx(np.arange(1, 31) / 30)
    assert {"steps": [event["step"] for event in steps], **last["summary"]} == reference
    cut = server.http.post("/v1/clips", files={"clip": plus(scan)[:-5000]}, headers=LINES)
    assert json.loads(cut.text.splitlines()[-1])["error"]["code"] == "bad_clip"


@pytest.mark.parametrize("seed", range(3))
def test_a_preview_holds_nothing_that_the_scanner_printed(server, scan, seed):
    screen, _ = on_screen(scan.frames[-1] // 2, np.random.default_rng(seed))
    response = server.http.post(
        "/v1/clips", files={"clip": frames.encode_png(screen)}, data={"previews": True}, headers=LINES
    )
    picture = frames.decode(io.BytesIO(base64.b64decode(json.loads(response.text.splitlines()[0])["preview"]["jpeg"])))
    assert 100 < picture.max() < 160 < screen.max()


@pytest.mark.slow
@pytest.mark.parametrize("accept", ["*/*", LINES["accept"]])
def test_work_stops_when_the_client_leaves_and_nothing_stays_on_disk(tmp_path, scan, accept):
    (tmp_path / "temp").mkdir()
    long = scans.video([picture[::4, ::4].copy() for picture in scan.frames] * 100, 6)
    with servers.service(tmp_path, env={"TMPDIR": str(tmp_path / "temp")}) as server:
        request = server.http.build_request("POST", "/v1/clips", files={"clip": long}, headers={"accept": accept})
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with socket.create_connection((request.url.host, request.url.port)) as connection:
            connection.sendall(f"POST /v1/clips HTTP/1.1\r\n{head}\r\n".encode() + request.read())
            server.wait_until(lambda: server.metrics()["sonoguide_stage_seconds_count", "combined"])
            assert len(server.steps(scan.packets())) == 30
            assert server.metrics()["sonoguide_in_flight", "clips"] == 1
        server.wait_until(lambda: server.metrics()["sonoguide_in_flight", "clips"] == 0)
        assert server.metrics()["sonoguide_stage_seconds_count", "combined"] < 1500
        assert not [file for file in psutil.Process(server.process.pid).open_files() if "/temp/" in file.path]
        assert not list((tmp_path / "temp").iterdir())
    assert '"error"' not in server.log.read_text("utf-8")
