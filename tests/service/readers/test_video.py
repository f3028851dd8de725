import io
import struct

import numpy as np
import pytest
from tests.support.scans import mp4

from sonoguide import limits
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.readers.video import read_frames

PICTURES = [np.tile(np.linspace(0, 240 - 10 * n, 64).astype(np.uint8), (48, 1)) for n in range(10)]


def read(content):
    return [(time_us, decode()) for time_us, decode in read_frames(io.BytesIO(content))]


def test_frames_come_with_their_times_at_full_range():
    times, pictures = zip(*read(mp4(PICTURES, 25, "mpeg4", "yuv420p")), strict=True)
    assert times == tuple(range(0, 400_000, 40_000))
    assert np.abs(np.subtract(pictures, PICTURES, dtype=int)).mean() < 3


def test_a_phone_held_upright_is_turned_back():
    identity, quarter_turn = (
        struct.pack(">5i", *(n << 16 for n in row)) for row in [(1, 0, 0, 0, 1), (0, 1, 0, -1, 0)]
    )
    before, _, after = mp4(PICTURES, 25).rpartition(identity)  # the track's display matrix
    assert (read(before + quarter_turn + after)[0][1] == np.rot90(PICTURES[0], -1)).all()


@pytest.mark.parametrize("layout", ["", "faststart", "frag_keyframe+empty_moov"])
@pytest.mark.parametrize("kept", [0.02, 0.3, 0.5, 0.7, 0.9])
def test_a_cut_off_file_is_refused(layout, kept):
    noise = list(np.random.default_rng(0).integers(256, size=(10, 48, 64), dtype=np.uint8))
    whole = mp4(noise, 25, "mpeg4", "yuv420p", movflags=layout or "0")
    assert len(read(whole)) == 10
    with pytest.raises(InvalidInput, match="cut off"):
        read(whole[: int(kept * len(whole))])


def test_a_clip_past_the_limit_is_refused_before_it_is_decoded(monkeypatch):
    monkeypatch.setattr(limits, "CLIP_SECONDS", 5)
    with pytest.raises(TooLarge):
        next(read_frames(io.BytesIO(mp4(PICTURES, 1))))
