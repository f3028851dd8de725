"""Requests that are huge, stall or find no room cost the service little, and only for a while."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import repeat

import grpc
import numpy as np
import psutil
import pytest
from tests.support import neighbours, scans, servers
from tests.support.neighbours import LINES, received, sent

from sonoguide import limits
from sonoguide.imaging import frames
from sonoguide.v1 import sonoguide_pb2 as pb
from sonoguide.v1.sonoguide_pb2_grpc import ScanServiceStub

pytestmark = pytest.mark.slow

JSON = {"content-type": "application/json"}
TURN = {"time_us": 0, "orientation": {"w": 1, "x": 0, "y": 0, "z": 0}}
LOOK = {"time_us": 0, "x": 0.5, "y": 0.5}


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    wrapper = neighbours.after("limits.IDLE_SECONDS = 2")
    with servers.service(tmp_path_factory.mktemp("impatient"), "--threads", 2, wrapper=wrapper) as running:
        running.clip(clip=b"x")  # Its job process is then warm, and no longer grows.
        yield running


@pytest.fixture(scope="module")
def still(scan):
    return frames.encode_png(scan.frames[-1])


def clips_in_flight(server):
    return server.metrics()["sonoguide_in_flight", "clips"]


def test_millions_of_samples_are_refused_before_they_are_parsed(impatient):
    session_id = impatient.open()
    start = pb.ScanRequest(session_id=session_id, packet=pb.Packet(sequence=7)).SerializeToString()
    samples = pb.Packet(imu=[pb.ImuSample()]).SerializeToString() * 8_000_000
    flood = start + pb.Frame(encoded=samples).SerializeToString()  # field 2 of a request, too
    body = b'{"sequence": 7, "imu": [' + b"{}," * 8_000_000 + b"{}]}"
    impatient.peak_mb()
    before = impatient.peak_mb()
    with grpc.insecure_channel(impatient.grpc) as channel:
        scan = channel.stream_stream("/sonoguide.v1.ScanService/Scan", None, pb.ScanResponse.FromString)
        refused, answered = scan(iter([flood, start]))
    response = impatient.http.post(f"/v1/sessions/{session_id}/steps", content=body, headers=JSON)
    assert impatient.peak_mb() < before + 100
    assert (refused.error.sequence, refused.error.code, answered.step.sequence) == (7, "bad_request", 7)
    assert response.json()["error"] == {"code": "bad_request", "message": refused.error.message}
    assert "10,000 samples" in refused.error.message


def test_the_most_samples_are_taken_and_one_more_is_not(impatient, scan):
    most = limits.SENSOR_SAMPLES_PER_PACKET
    full = next(scan.packets()) | {"imu": [TURN] * most, "gaze": [LOOK] * most}
    (step,) = impatient.steps([full])
    assert step["gaze"]["status"] == "warming_up"
    for bad in ({"gaze": [LOOK] * (most + 1)}, {"imu": [TURN] * 900 + [{"time_us": 0}]}):
        assert impatient.post(impatient.open(), full | bad).status_code == 422
    request = neighbours.request(impatient.open(), full)
    overfull = pb.ScanRequest(session_id=request.session_id, packet=pb.Packet(gaze=[pb.GazeSample()] * (most + 1)))
    refused, answered = neighbours.streamed(impatient, [overfull, request])
    assert (refused.error.code, answered.step.plane.label) == ("bad_request", step["plane"]["label"])


def test_uploads_that_stall_give_up_their_places(impatient, still):
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(sent(impatient, "/v1/clips", withheld=9, files={"clip": still}))
            for _ in range(limits.CLIPS_AT_ONCE)
        ]
        for reply in map(received, stalled):
            assert reply.startswith(b"HTTP/1.1 408")
            assert b"body_stalled" in reply
        assert impatient.clip(clip=still).status_code == 200


def test_a_body_that_trickles_is_ended_and_one_that_is_only_slow_is_not(impatient):
    def slowly(size):
        for _ in range(6):
            yield b" " * size
            time.sleep(0.5)
        yield b"{}"

    assert impatient.http.post("/v1/sessions", content=slowly(8000), headers=JSON).status_code == 200
    with sent(impatient, "/v1/sessions", withheld=999, content=b" " * 1000, headers=JSON) as connection:
        before = impatient.metrics()["sonoguide_errors_total", "body_stalled", "rest"]

        def is_ended():
            connection.send(b" ")
            return impatient.metrics()["sonoguide_errors_total", "body_stalled", "rest"] > before

        impatient.wait_until(is_ended, 30)


@pytest.mark.parametrize("headers", [LINES, {}])
def test_a_reply_that_nobody_reads_gives_up_its_place(impatient, scan, headers):
    # Familiar imagery has long steps, and the reply must be far more than the sockets hold.
    clip = scans.video([picture[::2, ::2].copy() for picture in scan.frames] * 16, 6)
    ended_before = impatient.log.read_text("utf-8").count("analyze_clip")
    with sent(impatient, "/v1/clips", files={"clip": clip}, headers=headers) as connection:
        impatient.wait_until(lambda: impatient.log.read_text("utf-8").count("analyze_clip") > ended_before)
        assert clips_in_flight(impatient) == 0
        with suppress(ConnectionResetError):  # on a slow machine, the kernel's limit comes before the service's
            assert b"best_windows" not in neighbours.received(connection)


def test_a_stream_that_nobody_reads_is_ended(impatient, scan):
    packet = list(scan.packets(include={"samples": limits.DRAWS_PER_STEP}))[-1]
    with grpc.insecure_channel(impatient.grpc, [("grpc.http2.bdp_probe", 0)]) as channel:
        replies = ScanServiceStub(channel).Scan(repeat(neighbours.request(impatient.open(), packet), 400))
        impatient.wait_until(lambda: impatient.metrics()["sonoguide_errors_total", "reply_stalled", "grpc"])
        with pytest.raises(grpc.RpcError) as failure:
            list(replies)
    assert failure.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED


def test_large_packets_wait_for_room_and_small_ones_do_not(server):
    large = {"content": b" " * (limits.PACKET_BYTES - 2) + b"{}", "headers": JSON}
    with ThreadPoolExecutor() as pool:
        with sent(server, "/v1/sessions", withheld=1, **large), sent(server, "/v1/sessions", withheld=1, **large):
            waiting = pool.submit(server.http.post, "/v1/sessions", **large)
            server.wait_until(lambda: server.metrics()["sonoguide_in_flight", "requests"] == 3)
            assert server.metrics()["sonoguide_held_bytes",] == 2 * limits.PACKET_BYTES
            assert server.open()
            assert not waiting.done()
        assert waiting.result().status_code == 200
    server.wait_until(lambda: server.metrics()["sonoguide_held_bytes",] == 0)


def test_eight_clips_of_the_largest_frames_fit_in_a_replicas_memory(tmp_path):
    """The replica is its own, since what other tests leave in a shared one would count as the clips'."""
    clip = scans.video([np.zeros((3072, 4096), np.uint8)] * 11, 30, "mpeg4", "yuv420p")
    with servers.service(tmp_path, "--threads", 2) as replica, ThreadPoolExecutor(limits.CLIPS_AT_ONCE) as pool:
        statuses = set(pool.map(lambda _: replica.clip(clip=clip).status_code, range(limits.CLIPS_AT_ONCE)))
        assert statuses == {200}
        assert replica.peak_mb() < 1000


def test_a_full_temporary_folder_is_the_services_fault_and_is_logged(impatient):
    process = psutil.Process(impatient.process.pid)
    usual = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (2**21, usual[1]))
    try:
        response = impatient.clip(clip=bytes(2**22))
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, usual)
    assert (response.status_code, response.json()["error"]["code"]) == (503, "storage_full")
    lines = map(json.loads, impatient.log.read_text("utf-8").splitlines())
    (line,) = (line for line in lines if "temporary folder" in line["message"])
    assert (line["level"], line["request_id"]) == ("error", response.headers["x-request-id"])
