import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.pixels import convert_color_space
from tests.support.medical_files import dicom, lossless_jpeg, region, saved
from tests.support.scans import video

from sonoguide.errors import InvalidInput, SonoguideError, TooLarge
from sonoguide.readers.formats import read_clip

GREY = [np.add.outer(np.arange(48), np.arange(64) * 3 + n).astype(np.uint8) for n in (0, 9, 18)]
RGB = [np.stack([picture] * 3, axis=-1) for picture in GREY]
PALETTE = {
    f"{colour}PaletteColorLookupTable{part}": value
    for colour in ("Red", "Green", "Blue")
    for part, value in (("Descriptor", [256, 0, 16]), ("Data", (np.arange(255, -1, -1, dtype="<u2") * 257).tobytes()))
}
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


@pytest.mark.parametrize(
    ("tags", "times_us"),
    [
        ({"FrameTime": "33.3"}, [0, 33_300, 66_600]),
        ({"FrameTimeVector": [0, 20, 50]}, [0, 20_000, 70_000]),
        ({"FrameTimeVector": [20, 50]}, [0, 20_000, 70_000]),
        ({"FrameTime": "0"}, [None] * 3),
        ({}, [None] * 3),
    ],
)
def test_timing(tags, times_us):
    assert [time_us for time_us, _ in read(dicom(GREY, **tags))] == times_us


def test_the_largest_picture_region_gives_the_crop_and_the_scale():
    regions = [
        region((0, 0, 63, 47), 0.5, spatial_format=3),
        region((0, 0, 9, 9), 0.1),
        region((16, 12, 700, 35), 0.03),
    ]
    footage = read_clip(io.BytesIO(dicom(GREY, SequenceOfUltrasoundRegions=regions)))
    assert footage.setup.region.corners == (0.25, 0.25, 1, 0.75)
    assert footage.mm_per_pixel == pytest.approx((0.3, 0.3))


def test_sizes_are_checked_before_anything_is_decoded():
    with pytest.raises(TooLarge):
        read(dicom(GREY, Rows=60_000, Columns=60_000))
    with pytest.raises(InvalidInput):
        read(dicom(GREY[:1], syntax=uid.JPEGBaseline8Bit, encoded=[saved(np.zeros((5000, 5000), np.uint8), "JPEG")]))
