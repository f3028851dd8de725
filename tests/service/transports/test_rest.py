import base64
import io
import json
import socket

import numpy as np
import pytest
from PIL import Image
from tests.support import scans

from sonoguide import limits
from sonoguide.imaging import frames
from sonoguide.messages import ClipOptions

SECRET = "Jane-Doe-1990"


def failure(response):
    return response.status_code, response.json()["error"]["code"]


def encoded(content):
    return {"frame": {"time_us": 0, "encoded": base64.b64encode(content).decode()}}


def oversized_png():
    file = io.BytesIO()
    Image.new("1", (6000, 6000)).save(file, "PNG")
    return file.getvalue()


def test_the_manifest_says_which_data_are_simulated(server):
    manifest = server.http.get("/v1/models").json()
    assert set(manifest["models"]) == {"encoder", "classifier", "skill", "guidenet", "combined", "landmarks"}
    assert {source["kind"] for source in manifest["training_data"]} == {"real", "simulated"}
    assert manifest["scores"]


def test_openapi_types_every_reply(server):
    schema = server.http.get("/openapi.json").json()
    replies = schema["paths"]["/v1/sessions/{session_id}/steps"]["post"]["responses"]
    assert replies["200"]["content"]["application/json"]["schema"]["$ref"].endswith("/Step")
    assert replies["422"]["content"]["application/json"]["schema"]["$ref"].endswith("/Failure")
    assert "to_target" in schema["components"]["schemas"]["Probe"]["properties"]


def test_a_deleted_session_is_gone(server, scan):
    session_id = server.open()
    assert server.http.delete(f"/v1/sessions/{session_id}").status_code == 204
    assert failure(server.post(session_id, next(scan.packets()))) == (404, "session_not_found")
    assert failure(server.http.delete(f"/v1/sessions/{session_id}")) == (404, "session_not_found")


def test_raw_and_encoded_frames_agree(server, scan):
    packet = next(scan.packets())
    pixels = scan.frames[0]
    raw = {"width": pixels.shape[1], "height": pixels.shape[0], "pixels": base64.b64encode(pixels.tobytes()).decode()}
    assert server.steps([packet | {"frame": {"time_us": 0, "raw": raw}}]) == server.steps([packet])


BAD_PACKETS = {
    "not an image": (encoded(SECRET.encode()), 422, "bad_frame"),
    "cut-off image": (encoded(base64.b64decode(scans.base64_png(np.eye(99, dtype=np.uint8)))[:70]), 422, "bad_frame"),
    "too many pixels": (encoded(oversized_png()), 413, "frame_too_large"),
    "not base64": ({"frame": {"time_us": 0, "encoded": f"{SECRET}!"}}, 422, "bad_request"),
    "no image": ({"frame": {"time_us": 0}}, 422, "bad_request"),
    "short raw": ({"frame": {"time_us": 0, "raw": {"width": 9, "height": 9, "pixels": "AAAA"}}}, 422, "bad_request"),
    "zero quaternion": ({"imu": [{"time_us": 0, "orientation": dict.fromkeys("wxyz", 0)}]}, 422, "bad_request"),
    "NaN quaternion": ({"imu": [{"time_us": 0, "orientation": dict.fromkeys("wxyz", np.nan)}]}, 422, "bad_request"),
    "NaN gaze": ({"gaze": [{"time_us": 0, "x": np.nan, "y": 0.5}]}, 422, "bad_request"),
    "text for a number": ({"sequence": SECRET}, 422, "bad_request"),
    "misspelt field": ({SECRET: []}, 422, "bad_request"),
    "too many samples": ({"include": {"samples": limits.DRAWS_PER_STEP + 1}}, 422, "bad_request"),
    "old sequence": ({"sequence": 10}, 409, "stale_sequence"),
}


@pytest.mark.parametrize("case", BAD_PACKETS)
def test_a_bad_packet_is_refused_and_changes_nothing(server, scan, case):
    changes, *expected = BAD_PACKETS[case]
    *before, last = list(scan.packets())[:11]
    session_id = server.open()
    for packet in before:
        server.post(session_id, packet)
    bad = last | changes
    bad["frame"] = bad["frame"] | {"time_us": last["frame"]["time_us"]}
    headers = {"content-type": "application/json"}
    response = server.http.post(f"/v1/sessions/{session_id}/steps", content=json.dumps(bad), headers=headers)

    assert failure(response) == tuple(expected)
    assert SECRET not in response.text + server.log.read_text("utf-8")
    assert server.post(session_id, last).json() == server.steps([*before, last])[-1]


def test_other_failures_have_the_same_shape(server):
    headers = {"content-type": "application/json"}
    assert failure(server.http.post("/v1/sessions", content="{", headers=headers)) == (422, "bad_request")
    assert failure(server.http.post("/v1/sessions", json={"target": "heart"})) == (422, "bad_request")
    assert failure(server.http.get("/nowhere")) == (404, "not_found")
    assert failure(server.http.put("/v1/clips")) == (405, "method_not_allowed")
    assert failure(server.http.post("/v1/clips")) == (422, "bad_request")


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    with socket.create_connection((server.http.base_url.host, server.http.base_url.port), timeout=30) as connection:
        connection.sendall(b"POST /v1/clips HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_an_oversized_body_of_unstated_length_is_refused(server):
    chunks = (b" " * 2**20 for _ in range(limits.PACKET_BYTES // 2**20 + 1))
    response = server.http.post("/v1/sessions", content=chunks, headers={"content-type": "application/json"})
    assert failure(response) == (413, "body_too_large")


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"clip": b""}, "bad_clip"),
        ({"clip": SECRET.encode()}, "bad_clip"),
        ({"imu": f"{SECRET},b\n1,2".encode()}, "bad_table"),
        ({"gaze": f"time,x,y\n0,{SECRET},1".encode()}, "bad_table"),
        ({"gaze": b"time,x,y\n1700000000.0,0.5,0.5\n1700000000.1,0.5,0.5"}, "bad_table"),
    ],
)
def test_a_bad_file_is_refused_without_its_name_or_content(server, scan, files, code):
    named = {part: (f"{SECRET}.dat", content) for part, content in ({"clip": scan.mp4()} | files).items()}
    response = server.clip(**named)
    assert failure(response) == (422, code)
    assert SECRET not in response.text + server.log.read_text("utf-8") + server.http.get("/metrics").text


def test_metrics_count_steps_and_errors(server, scan):
    before = server.metrics()
    server.steps([*list(scan.packets())[:3], {"sequence": 9}])
    server.post("0" * 32, {"sequence": 1})
    grown = {key: value - before[key] for key, value in server.metrics().items()}
    assert all(name.startswith("sonoguide_") for name, *_ in grown)
    assert grown["sonoguide_stage_seconds_bucket", "0.167", "step"] <= 3
    assert grown["sonoguide_packets_total", "stepped"] == grown["sonoguide_stage_seconds_count", "combined"] == 3
    assert grown["sonoguide_packets_total", "skipped"] == 1
    assert grown["sonoguide_errors_total", "session_not_found", "rest"] == 1


@pytest.mark.parametrize(("part", "times"), [("clip", 2), ("clip", 30), ("imu", 2), ("gaze", 2)])
def test_a_repeated_file_is_refused_with_a_pointer_to_exams(server, scan, part, times):
    files = {"clip": frames.encode_png(scan.frames[0]), "imu": scan.imu_csv(), "gaze": scan.gaze_csv()}
    response = server.http.post("/v1/clips", files=[*files.items(), *[(part, files[part])] * (times - 1)])
    assert failure(response) == (422, "bad_request")
    assert "POST /v1/exams" in response.text


@pytest.mark.parametrize("blank", ["", " "])
def test_a_blank_form_field_is_absent(server, scan, blank):
    still = frames.encode_png(scan.frames[0])
    fields = dict.fromkeys([*ClipOptions.model_fields, "imu", "gaze"], blank)
    assert server.clip(fields, clip=still).raise_for_status().json() == server.clip(clip=still).json()
