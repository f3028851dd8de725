import io
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image
from tests.support.scans import video

from sonoguide import limits
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.readers.formats import read_clip

PICTURES = [np.tile(np.linspace(0, 240 - 10 * n, 64).astype(np.uint8), (48, 1)) for n in range(10)]


def read(content):
    return [(time_us, decode()) for time_us, decode in read_clip(io.BytesIO(content)).frames]


KINDS = [
    ("mpeg4", "yuv420p", "mp4"),
    ("mjpeg", "yuvj420p", "mov"),
    ("mpeg4", "yuv420p", "avi"),
    ("libvpx-vp9", "yuv420p", "webm"),
    ("gif", "gray", "gif"),
    ("wmv2", "yuv420p", "asf"),
    ("flv", "yuv420p", "flv"),
]
UNINDEXED = [
    ("mpeg2video", "yuv420p", "mpeg"),
    ("mpeg1video", "yuv420p", "mpeg1video"),
    ("libx264", "yuv420p", "mpegts"),
]
NOISE = list(np.random.default_rng(0).integers(256, size=(20, 48, 64), dtype=np.uint8))


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("kept", [0.01, 0.4, 0.7])
def test_every_container_is_refused_when_cut_off(kind, kept):
    whole = video(NOISE, 25, *kind)
    with pytest.raises(InvalidInput, match="cut off"):
        read(whole[: int(kept * len(whole))])


@pytest.mark.parametrize("container", ["mpeg", "mpegts"])
def test_a_broadcast_file_is_refused_when_it_ends_inside_a_frame(container):
    whole = video(NOISE, 25, "mpeg2video", "yuv420p", container)
    with pytest.raises(InvalidInput, match="cut off"):
        read(whole[: len(whole) // 2 + 50])


def test_a_variable_rate_with_no_count_in_the_header():
    times_ms = [0, 30, 70, 200, 210, 600, 640, 700, 950, 1000]
    content = video(PICTURES, 25, "libvpx-vp9", "yuv420p", "webm", times_ms, live="1")
    assert [time_us for time_us, _ in read(content)] == [1000 * time for time in times_ms]


@pytest.mark.parametrize(
    "playlist", ["ffconcat version 1.0\nfile '{}'", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}"]
)
@pytest.mark.parametrize("disguise", [b"", b"\0\0\0\x08free", b"\0\0\x01\xba", b"FLV\x01", b"G" * 752])
def test_a_playlist_cannot_open_another_file(tmp_path, playlist, disguise):
    (tmp_path / "other.mp4").write_bytes(video(PICTURES, 25))
    with pytest.raises(InvalidInput):
        read(disguise + playlist.format(tmp_path / "other.mp4").encode())


@pytest.mark.parametrize(
    ("kind", "depth"), [("BMP", np.uint8), ("TIFF", np.uint8), ("TIFF", np.uint16), ("PNG", np.uint16)]
)
def test_a_still_is_one_frame(kind, depth):
    Image.fromarray(NOISE[0].astype(depth) * (np.iinfo(depth).max // 255)).save(file := io.BytesIO(), kind)
    ((_, pixels),) = read(file.getvalue())
    assert (pixels == NOISE[0]).all()
    with pytest.raises(InvalidInput, match="cut off"):
        read(file.getvalue()[:2000])


@pytest.mark.parametrize("kind", KINDS + UNINDEXED, ids=str)
def test_frames_come_with_their_times_at_full_range(kind):
    times, pictures = zip(*read(video(PICTURES, 25, *kind)), strict=True)
    assert times == tuple(range(0, 400_000, 40_000))
    assert np.abs(np.subtract(pictures, PICTURES, dtype=int)).mean() < 3


@pytest.mark.parametrize("container", ["mpeg", "mpegts"])
def test_broadcast_files_that_were_joined_play_on(container):
    times = [time_us for time_us, _ in read(2 * video(PICTURES, 25, "mpeg2video", "yuv420p", container))]
    assert times == list(range(0, 800_000, 40_000))


def test_a_camcorders_transport_stream_and_one_that_starts_between_key_frames():
    assert len(read(video(PICTURES, 25, "libx264", "yuv420p", "mpegts", mpegts_m2ts_mode="1"))) == 10
    whole = video(PICTURES * 4, 25, "mpeg2video", "yuv420p", "mpegts")
    late = read(whole[188 * 8 :])
    assert 20 < len(late) < 40
    assert (late[-1][1] == read(whole)[-1][1]).all()


def test_a_deep_tiffs_pages_keep_their_brightness():
    shown = [PICTURES[0] // 20, PICTURES[0]]
    first, second = (Image.fromarray(picture.astype(np.uint16) << 4) for picture in shown)
    first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=[second])
    np.testing.assert_array_equal([picture for _, picture in read(file.getvalue())], shown)


def test_a_tiffs_pages_are_counted_before_any_is_parsed(monkeypatch):
    directories = (struct.pack("<HHHIII", 1, 256, 3, 1, 1, 8 + 18 * page) for page in range(1, 60_001))
    monkeypatch.setattr(Image, "open", None)
    with pytest.raises(TooLarge, match="21,600 pages"):
        read_clip(io.BytesIO(b"II*\0\x08\0\0\0" + b"".join(directories)))


MEMORY_TO_READ = """
import re, sys
import sonoguide.readers.dicom.reader, sonoguide.readers.plus.reader
from sonoguide.readers import formats, images, video
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
before = peak()
for _, decode in formats.read_clip(open(sys.argv[1], "rb")).frames:
    decode()
print(peak() - before)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "max_mb"), [("I;16", 75), ("RGBA", 100), ("video", 130)])
def test_a_small_file_of_the_largest_frames_takes_little_memory(tmp_path, kind, max_mb):
    if kind == "video":
        (tmp_path / "file").write_bytes(video([np.zeros((3072, 4096), np.uint8)] * 10, 25, "mjpeg", "yuvj420p"))
    else:
        Image.new(kind, (4096, 3072)).save(tmp_path / "file", "PNG", compress_level=1)
    assert int(subprocess.check_output([sys.executable, "-c", MEMORY_TO_READ, tmp_path / "file"])) < max_mb


@pytest.mark.parametrize("layout", ["", "faststart", "frag_keyframe+empty_moov"])
@pytest.mark.parametrize("kept", [0.02, 0.3, 0.5, 0.7, 0.9])
def test_a_cut_off_file_is_refused(layout, kept):
    noise = list(np.random.default_rng(0).integers(256, size=(10, 48, 64), dtype=np.uint8))
    whole = video(noise, 25, "mpeg4", "yuv420p", movflags=layout or "0")
    assert len(read(whole)) == 10
    with pytest.raises(InvalidInput, match="cut off"):
        read(whole[: int(kept * len(whole))])


def test_only_the_callers_thread_reads_the_file_so_it_may_close_it_at_any_moment():
    class Watched(io.BytesIO):
        def read(self, size):
            readers.append(threading.current_thread())
            return super().read(size)

    readers = []
    noise = list(np.random.default_rng(0).integers(256, size=(20, 240, 320), dtype=np.uint8))
    frames = read_clip(Watched(video(noise, 25))).frames
    readers.clear()
    assert len(list(frames)) == 20
    assert set(readers) == {threading.current_thread()}


def test_a_clip_past_the_limit_is_refused_before_it_is_decoded(monkeypatch):
    monkeypatch.setattr(limits, "CLIP_SECONDS", 5)
    with pytest.raises(TooLarge):
        read_clip(io.BytesIO(video(PICTURES, 1)))
