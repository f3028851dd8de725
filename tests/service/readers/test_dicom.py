import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.pixels import convert_color_space
from tests.support.medical_files import dicom, lossless_jpeg, nested, saved, structured_report, twelve_bit_jpeg
from tests.support.scans import video

from sonoguide.errors import InvalidInput, SonoguideError, TooLarge
from sonoguide.readers.formats import read_clip, why_not_a_clip

GREY = [np.add.outer(np.arange(48), np.arange(64) * 3 + n).astype(np.uint8) for n in (0, 9, 18)]
RGB = [np.stack([picture] * 3, axis=-1) for picture in GREY]
PALETTE = {
    f"{colour}PaletteColorLookupTable{part}": value
    for colour in ("Red", "Green", "Blue")
    for part, value in (("Descriptor", [256, 0, 16]), ("Data", (np.arange(255, -1, -1, dtype="<u2") * 257).tobytes()))
}
JPEGS = [saved(picture, "JPEG", quality=95) for picture in GREY]
DEEP = [picture.astype(np.uint16) * 16 for picture in GREY]
FILES = {
    "explicit": dicom(GREY),
    "implicit": dicom(GREY, syntax=uid.ImplicitVRLittleEndian),
    "no preamble": dicom(GREY)[132:],
    "monochrome 1, 12 bits": dicom([4095 - p.astype(np.uint16) * 16 for p in GREY], "MONOCHROME1", bits=12),
    "RGB": dicom(RGB, "RGB"),
    "YBR": dicom([convert_color_space(p, "RGB", "YBR_FULL") for p in RGB], "YBR_FULL"),
    "palette": dicom([255 - p for p in GREY], "PALETTE COLOR", **PALETTE),
    "RLE": dicom(RGB, "RGB", uid.RLELossless),
    "JPEG": dicom(RGB, "YBR_FULL", uid.JPEGBaseline8Bit, encoded=[saved(p, "JPEG", quality=95) for p in RGB]),
    "JPEG in fragments": dicom(GREY, syntax=uid.JPEGBaseline8Bit, encoded=JPEGS, fragments=3),
    "12-bit JPEG": dicom(DEEP, syntax=uid.JPEGExtended12Bit, bits=12, encoded=list(map(twelve_bit_jpeg, GREY))),
    "12 bits that are said to be 16": dicom(DEEP, bits=16),
    "signed": dicom([picture.astype(np.int16) * 128 for picture in GREY], bits=16),
    "lossless JPEG": dicom(RGB, "RGB", uid.JPEGLosslessSV1, encoded=list(map(lossless_jpeg, RGB))),
    "JPEG-LS": dicom(GREY, syntax=uid.JPEGLSLossless),
    "JPEG 2000": dicom(GREY, syntax=uid.JPEG2000Lossless, encoded=[saved(p, "JPEG2000", no_jp2=True) for p in GREY]),
    "MPEG-4": dicom(RGB, "RGB", uid.MPEG4HP41, encoded=[video(GREY, 25, "libx264", "yuv420p")]),
    "bare H.264": dicom(RGB, "RGB", uid.MPEG4HP41, encoded=[video(GREY, 25, "libx264", "yuv420p", "h264")]),
}


def read(content):
    return [(time_us, decode()) for time_us, decode in read_clip(io.BytesIO(content)).frames]


@pytest.mark.parametrize("kind", FILES)
def test_every_encoding_gives_the_same_grey(kind):
    pictures = [picture for _, picture in read(FILES[kind])]
    assert np.abs(np.subtract(pictures, GREY, dtype=int)).mean() < (2 if "264" in kind or "MPEG" in kind else 0.6)


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("kept", [0.3, 0.8, 0.95])
def test_a_cut_off_file_is_refused(kind, kept):
    with pytest.raises(InvalidInput):
        read(FILES[kind][: int(kept * len(FILES[kind]))])


@pytest.mark.slow
@pytest.mark.parametrize("kind", FILES)
@given(st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_gives_frames_or_a_refusal(kind, changes):
    content = bytearray(FILES[kind])
    for place, value in changes:
        content[int(place**2 * len(content))] = value
    try:
        assert all(picture.ndim == 2 and picture.dtype == np.uint8 for _, picture in read(bytes(content)))
    except SonoguideError as error:
        assert "Doe" not in error.message  # noqa: PT017


def taken_at(*seconds):
    contents = (nested(FrameAcquisitionDateTime=f"202401011200{second}") for second in seconds)
    return [nested(FrameContentSequence=content)[0] for content in contents]


@pytest.mark.parametrize(
    ("tags", "times_us"),
    [
        ({"FrameTime": "33.3"}, [0, 33_300, 66_600]),
        ({"FrameTimeVector": [0, 20, 50]}, [0, 20_000, 70_000]),
        ({"FrameTimeVector": [20, 50]}, [0, 20_000, 70_000]),
        ({"CineRate": 25}, [0, 40_000, 80_000]),
        ({"CineRate": 25, "FrameTime": "20"}, [0, 20_000, 40_000]),
        ({"CineRate": 25, "FrameTime": "0", "FrameTimeVector": [0, 0, 0]}, [0, 40_000, 80_000]),
        ({"CineRate": 0, "ActualFrameDuration": 50}, [0, 50_000, 100_000]),
        ({"EffectiveDuration": "0.3"}, [0, 100_000, 200_000]),
        ({"PerFrameFunctionalGroupsSequence": taken_at("00.90", "00.95", "01.10")}, [0, 50_000, 200_000]),
        ({"FrameTime": "0"}, [None] * 3),
        ({}, [None] * 3),
    ],
)
def test_timing(tags, times_us):
    assert [time_us for time_us, _ in read(dicom(GREY, **tags))] == times_us


@pytest.mark.parametrize("stated", [1, 2, 4])
@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"syntax": uid.JPEGBaseline8Bit, "encoded": JPEGS},
        {"syntax": uid.JPEGBaseline8Bit, "encoded": JPEGS, "fragments": 2},
        {"syntax": uid.MPEG4HP41, "encoded": [video(GREY, 25, "libx264", "yuv420p")]},
        {"syntax": uid.MPEG4HP41, "encoded": [video(GREY, 25, "libx264", "yuv420p", "h264")]},
        {"syntax": uid.MPEG2MPML, "encoded": [video(GREY, 25, "mpeg2video", "yuv420p", "mpeg")]},
    ],
    ids=["native", "JPEG", "fragments", "MP4", "H.264", "MPEG-2"],
)
def test_the_frames_that_are_there_are_read_whatever_the_header_counts(encoding, stated):
    times, pictures = zip(*read(dicom(GREY, NumberOfFrames=stated, FrameTime="40", **encoding)), strict=True)
    assert times == (0, 40_000, 80_000)
    assert np.abs(np.subtract(pictures, GREY, dtype=int)).mean() < 2


@pytest.mark.parametrize(
    "padded",
    [
        lambda jpeg: jpeg + bytes(64),
        lambda jpeg: jpeg + b"\xff" * 301,
        lambda jpeg: jpeg + b"left over from the last frame" * 9,
        lambda jpeg: b"\xff\xff" + jpeg,
        lambda jpeg: jpeg.replace(b"\xff\xc0", b"\xff\xff\xff\xc0", 1).replace(b"\xff\xdb", b"\xff\xff\xdb", 1),
        lambda jpeg: jpeg[:-2] + b"\xff\xff\xff\xd9",
    ],
)
def test_padding_and_fill_bytes_change_nothing(padded):
    clean, awkward = (read(dicom(GREY, syntax=uid.JPEGBaseline8Bit, encoded=e)) for e in (JPEGS, [*map(padded, JPEGS)]))
    np.testing.assert_array_equal([picture for _, picture in awkward], [picture for _, picture in clean])


def test_a_padded_frame_that_is_cut_off_is_still_refused():
    with pytest.raises(InvalidInput, match="cut off"):
        read(dicom(GREY[:1], syntax=uid.JPEGBaseline8Bit, encoded=[JPEGS[0][:-80] + bytes(64)]))


@pytest.mark.parametrize(("bits", "filled"), [(10, 10), (12, 12), (14, 14), (16, 16), (16, 12)])
@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
def test_a_dark_frame_of_a_deep_cine_stays_dark(bits, filled, photometric):
    shown = [GREY[0] // 20, GREY[0], GREY[0] // 3]
    stored = [(p if photometric == "MONOCHROME2" else 255 - p).astype(np.uint16) << (filled - 8) for p in shown]
    np.testing.assert_array_equal([picture for _, picture in read(dicom(stored, photometric, bits=bits))], shown)


def test_a_dark_frame_stays_dark_through_a_palette():
    ((_, picture),) = read(dicom([255 - GREY[0] // 20], "PALETTE COLOR", **PALETTE))
    np.testing.assert_array_equal(picture, GREY[0] // 20)


def test_a_file_that_never_held_an_image_is_told_from_one_that_lost_it():
    def reason(content):
        return why_not_a_clip(io.BytesIO(content))

    assert "Comprehensive SR" in reason(structured_report())
    assert "Comprehensive SR" in reason(structured_report(syntax=uid.DeflatedExplicitVRLittleEndian))
    assert "vendor" in reason(structured_report("1.2.840.113619.4.2"))
    whole = FILES["explicit"]
    assert {reason(whole[:length]) for length in range(132, 600)} == {None}


def test_sizes_are_checked_before_anything_is_decoded():
    with pytest.raises(TooLarge):
        read(dicom(GREY, Rows=60_000, Columns=60_000))
    with pytest.raises(InvalidInput):
        read(dicom(GREY[:1], syntax=uid.JPEGBaseline8Bit, encoded=[saved(np.zeros((5000, 5000), np.uint8), "JPEG")]))
