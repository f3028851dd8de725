"""The formats of phones and the web: HEIC, AVIF, WebP and animated PNG."""

import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from tests.support.exports import box, heic
from tests.support.medical_files import saved

from sonoguide.errors import InvalidInput, SonoguideError, TooLarge
from sonoguide.readers.formats import read_clip

PICTURE = (np.add.outer(np.arange(101), np.arange(150) // 2) + 20).astype(np.uint8)
FRAMES = [PICTURE, PICTURE[::-1], PICTURE[:, ::-1]]
TURN = box(b"irot", b"\x01")
FILES = {"HEIC": heic(PICTURE), **{kind: saved(PICTURE, kind, quality=95) for kind in ("WEBP", "AVIF")}}


def read(content):
    return [(time_us, decode()) for time_us, decode in read_clip(io.BytesIO(content)).frames]


def assert_shows(content, *expected):
    found = np.array([picture for _, picture in read(content)])
    assert found.shape == np.shape(expected)
    assert np.abs(found.astype(int) - expected).mean() < 1


def animation(kind, **options):
    return saved(
        FRAMES[0], kind, save_all=True, append_images=[*map(Image.fromarray, FRAMES[1:])], quality=95, **options
    )


@pytest.mark.parametrize(
    ("transforms", "expected"),
    [
        ([], PICTURE),
        ([TURN], PICTURE.T[::-1]),
        ([box(b"irot", b"\x03")], PICTURE.T[:, ::-1]),
        ([box(b"imir", b"\x00")], PICTURE[::-1]),
        ([TURN, box(b"imir", b"\x01")], PICTURE.T[::-1, ::-1]),
        ([box(b"clap", struct.pack(">4IiIiI", 100, 1, 81, 1, -25, 1, 20, 2)), TURN], PICTURE[20:, :100].T[::-1]),
    ],
)
def test_a_heic_is_all_its_tiles_cropped_turned_and_mirrored(transforms, expected):
    assert_shows(heic(PICTURE, transforms=transforms), expected)


@pytest.mark.parametrize("kind", ["WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_still_is_turned_as_its_file_asks(kind, orientation):
    shown = Image.fromarray(PICTURE)
    shown.getexif()[0x0112] = orientation
    content = saved(PICTURE, kind, quality=95, exif=shown.getexif().tobytes())
    assert_shows(content, np.asarray(ImageOps.exif_transpose(shown)))


def test_an_avif_is_known_by_any_of_its_brands():
    assert_shows(FILES["AVIF"].replace(b"ftypavif", b"ftypmif1"), PICTURE)


@pytest.mark.parametrize("kind", ["WEBP", "AVIF", "PNG"])
def test_an_animation_is_a_clip_with_its_own_times(kind):
    content = animation(kind, duration=[40, 100, 40])
    assert_shows(content, *FRAMES)
    assert [time_us for time_us, _ in read(content)] == [0, 40_000, 140_000]


def test_every_frame_of_an_animation_is_turned():
    exif = Image.Exif()
    exif[0x0112] = 8
    assert_shows(animation("WEBP", duration=40, exif=exif), *map(np.rot90, FRAMES))


def test_an_animation_without_durations_has_no_timing():
    assert [time_us for time_us, _ in read(animation("WEBP", duration=0))] == [None] * 3


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.95])
def test_a_cut_off_photo_is_refused(kind, kept):
    with pytest.raises(InvalidInput, match="cut off"):
        read(FILES[kind][: int(kept * len(FILES[kind]))])


@pytest.mark.parametrize("kind", FILES)
@given(st.lists(st.tuples(st.integers(-600, 300), st.integers(0, 255)), min_size=1, max_size=3))
def test_damage_gives_a_picture_or_a_refusal(kind, changes):
    content = bytearray(FILES[kind])
    for place, value in changes:
        content[place % len(content)] = value
    try:
        assert all(picture.size and picture.dtype == np.uint8 for _, picture in read(bytes(content)))
    except SonoguideError as error:
        assert error.code in ("bad_clip", "bad_frame", "frame_too_large")  # noqa: PT017


def test_a_grid_past_the_limit_is_refused():
    with pytest.raises(TooLarge):
        read(FILES["HEIC"].replace(struct.pack(">2B2H", 1, 2, 150, 101), struct.pack(">2B2H", 1, 2, 9000, 9000)))
