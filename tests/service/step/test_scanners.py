"""What scanners really send."""

import base64
import os
import signal
import threading
import time

import grpc
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from tests.support import scans, servers
from tests.support.scans import assert_same, base64_png, shifted, with_frame

from sonoguide.imaging import frames
from sonoguide.messages import Packet
from sonoguide.sensors import quaternions, rotations
from sonoguide.transports.grpc import converters
from sonoguide.v1 import sonoguide_pb2 as pb
from sonoguide.v1.sonoguide_pb2_grpc import ScanServiceStub
from sonoguide_trainer.augment.whole_screens import on_screen


@pytest.fixture(scope="module")
def packets(scan):
    return list(scan.packets())


@pytest.fixture(scope="module")
def reference(server, packets):
    return server.steps(packets)


def advice(step):
    return quaternions.to_degrees([step["probe"]["to_target"]["mean"][name] for name in "wxyz"])


def resets(steps):
    return {index: step["reset"] for index, step in enumerate(steps) if step["reset"]}


def test_sensor_clocks_may_be_offset(server, packets, reference):
    late = [shifted(shifted(packet, 7 * 10**9, ["imu"]), -400_000, ["gaze"]) for packet in packets]
    assert server.steps(late, imu_offset_us=-7 * 10**9, gaze_offset_us=400_000) == reference


def restamped(packet, scale, parts):
    scaled = {part: [s | {"time_us": int(s["time_us"] * scale)} for s in packet[part]] for part in parts - {"frame"}}
    return with_frame(packet | scaled, time_us=int(packet["frame"]["time_us"] * (scale if "frame" in parts else 1)))


@pytest.mark.parametrize(("scale", "unit"), [(1e-3, "milliseconds"), (1e3, "nanoseconds")])
@pytest.mark.parametrize(
    ("parts", "named"), [({"frame", "imu", "gaze"}, "frames"), ({"imu"}, "IMU"), ({"gaze"}, "gaze")]
)
def test_a_sender_is_told_when_its_stamps_are_in_another_unit(server, packets, scale, unit, parts, named):
    last = server.steps(restamped(packet, scale, parts) for packet in packets[:6])[-1]
    (note,) = last["notes"]
    assert note.startswith(f"The {named}")
    assert unit in note
    assert last["skipped"] == (named == "frames" and scale < 1)


def test_and_when_its_gaze_is_in_pixels(server, packets, reference):
    in_pixels = [p | {"gaze": [s | {"x": s["x"] * 320, "y": s["y"] * 240} for s in p["gaze"]]} for p in packets[:3]]
    assert "pixels" in server.steps(in_pixels)[-1]["notes"][0]
    assert not any(step["notes"] for step in reference)


def test_a_whole_log_in_the_first_packet_serves_every_step(server, scan, packets, reference):
    log = [
        {"time_us": time, "orientation": dict(zip("wxyz", scan.imu[time // 20_000, 1:].tolist(), strict=True))}
        for time in range(0, 5_000_000, 500)
    ]
    steps = server.steps([packets[0] | {"imu": log}, *(packet | {"imu": []} for packet in packets[1:])])
    assert [step["probe"]["status"] for step in steps] == [step["probe"]["status"] for step in reference]
    assert advice(steps[14]) == pytest.approx(advice(reference[14]), abs=0.5)


def test_the_imu_may_be_mounted_any_way(server, reference):
    scan = scans.approach()
    mounting = Rotation.from_rotvec([2, 0.4, -1])
    scan.imu[:, 1:] = rotations.to_quaternion(Rotation.from_quat(scan.imu[:, 1:], scalar_first=True) * mounting.inv())
    stated = dict(zip("wxyz", rotations.to_quaternion(mounting), strict=True))
    assert_same(server.steps(scan.packets(), mounting=stated), reference)


def test_advice_on_a_flipped_image_is_about_the_image_as_shown(server, reference):
    scan = scans.approach(start=(16, 8, -10))
    needed = pytest.approx(scan.poses[14].inv().as_rotvec(degrees=True), abs=3)
    assert advice(server.steps(scan.packets())[14]) == needed
    scan.frames = [picture[:, ::-1].copy() for picture in scan.frames]
    assert advice(server.steps(scan.packets(), flipped=True)[14]) * [-1, -1, 1] == needed


def test_a_stated_region_gives_the_images_answers_in_the_screens_fractions(server, reference):
    scan = scans.approach()
    scan.frames = [np.pad(picture, ((240, 0), (0, 320)), mode="wrap") for picture in scan.frames]
    scan.gaze[:, 1:] = scan.gaze[:, 1:] / 2 + (0, 0.5)
    last = server.steps(scan.packets(), region={"left": 0, "top": 0.5, "right": 0.5, "bottom": 1})[-1]
    assert_same([last[part] for part in ("plane", "probe")], [reference[-1][part] for part in ("plane", "probe")])
    found = last["gaze"]["next"]
    alone = reference[-1]["gaze"]["next"]
    assert_same(found["mean"], {"x": alone["mean"]["x"] / 2, "y": alone["mean"]["y"] / 2 + 0.5})
    assert_same(found["covariance"], (np.array(alone["covariance"]) / 4).tolist())


@pytest.mark.parametrize("seed", range(3))
def test_a_whole_screen_needs_no_region(server, reference, seed):
    scan = scans.approach()
    scan.frames, (place, *_) = zip(*(on_screen(p, np.random.default_rng(seed)) for p in scan.frames), strict=True)
    steps = server.steps(scan.packets(gaze=False))
    assert advice(steps[14])[::2] == pytest.approx(advice(reference[14])[::2], abs=4)
    assert steps[-1]["plane"]["label"] == reference[-1]["plane"]["label"]
    across = sorted(centre["mean"]["x"] * scan.frames[0].shape[1] for centre in steps[-1]["gaze"]["centres"])
    assert (np.array(across) - place.left) / place.size.width == pytest.approx([0.38, 0.62], abs=0.06)


def test_a_4k_frame(server, scan, packets):
    pixels = frames.prepare(scan.frames[-1], frames.Size(2880, 2160))
    raw = {"width": 3840, "height": 2160, "pixels": base64.b64encode(np.pad(pixels, ((0, 0), (480, 480)))).decode()}
    (step,) = server.steps([packets[0] | {"frame": {"time_us": 0, "raw": raw}}])
    assert step["plane"]["label"] == "brain_transventricular"


@pytest.mark.parametrize("error_us", [10**12, -(10**12), 1_500_000])
def test_one_wild_time_is_as_if_its_frame_were_lost(server, packets, error_us):
    wild = server.steps([*packets[:15], shifted(packets[15], error_us, ["frame"]), *packets[16:]])
    assert wild[16:] == server.steps([*packets[:15], packets[15] | {"frame": None}, *packets[16:]])[16:]
    assert wild[16]["probe"]["status"] == "ok"


def test_a_gap_a_new_target_and_a_new_size_start_over_and_say_so(server, scan, packets):
    small = [with_frame(p, encoded=base64_png(f[::2, ::2])) for p, f in zip(packets, scan.frames, strict=True)]
    for reason, after in {
        "gap": [shifted(packet, 5_000_000) for packet in packets[15:]],
        "new_size": small[15:],
    }.items():
        steps = server.steps(packets[:15] + after)
        assert resets(steps) == {15: reason}
        assert steps[16]["probe"]["status"] == "warming_up"
    steps = server.steps([*packets[:15], packets[15] | {"target": "head", "frame": None}, *packets[16:]], "femur")
    assert resets(steps) == {16: "new_target"}
    assert steps[-1]["probe"]["distance_deg"] < 5


def test_a_change_of_depth_carries_on(server, scan, packets):
    deeper = [frames.prepare(picture[20:-20, 27:-27], frames.Size(320, 240)) for picture in scan.frames]
    steps = server.steps(
        packets[:15] + [with_frame(p, encoded=base64_png(f)) for p, f in zip(packets, deeper, strict=True)][15:]
    )
    assert not resets(steps)
    assert {step["probe"]["status"] for step in steps[14:]} == {"ok"}


def test_a_freeze_leaves_the_state_as_it_was(server, packets):
    frozen = [with_frame(packet, frozen=True, encoded=packets[0]["frame"]["encoded"]) for packet in packets[15:18]]
    without = [packet | {"frame": None} for packet in packets[15:18]]
    after_freeze, after_none = (server.steps(packets[:15] + gap + packets[18:])[18:] for gap in (frozen, without))
    for step in (*after_freeze, *after_none):  # frozen frames count in the running mean of the brain's planes
        del step["plane"]["probabilities"]
    assert after_freeze == after_none


def test_a_repeated_packet_gets_the_same_reply_and_does_not_step(server, packets, reference):
    order = [*range(12), 11, 10, 11, *range(12, 30)]
    assert server.steps(packets[index] for index in order) == [reference[index] for index in order]


def test_a_session_that_has_forgotten_a_step_says_so(server, packets):
    steps = server.steps([*packets[:12], packets[14] | {"acknowledged": 14}, packets[15] | {"acknowledged": 15}])
    assert resets(steps) == {12: "state_lost"}


def requests(stub, packets):
    session_id = stub.OpenSession(pb.OpenSessionRequest()).session_id
    return [
        pb.ScanRequest(session_id=session_id, packet=converters.packet_to_proto(Packet.model_validate(p)))
        for p in packets
    ]


def test_a_recording_sent_at_once_loses_nothing(server, packets, reference):
    with grpc.insecure_channel(server.grpc) as channel:
        replies = ScanServiceStub(channel).Scan(iter(requests(ScanServiceStub(channel), packets)))
        assert [converters.step_from_proto(reply.step).model_dump(mode="json") for reply in replies] == reference


@pytest.mark.slow
def test_when_the_service_falls_behind_the_newest_frame_wins(tmp_path, packets):
    """Redis is stopped for a while, as a scanner sends in real time."""
    with (
        servers.redis(tmp_path, servers.free_port()) as redis,
        servers.service(tmp_path, "--redis-url", redis.url) as server,
        grpc.insecure_channel(server.grpc) as channel,
    ):

        def live(sent):
            for index, request in enumerate(sent):
                if index == 10:
                    os.kill(redis.process.pid, signal.SIGSTOP)
                    threading.Timer(0.8, os.kill, (redis.process.pid, signal.SIGCONT)).start()
                yield request
                time.sleep(1 / 6)

        stub = ScanServiceStub(channel)
        steps = [converters.step_from_proto(reply.step) for reply in stub.Scan(live(requests(stub, packets[:18])))]
        dropped = [step.dropped for step in steps]
        assert [step.sequence for step in steps] == list(range(1, 19))
        assert server.metrics()["sonoguide_packets_total", "dropped"] == sum(dropped) >= 2
        # The turn across the dropped frames still counts, as it does across frames that were never sent.
        unsent = [packet | {"frame": None} if lost else packet for packet, lost in zip(packets, dropped, strict=False)]
        assert steps[-1].model_dump(mode="json") == server.steps(unsent)[-1]
