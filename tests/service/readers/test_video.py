import io
import struct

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
]
NOISE = list(np.random.default_rng(0).integers(256, size=(20, 48, 64), dtype=np.uint8))


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("kept", [0.01, 0.4, 0.7])
def test_every_container_is_refused_when_cut_off(kind, kept):
    whole = video(NOISE, 25, *kind)
    with pytest.raises(InvalidInput, match="cut off"):
        read(whole[: int(kept * len(whole))])


def test_a_variable_rate_with_no_count_in_the_header():
    times_ms = [0, 30, 70, 200, 210, 600, 640, 700, 950, 1000]
    content = video(PICTURES, 25, "libvpx-vp9", "yuv420p", "webm", times_ms, live="1")
    assert [time_us for time_us, _ in read(content)] == [1000 * time for time in times_ms]


@pytest.mark.parametrize(
    "playlist", ["ffconcat version 1.0\nfile '{}'", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}"]
)
@pytest.mark.parametrize("disguise", [b"", b"\0\0\0\x08free"])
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


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_frames_come_with_their_times_at_full_range(kind):
    times, pictures = zip(*read(video(PICTURES, 25, *kind)), strict=True)
    assert times == tuple(range(0, 400_000, 40_000))
    assert np.abs(np.subtract(pictures, PICTURES, dtype=int)).mean() < 3


def test_a_phone_held_upright_is_turned_back():
    identity, quarter_turn = (
        struct.pack(">5i", *(n << 16 for n in row)) for row in [(1, 0, 0, 0, 1), (0, 1, 0, -1, 0)]
    )
    before, _, after = video(PICTURES, 25).rpartition(identity)  # the track's display matrix
    assert (read(before + quarter_turn + after)[0][1] == np.rot90(PICTURES[0], -1)).all()


@pytest.mark.parametrize("layout", ["", "faststart", "frag_keyframe+empty_moov"])
@pytest.mark.parametrize("kept", [0.02, 0.3, 0.5, 0.7, 0.9])
def test_a_cut_off_file_is_refused(layout, kept):
    noise = list(np.random.default_rng(0).integers(256, size=(10, 48, 64), dtype=np.uint8))
    whole = video(noise, 25, "mpeg4", "yuv420p", movflags=layout or "0")
    assert len(read(whole)) == 10
    with pytest.raises(InvalidInput, match="cut off"):
        read(whole[: int(kept * len(whole))])


def test_a_clip_past_the_limit_is_refused_before_it_is_decoded(monkeypatch):
    monkeypatch.setattr(limits, "CLIP_SECONDS", 5)
    with pytest.raises(TooLarge):
        read_clip(io.BytesIO(video(PICTURES, 1)))
