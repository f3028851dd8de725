"""Frozen pictures that are never the same twice, live ones that hardly change, and zooms."""

import io
from itertools import pairwise

import av
import grpc
import msgspec
import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial.transform import Rotation
from tests.support import scans
from tests.support.named_screens import grabbed

from sonoguide.imaging import frames
from sonoguide.imaging.motion import THUMBNAIL, Stillness, find_zoom
from sonoguide.messages import Packet
from sonoguide.readers.formats import read_clip
from sonoguide.simulation import phantom
from sonoguide.transports.grpc import converters
from sonoguide.v1 import sonoguide_pb2 as pb
from sonoguide.v1.sonoguide_pb2_grpc import ScanServiceStub

SIZE = frames.Size(288, 224)
FROZEN_AFTER_A_SECOND = [False] * 6 + [True] * 18


@pytest.fixture(params=["head", "abdomen", "femur"])
def still(request):
    return phantom.render(request.param, Rotation.identity(), np.random.default_rng(0))


def frozen(pictures):
    """At each step, with the state stored in between."""
    stored = "{}"
    found = []
    for picture in pictures:
        stillness = msgspec.json.decode(stored, type=Stillness).update(frames.prepare(picture, SIZE))
        stored = msgspec.json.encode(stillness)
        assert len(stored) < 450
        found.append(stillness.is_frozen)
    return found


def through_h264(pictures, quality):
    """At 6 frames a second, with a keyframe in every 8."""
    file = io.BytesIO()
    with av.open(file, "w", format="matroska") as output:
        stream = output.add_stream("libx264", 6, {"crf": str(quality), "g": "8", "threads": "1"})
        stream.height, stream.width = pictures[0].shape
        for picture in pictures:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="gray")))
        output.mux(stream.encode())
    return [decode() for _, decode in read_clip(file).frames]


def noisy(pictures, noise):
    rng = np.random.default_rng(1)
    return [grabbed(picture, rng, 8, noise) for picture in pictures]


@pytest.mark.parametrize("noise", [0, 1, 4])
def test_a_freeze_is_seen_through_noise(still, noise):
    assert frozen(noisy([still] * 24, noise)) == FROZEN_AFTER_A_SECOND


@pytest.mark.parametrize(("quality", "noise"), [(23, 0), (28, 0), (23, 2)])
def test_a_freeze_is_seen_through_h264_and_ends_at_once(scan, quality, noise):
    found = frozen(through_h264(noisy(scan.frames[:6] + scan.frames[6:7] * 24 + scan.frames[7:10], noise), quality))
    assert not any(found[:12] + found[30:])
    assert all(found[13:30])


def test_a_freeze_lasts_while_a_clock_runs_and_calipers_are_placed(still):
    def measured(step):
        picture = Image.fromarray(still)
        pen = ImageDraw.Draw(picture)
        pen.text((120, 2), f"10:42{':' if step % 6 < 3 else ' '}{step // 6:02}", 255)
        pen.text((220, 190), f"D {20 + 3.7 * step:.1f} mm", 255)
        end = (100 + 6 * step, 110 + step)
        pen.point([*map(tuple, np.linspace((70, 110), end, 10 + 2 * step))], 255)
        pen.text(end, "+", 255, anchor="mm")
        return np.asarray(picture)

    assert frozen(noisy(map(measured, range(24)), 1)) == FROZEN_AFTER_A_SECOND


def test_a_probe_held_still_on_live_speckle_is_not_frozen():
    rng = np.random.default_rng(0)
    held = [phantom.render("head", Rotation.identity(), rng) for _ in range(12)]
    assert not any(frozen(through_h264(held, 28)))


@pytest.mark.parametrize("noise", [0, 2])
def test_a_breath_of_half_a_pixel_is_not_frozen(still, noise):
    breathing = (ndimage.shift(still, (0.5 * np.sin(step / 2), 0), order=1) for step in range(18))
    assert not any(frozen(noisy(breathing, noise)))


def test_a_heart_that_beats_alone_is_not_frozen(still):
    def beating(step):
        picture = still.copy()
        picture[100:140, 140:180] = np.roll(still, round(3 * np.sin(2.5 * step)), 0)[100:140, 140:180]
        return picture

    assert not any(frozen(noisy(map(beating, range(18)), 1)))


def test_a_very_slow_sweep_is_not_frozen(scan):
    fading = (scan.frames[0] * (1 - share) + scan.frames[1] * share for share in np.arange(24) / 60)
    assert not any(frozen(noisy(fading, 0)))


def test_a_frame_with_few_echoes_is_frozen_only_if_it_is_the_same():
    wire = np.zeros((240, 320), np.uint8)
    wire[100:104, 100:110] = 255
    assert not any(frozen(np.roll(wire, step, 1) for step in range(24)))
    assert frozen([wire] * 24) == FROZEN_AFTER_A_SECOND


@pytest.mark.parametrize(
    ("name", "stride"),
    [("samples/head-sweep.mp4", 5), ("samples/head-sweep.mp4", 2), ("devices/dicom/DIRW0007", 1)],
)
def test_real_cines_are_not_frozen(real_data, name, stride):
    with (real_data / name).open("rb") as file:
        pictures = [decode() for index, (_, decode) in enumerate(read_clip(file).frames) if index % stride == 0]
    assert not any(frozen(pictures))


def test_every_transport_sees_the_same_freeze(server):
    scan = scans.approach(seconds=4)
    scan.frames = noisy(scan.frames[:10] + scan.frames[10:11] * 11 + scan.frames[21:], 2)
    with grpc.insecure_channel(server.grpc) as channel:
        stub = ScanServiceStub(channel)
        session_id = stub.OpenSession(pb.OpenSessionRequest()).session_id
        packets = (converters.packet_to_proto(Packet.model_validate(packet)) for packet in scan.packets())
        replies = list(stub.Scan(pb.ScanRequest(session_id=session_id, packet=packet) for packet in packets))
    streamed = [converters.step_from_proto(reply.step).model_dump() for reply in replies]
    clip = server.http.post("/v1/clips", files={"clip": scan.mp4()}).json()
    for steps in (server.steps(scan.packets()), streamed, clip["steps"]):
        assert [index for index, step in enumerate(steps) if step["probe"]["status"] == "frozen"] == [*range(16, 21)]


@pytest.mark.parametrize("target", ["head", "abdomen", "femur"])
def test_a_freeze_ends_at_once_though_the_probe_has_not_moved(target):
    rng = np.random.default_rng(0)
    held = [phantom.render(target, Rotation.identity(), rng) for _ in range(4)]
    assert frozen(noisy(held[:1] * 24 + held[1:], 2)) == FROZEN_AFTER_A_SECOND + [False] * 3


def test_a_view_is_steady_until_a_cut():
    rng = np.random.default_rng(0)
    stillness = Stillness()
    found = []
    for target in ["head"] * 4 + ["abdomen"] * 3:
        stillness = stillness.update(frames.prepare(phantom.render(target, Rotation.identity(), rng), SIZE))
        found.append(stillness.steady_steps)
    assert found == [0, 1, 2, 3, 0, 1, 2]


def zoomed(pixels, ratio):
    """About the middle of the top edge, as a change of depth does."""
    height, width = pixels.shape
    box = (width * (1 - 1 / ratio) / 2, 0, width * (1 + 1 / ratio) / 2, height / ratio)
    return np.asarray(Image.fromarray(pixels).transform((width, height), Image.EXTENT, box, Image.BICUBIC))


def zoom_between(before, after):
    return find_zoom(frames.prepare(before, THUMBNAIL), frames.prepare(after, THUMBNAIL))


@pytest.mark.parametrize("ratio", [1.06, 1.3, 2])
def test_a_zoom_is_measured_both_ways(still, ratio):
    assert zoom_between(still, zoomed(still, ratio)) == pytest.approx(ratio, rel=0.02)
    assert zoom_between(zoomed(still, ratio), still) == pytest.approx(1 / ratio, rel=0.02)


def test_a_shift_a_blank_and_a_cut_are_no_zoom(still):
    blank = np.zeros_like(still)
    assert zoom_between(still, np.roll(still, (9, -14), (0, 1))) == zoom_between(still, blank) == 1
    assert zoom_between(blank, still) is None
    assert zoom_between(still, np.random.default_rng(0).integers(256, size=still.shape, dtype=np.uint8)) is None


@pytest.fixture(scope="module")
def real_videos(real_data):
    """Each as its steps, at 6 a second."""
    videos = []
    for path in sorted((real_data / "videos").iterdir()):
        with path.open("rb") as file:
            steps = {}
            for time_us, decode in read_clip(file).frames:
                steps.setdefault(time_us * 6 // 1_000_000, decode())
        videos.append(list(steps.values()))
    return videos


@pytest.mark.slow
def test_real_videos_are_frozen_only_where_a_freeze_is_added(real_videos):
    late_steps = []
    for steps in real_videos:
        assert not any(frozen(steps))
        found = frozen(through_h264(noisy(steps[:6] + steps[6:7] * 24 + steps[9:21], 1), 23))
        assert not any(found[:10])
        assert all(found[14:30])
        late_steps.append(sum(found[30:]))
    # Two of the videos are dark and barely move, so they differ from their frozen frame by little more than noise.
    assert late_steps.count(0) >= 4
    assert max(late_steps) <= 9


@pytest.mark.slow
def test_real_videos_are_zoomed_only_where_a_zoom_is_added(real_videos):
    """Run it with `-s` to see the figures of docs/scale.md."""
    pairs = [pair for steps in real_videos for pair in pairwise(steps)]
    assert {zoom_between(*pair) for pair in pairs} <= {1, None}
    for ratio, least in (1.06, 0.5), (1.15, 0.8), (1.4, 0.8), (2, 0.8):
        zooms = [zoom_between(before, zoomed(after, ratio)) for before, after in pairs[::4]]
        zooms += [zoom_between(zoomed(before, ratio), after) for before, after in pairs[2::4]]
        share = np.mean([zoom not in (1, None) for zoom in zooms])
        print(f"{len(zooms)} of {len(pairs)} pairs, zoomed by {ratio}: {share:.0%} seen")
        assert share > least
