"""The bridge against the reference library. The session knows the true turn, so that the geometry can be exact."""

import asyncio
import tracemalloc
from contextlib import asynccontextmanager, suppress

import numpy as np
import pyigtl
import pytest
from scipy.spatial.transform import Rotation
from tests.support import igtl, servers
from tests.support.igtl import EPOCH, TrackedProbe

from sonoguide import limits
from sonoguide.errors import Unauthenticated, Unavailable
from sonoguide.messages import Cue, Plane, Probe, Quaternion, RotationDistribution, Skill, Step
from sonoguide.reports.wording import advice
from sonoguide.sensors import rotations
from sonoguide.transports.igtl import feed, tracking
from sonoguide.transports.igtl.bridge import NO_SCALE, Bridge, Console, Timeouts
from sonoguide.transports.igtl.link import Address
from sonoguide.transports.igtl.tracking import Rig

pytestmark = pytest.mark.slow

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32), dtype=np.uint8)
PROBE = TrackedProbe(columns=32)
ON_PLANE = Rotation.identity()
IDENTITY = np.eye(4)
CUE = "tilt away 9 deg (90% sure)"
# A busy machine must not part an image from its pose, or make an answer late.
LONG_TIMEOUTS = Timeouts(pose_seconds=0.5, live_seconds=60)


class Oracle:
    """Advises on every frame, from the latest orientation that it was given."""

    def __init__(self):
        self.packets = []
        self.sessions = 0
        self.open_sessions = 0
        self.said = []
        self.free = asyncio.Event()
        self.free.set()
        self.failure = None
        self._orientation = ON_PLANE

    @asynccontextmanager
    async def session(self):
        self.sessions += 1
        self.open_sessions += 1
        try:
            yield self._step
        finally:
            self.open_sessions -= 1

    async def _step(self, packet):
        self.packets.append(packet)
        await self.free.wait()
        if self.failure:
            raise self.failure
        for sample in packet.imu:
            self._orientation = Rotation.from_quat(sample.orientation.wxyz, scalar_first=True)
        w, x, y, z = rotations.to_quaternion(self._orientation.inv() * PROBE.room)
        probe = Probe(
            status="ok",
            to_target=RotationDistribution(mean=Quaternion(w=w, x=x, y=y, z=z), covariance=[]),
            cue=Cue(manoeuvre="tilt", direction="away", degrees=9, confidence=0.9),
        )
        plane = Plane(label="femur", probabilities={})
        return Step(sequence=packet.sequence, release="", plane=plane, skill=Skill(score=0.5), probe=probe)


@asynccontextmanager
async def bridged(port, display=None, timeouts=LONG_TIMEOUTS, **rig):
    oracle = Oracle()
    console = Console(advice, lambda step: None, oracle.said.append)
    addresses = Address("127.0.0.1", port), display and Address("127.0.0.1", display.port)
    task = asyncio.create_task(Bridge(*addresses, Rig(**rig), oracle.session, console, timeouts).run())
    try:
        yield oracle
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
    assert oracle.open_sessions == 0


@asynccontextmanager
async def connected(peer, **options):
    async with bridged(peer.port, **options) as oracle:
        await peer.connection()
        yield oracle


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def pose_at(index):
    return rotations.from_degrees([20 - index / 10, 5, -12])


def embedded(peer, seconds, pose, name="Image_Reference", pixels=PIXELS):
    peer.image(name, seconds, PROBE.image_to_world(pose), pixels)


def image_then_its_transform(peer, seconds, pose):
    peer.image("Image_Image", seconds, IDENTITY, PIXELS)
    peer.transform("StylusToReference", seconds, igtl.rigid(pose.inv()))
    peer.transform("ImageToReference", seconds, PROBE.image_to_world(pose))


def marker_and_calibration(peer, seconds, pose):
    peer.transform("ImageToProbe", seconds, PROBE.image_to_marker)
    peer.transform("ProbeToTracker", seconds, PROBE.marker_to_world(pose))
    peer.image("Image_Image", seconds, IDENTITY, PIXELS)


def image_in_the_markers_frame(peer, seconds, pose):
    peer.image("Image_Probe", seconds, PROBE.image_to_marker, PIXELS)
    peer.transform("ProbeToReference", seconds, PROBE.marker_to_world(pose))


def embedded_beside_the_marker(peer, seconds, pose):
    embedded(peer, seconds, pose)
    peer.transform("ProbeToReference", seconds, PROBE.marker_to_world(pose))


def named_among_others(peer, seconds, pose):
    peer.image("Webcam", seconds, IDENTITY, PIXELS[::-1])
    peer.image("Ultrasound_Sensor", seconds, PROBE.image_to_marker, PIXELS)
    peer.transform("ProbeToReference", seconds, igtl.rigid(pose.inv()))
    peer.transform("SensorToFieldGenerator", seconds, PROBE.marker_to_world(pose))


def assert_is_blank(answer):
    assert answer["Cue"].startswith("none: ")
    assert (answer["Plane"], answer["Score"], answer["Measures"]) == ("none", "none", "none")
    assert (answer["Target"] == IDENTITY).all()


@pytest.mark.parametrize(
    ("send", "followed", "rig"),
    [
        (embedded, PROBE.image_to_world, {}),
        (image_then_its_transform, PROBE.image_to_world, {}),
        (marker_and_calibration, PROBE.marker_to_world, {}),
        (image_in_the_markers_frame, PROBE.marker_to_world, {}),
        (embedded_beside_the_marker, PROBE.image_to_world, {}),
        (named_among_others, PROBE.marker_to_world, {"image": "Ultrasound_Sensor", "pose": "SensorToFieldGenerator"}),
    ],
)
async def test_each_arrangement_gives_the_probes_pose_the_scale_and_the_true_target(peer, send, followed, rig):
    async with connected(peer, **rig) as oracle:
        for index in range(4):
            send(peer, EPOCH + index / 30, pose_at(index))
            answer = await peer.answer_to(EPOCH + index / 30)
            packet = oracle.packets[-1]
            (sample,) = packet.imu
            expected = rotations.to_quaternion(PROBE.room * pose_at(index))
            assert sample.orientation.wxyz == pytest.approx(expected, abs=1e-5)
            assert packet.frame.time_us == sample.time_us == pytest.approx(index * 1e6 / 30, abs=1)
            assert packet.frame.raw.pixels == PIXELS.tobytes()
            assert packet.include.pixel_size_mm == pytest.approx(0.4)
            assert [answer[name] for name in ("Cue", "Plane", "Score", "Notes")] == [CUE, "femur", "0.50", "none"]
            assert answer["Target"] == pytest.approx(followed(ON_PLANE), abs=1e-3)
        assert oracle.sessions == 1


@pytest.mark.parametrize("mounting", [None, PROBE.mounting])
async def test_a_marker_alone_needs_a_mounting_and_a_spacing_of_one_is_no_scale(peer, mounting):
    async with connected(peer, mounting=mounting) as oracle:
        peer.transform("ProbeToTracker", EPOCH, PROBE.marker_to_world(pose_at(0)))
        peer.image("Image_Image", EPOCH, IDENTITY, PIXELS)
        answer = await peer.answer_to(EPOCH)
    assert oracle.packets[0].include.pixel_size_mm is None
    assert oracle.packets[0].include.landmarks  # the screen may have a ruler
    assert NO_SCALE in answer["Notes"]
    if mounting is None:
        assert (answer["Cue"], oracle.packets[0].imu) == ("none: no IMU", [])
        assert (answer["Target"] == IDENTITY).all()
        assert tracking.UNKNOWN_AXES in answer["Notes"]
        assert tracking.UNKNOWN_AXES in oracle.said
    else:
        assert answer["Target"][:3, :3] == pytest.approx(PROBE.marker_to_world(ON_PLANE)[:3, :3], abs=1e-5)


@pytest.mark.parametrize(
    "pixels",
    [
        np.dstack([PIXELS] * 3),
        np.dstack([PIXELS] * 3 + [0 * PIXELS]),
        (PIXELS.astype(int) * 257).astype("<u2"),
        (PIXELS.astype(int) * 16 + 7).astype(">u2"),
        (PIXELS.astype(int) * 4).astype(">i2"),
        PIXELS.astype("<f4"),
    ],
    ids=lambda pixels: f"{pixels.dtype.str}{pixels.shape[2:]}",
)
async def test_colour_and_deeper_images_give_the_same_frame(peer, pixels):
    async with connected(peer, timeouts=LONG_TIMEOUTS._replace(pose_seconds=0)) as oracle:
        embedded(peer, EPOCH, ON_PLANE, pixels=pixels)
        await peer.answer_to(EPOCH)
    assert oracle.packets[0].frame.raw.pixels == PIXELS.tobytes()


@pytest.mark.parametrize(
    "lost", [None, IDENTITY, IDENTITY * np.nan, IDENTITY * 0], ids=["silent", "one", "nan", "zero"]
)
async def test_there_is_no_cue_while_the_tracker_has_lost_the_probe(peer, lost):
    async with connected(peer) as oracle:
        image_then_its_transform(peer, EPOCH, pose_at(0))
        await peer.answer_to(EPOCH)
        peer.image("Image_Image", EPOCH + 0.2, IDENTITY, PIXELS)
        if lost is not None:
            peer.transform("ImageToReference", EPOCH + 0.2, lost)
        answer = await peer.answer_to(EPOCH + 0.2)
        assert (answer["Cue"], oracle.packets[-1].imu) == ("none: no IMU", [])
        assert (answer["Target"] == IDENTITY).all()
        assert tracking.LOST in answer["Notes"]
        image_then_its_transform(peer, EPOCH + 0.4, pose_at(1))
        assert (await peer.answer_to(EPOCH + 0.4))["Cue"] == CUE


@pytest.mark.parametrize(("image_seconds", "pose_seconds"), [(0, 0), (EPOCH, EPOCH), (EPOCH, 0), (0, EPOCH)])
async def test_messages_that_keep_no_time_are_timed_as_they_come(peer, image_seconds, pose_seconds):
    async with connected(peer, timeouts=LONG_TIMEOUTS._replace(pose_seconds=0)) as oracle:
        for index in range(8):
            peer.transform("ImageToReference", pose_seconds, PROBE.image_to_world(pose_at(index)))
            peer.image("Image", image_seconds, IDENTITY, PIXELS)
            await peer.answer_to(image_seconds)
    intervals = np.diff([packet.frame.time_us for packet in oracle.packets[3:]])
    assert (intervals > 0).all()
    expected = rotations.to_quaternion(PROBE.room * pose_at(7))
    assert oracle.packets[-1].imu[0].orientation.wxyz == pytest.approx(expected, abs=1e-5)


async def test_the_second_versions_metadata_is_read_whatever_its_letters(peer):
    async with connected(peer) as oracle:
        for index, status in enumerate(["OK", "MISSING"]):
            # The reference library in Debian is older than that version.
            message = pyigtl.ImageMessage(PIXELS[None], PROBE.image_to_world(pose_at(index)), timestamp=EPOCH + index)
            message.header_version = 2
            message.metadata = {"PatientName": "Zoe Doe", "ProbeToTrackerTransformStatus": status}
            peer.bytes(message.pack().replace(b"Zoe Doe", "Zoë Doe".encode("latin-1")))
            await peer.answer_to(EPOCH + index)
    assert [len(packet.imu) for packet in oracle.packets] == [1, 0]


async def test_a_refused_key_ends_it(peer):
    async def scan():
        async with connected(peer) as oracle:
            oracle.failure = Unauthenticated("unauthenticated", "The API key is wrong.")
            embedded(peer, EPOCH, ON_PLANE)
            assert_is_blank(await peer.answer(lambda answer: "stopped" in answer["Cue"]))
            await until(lambda: not oracle.open_sessions)

    with pytest.raises(Unauthenticated):
        await scan()


async def test_it_steps_the_newest_image_when_the_source_is_faster(peer):
    async with connected(peer, timeouts=LONG_TIMEOUTS._replace(live_seconds=0.1)) as oracle:
        oracle.free.clear()
        image_then_its_transform(peer, EPOCH, pose_at(0))
        await until(lambda: oracle.packets)
        for index in range(1, 301):
            image_then_its_transform(peer, EPOCH + index / 30, pose_at(index))
        peer.image("Volume", EPOCH, IDENTITY, PIXELS, slices=2)  # its note shows when all has been read
        await until(lambda: len(oracle.said) > 1)
        oracle.free.set()
        await until(lambda: len(oracle.packets) > 1)
    _, newest = oracle.packets
    assert newest.frame.time_us == 10_000_000
    expected = rotations.to_quaternion(PROBE.room * pose_at(300))
    assert newest.imu[0].orientation.wxyz == pytest.approx(expected, abs=1e-5)


async def live_answer(source, screen):
    """Sends images until one is answered in time, however busy the machine is."""
    for index in range(100):
        embedded(source, EPOCH + index / 100, pose_at(index))
        answer = await screen.answer()
        if answer["Cue"] == CUE:
            return answer
    pytest.fail("no answer came in time")


@pytest.mark.parametrize("trouble", ["no images", "a stalled service", "a failed step"])
async def test_a_cue_is_cleared_when_no_newer_one_follows(peer, trouble):
    async with connected(peer, timeouts=Timeouts(0, 0.3)) as oracle:
        await live_answer(peer, peer)
        if trouble == "a stalled service":
            oracle.free.clear()
        if trouble == "a failed step":
            oracle.failure = Unavailable("unavailable", "The server did not answer.")
        if trouble != "no images":
            embedded(peer, EPOCH + 1, ON_PLANE)
            embedded(peer, EPOCH + 2, ON_PLANE)
        assert_is_blank(await peer.answer(lambda answer: answer["Cue"] != CUE))
        if oracle.failure:
            await until(lambda: oracle.failure.message in oracle.said[-1])
        oracle.failure = None
        oracle.free.set()
        await live_answer(peer, peer)


async def test_an_answer_that_comes_late_is_not_shown(peer):
    async with connected(peer, timeouts=Timeouts(0, 0.2)) as oracle:
        oracle.free.clear()
        embedded(peer, EPOCH, ON_PLANE)
        await until(lambda: oracle.packets)
        await asyncio.sleep(0.25)
        oracle.free.set()
        await asyncio.sleep(0.05)
    while "stopped" not in (answer := await peer.answer())["Cue"]:
        assert_is_blank(answer)


async def test_answers_can_go_to_another_server_which_is_cleared_when_the_source_goes(peer, peer_program):
    async with igtl.peer(peer_program) as screen, connected(peer, display=screen, timeouts=Timeouts(0, 0.3)):
        await screen.connection()
        await live_answer(peer, screen)
        peer.hang_up()
        assert await peer.line() == "closed"  # it was sent nothing
        assert_is_blank(await screen.answer(lambda answer: answer["Cue"] != CUE))


async def test_it_waits_for_a_source_and_comes_back_with_a_blank_screen_and_a_new_session(peer_program):
    port = servers.free_port()
    async with bridged(port) as oracle:
        await until(lambda: oracle.said)
        assert oracle.said == ["The source does not answer. Trying again."]
        async with igtl.peer(peer_program, port) as peer:
            for number, end in enumerate([b"", igtl.header(b"IMAGE", b"Cut", 999) + b"off", None], start=1):
                await peer.connection()
                assert_is_blank(await peer.answer())
                image_then_its_transform(peer, EPOCH, ON_PLANE)
                await peer.answer_to(EPOCH)
                assert (oracle.sessions, oracle.open_sessions) == (number, 1)
                if end is not None:
                    peer.bytes(end)
                    peer.hang_up()


async def test_a_pose_in_another_world_frame_starts_a_new_session(peer):
    async with connected(peer) as oracle:
        embedded(peer, EPOCH, pose_at(0))
        await peer.answer_to(EPOCH)
        peer.transform("ImageToTracker", EPOCH + 0.1, TrackedProbe(seed=1).image_to_world(pose_at(1)))
        embedded(peer, EPOCH + 0.1, pose_at(1))
        await peer.answer_to(EPOCH + 0.1)
    assert oracle.sessions == 2


@pytest.mark.parametrize(
    "start", [igtl.header(b"IMAGE", b"Huge", 2**63), b"HTTP/1.1 400 Bad Request\r\n" * 3, b"\xff" * 58]
)
async def test_what_cannot_be_a_message_ends_the_connection(peer, start):
    async with connected(peer) as oracle:
        peer.bytes(start)
        await peer.connection()
    assert "no OpenIGTLink message" in oracle.said[1]


async def test_an_oversized_message_is_skipped_without_being_held():
    size = limits.PACKET_BYTES + 2**20
    chunk = bytes(2**16)

    async def send(reader, writer):
        writer.write(igtl.header(b"IMAGE", b"Volume", size))
        for _ in range(size // len(chunk)):
            writer.write(chunk)
            await writer.drain()
        await reader.read()
        writer.close()

    tracemalloc.start()
    try:
        async with (
            await asyncio.start_server(send, "127.0.0.1", 0) as source,
            bridged(source.sockets[0].getsockname()[1], timeouts=Timeouts(0, 0.1)) as oracle,
        ):
            await until(lambda: len(oracle.said) > 1)
        assert tracemalloc.get_traced_memory()[1] < size / 4
    finally:
        tracemalloc.stop()
    assert oracle.said[1] == "A message of over 32 MiB was skipped."


async def test_messages_of_no_use_are_skipped_and_named_by_their_fault_alone(peer, caplog):
    rng = np.random.default_rng(0)
    name = "Jane_Doe"
    async with connected(peer) as oracle:
        peer.bytes(igtl.header(b"STATUS", b"\xc3", 4) + b"Jane")
        for _ in range(200):
            body = rng.choice([0, 0, 0, 1, 3, 255], rng.integers(100)).astype(np.uint8).tobytes()
            peer.bytes(igtl.header(rng.choice([b"IMAGE", b"TRANSFORM"]), b"Jane", len(body), rng.integers(1, 3)) + body)
        peer.image(name, EPOCH, IDENTITY, PIXELS, slices=3)
        peer.image(name, EPOCH, IDENTITY, np.dstack([PIXELS] * 2))
        image_then_its_transform(peer, EPOCH, ON_PLANE)
        answer = await peer.answer_to(EPOCH)
    assert (answer["Cue"], len(oracle.packets)) == (CUE, 1)
    assert all(fault in answer["Notes"] for fault in ("damaged", "several slices", "grey, RGB or RGBA"))
    assert "Jane" not in f"{answer}{oracle.said}{caplog.text}"


@pytest.mark.parametrize(("named", "note"), [(None, feed.SEVERAL_IMAGES), ("Absent", feed.OTHER_IMAGES)])
async def test_it_does_not_guess_among_images(peer, named, note):
    async with connected(peer, image=named, timeouts=Timeouts(0, 0.1)) as oracle:
        for index in range(10):
            embedded(peer, EPOCH + index, ON_PLANE, "Left")
            embedded(peer, EPOCH + index, ON_PLANE, "Right")
        assert_is_blank(await peer.answer(lambda answer: note in answer["Notes"] and answer["Plane"] == "none"))
    assert len(oracle.packets) <= (named is None)  # before the second one was known
