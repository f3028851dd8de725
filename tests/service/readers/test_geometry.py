"""Every reader gives the picture as it is displayed, and a scale only if it can be trusted."""

import io
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from tests.support.displayed_videos import displayed_video, resized
from tests.support.medical_files import dicom, nested, region, saved

from sonoguide.messages import Region
from sonoguide.readers.formats import read_clip
from sonoguide.readers.panes import place_of

PICTURE = np.add.outer(np.arange(120), np.arange(160) // 2).astype(np.uint8) + 20
NARROW = resized(PICTURE, 0.75, 1)
WHOLE = (0, 0, 159, 119)
LEFT = (0, 0, 79, 119)
RIGHT = (80, 0, 159, 119)
INNER = (40, 30, 119, 89)


def read(content, pane=0):
    footage = read_clip(io.BytesIO(content), pane)
    return footage, next(footage.frames)[1]()


def with_regions(*regions, picture=PICTURE, **tags):
    return dicom([picture], SequenceOfUltrasoundRegions=list(regions), **tags)


def measures(spacing):
    return nested(PixelMeasuresSequence=nested(PixelSpacing=spacing))


def assert_shows(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).mean() < 1


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize(("hflip", "vflip"), [(False, False), (True, False), (False, True)])
def test_a_video_is_stretched_then_turned_then_mirrored(degrees, hflip, vflip):
    _, picture = read(displayed_video(NARROW, Fraction(4, 3), degrees=degrees, hflip=hflip, vflip=vflip))
    assert_shows(picture, np.rot90(PICTURE, degrees // 90)[:: -1 if vflip else 1, :: -1 if hflip else 1])


def turned_png():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(np.rot90(NARROW), "PNG", dpi=(120, 90), exif=exif)


@pytest.mark.parametrize(
    ("content", "mm"),
    [
        *((displayed_video(NARROW, Fraction(4, 3), kind), None) for kind in ("mp4", "matroska", "avi", "mpegts")),
        (displayed_video(resized(PICTURE, 9 / 8, 1), Fraction(8, 9)), None),
        *((saved(NARROW, kind, dpi=(90, 120)), None) for kind in ("PNG", "JPEG", "BMP", "TIFF")),
        (turned_png(), None),
        (dicom([NARROW], PixelAspectRatio=[3, 4]), None),
        (dicom([NARROW], syntax=uid.MPEG4HP41, encoded=[displayed_video(NARROW, Fraction(4, 3))]), None),
        (dicom([NARROW], PixelSpacing=[0.3, 0.4]), 0.3),
        (dicom([NARROW], ImagerPixelSpacing=[0.3, 0.4]), 0.3),
        (dicom([NARROW], SharedFunctionalGroupsSequence=measures([0.3, 0.4])), 0.3),
        (dicom([NARROW] * 2, PerFrameFunctionalGroupsSequence=2 * measures([0.3, 0.4])), 0.3),
        (with_regions(region((0, 0, 119, 119), 0.04, cm_down=0.03), picture=NARROW, PixelAspectRatio=[3, 4]), 0.3),
    ],
    ids=lambda value: "",
)
def test_pixels_are_made_square_at_their_stored_height(content, mm):
    footage, picture = read(content)
    assert_shows(picture, PICTURE)
    assert footage.geometry.pixel_size_mm == pytest.approx(mm)


@pytest.mark.parametrize(
    ("content", "box"),
    [
        (with_regions(region((0, 0, 163, 124), 0.03)), WHOLE),
        (with_regions(region(WHOLE, 0.5, spatial_format=3), region((0, 0, 9, 9), 0.1), region(RIGHT, 0.03)), RIGHT),
        (with_regions(region(INNER, 0.03, data_type=2), region(WHOLE, 0.03)), WHOLE),
        (with_regions(region(INNER, 0.03, data_type=2), region(WHOLE, None)), WHOLE),
        (with_regions(region(WHOLE, None), region((4, 4, 155, 115), 0.03)), (4, 4, 155, 115)),
        (with_regions(region(WHOLE, None), region(WHOLE, 0.03)), WHOLE),
        (with_regions(region(WHOLE, None), PixelSpacing=[0.3, 0.3]), WHOLE),
        *((with_regions(region(WHOLE, 0.03), PixelSpacing=[mm, mm]), WHOLE) for mm in (0.3, 0.03, 1)),
        (
            dicom([PICTURE], SharedFunctionalGroupsSequence=nested(SequenceOfUltrasoundRegions=[region(LEFT, 0.03)])),
            LEFT,
        ),
    ],
    ids=lambda value: "",
)
def test_the_one_image_and_its_scale_are_found(content, box):
    footage, _ = read(content)
    assert len(footage.panes) == 1
    assert footage.setup.region.corners == pytest.approx(np.add(box, [0, 0, 1, 1]) / [160, 120, 160, 120])
    assert footage.geometry.pixel_size_mm == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (with_regions(region((0, 0, 319, 239), 0.03)), "resized or cropped"),
        (with_regions(region((0, 0, 159, 139), 0.03), PixelSpacing=[0.3, 0.3]), "resized or cropped"),
        (
            dicom(
                [PICTURE], syntax=uid.MPEG4HP41, encoded=[displayed_video(PICTURE[::2, ::2])], PixelSpacing=[0.3] * 2
            ),
            "resized or cropped",
        ),
        (with_regions(region(WHOLE, 0.03), PixelSpacing=[0.4, 0.4]), "different scales"),
        (with_regions(region(WHOLE, 0.03), region(WHOLE, 0.04)), "different scales"),
        (dicom([PICTURE], PixelSpacing=[1, 1]), "converters"),
        (dicom([PICTURE] * 2, PerFrameFunctionalGroupsSequence=measures([0.3] * 2) + measures([0.4] * 2)), "changes"),
        (dicom([PICTURE], PixelSpacing=[0.003, 0.3]), "shape"),
        (saved(NARROW, "JPEG").replace(b"\0\0\x01\0\x01", b"\0\0\x04\0\x03", 1), "not square"),
    ],
    ids=lambda value: "",
)
def test_a_scale_that_cannot_be_trusted_is_not_given(content, cause):
    geometry = read(content)[0].geometry
    assert geometry.pixel_size_mm is None
    assert cause in geometry.doubt


@pytest.mark.parametrize("framed", [[], [region(WHOLE, 0.03)], [region(WHOLE, None)]], ids=["bare", "scaled", "plain"])
def test_each_pane_has_its_own_scale_and_none_of_the_others_pixels(framed):
    content = with_regions(*framed, region(LEFT, 0.03), region(RIGHT, 0.02))
    for pane, place, mm, own in ((0, "left", 0.3, slice(80)), (1, "right", 0.2, slice(80, None))):
        footage, picture = read(content, pane)
        assert (len(footage.panes), place_of(footage.setup.region, footage.panes)) == (2, place)
        assert footage.geometry.pixel_size_mm == pytest.approx(mm)
        assert picture.sum() == picture[:, own].sum() == PICTURE[:, own].sum()
    assert read(content, Region(left=0.4, top=0, right=1, bottom=1))[0].geometry.pixel_size_mm == pytest.approx(0.2)


def test_an_inset_at_another_scale_is_a_pane_and_a_hole_in_the_one_under_it():
    content = with_regions(region(WHOLE, 0.03), region(INNER, 0.01))
    _, outer = read(content)
    inset, inner = read(content, 1)
    assert inset.geometry.pixel_size_mm == pytest.approx(0.1)
    assert not outer[30:90, 40:120].any()
    np.testing.assert_array_equal(outer + inner, PICTURE)


SPANS = st.lists(st.integers(0, 119), min_size=2, max_size=2).map(sorted)
REGIONS = st.builds(
    lambda x, y, cm, kind: region((x[0], y[0], x[1], y[1]), cm, data_type=kind),
    SPANS,
    SPANS,
    st.sampled_from([None, 0.02, 0.03]),
    st.sampled_from([1, 2]),
)


@pytest.mark.slow
@given(st.lists(REGIONS, min_size=1, max_size=5))
def test_any_regions_give_panes_with_scales_that_the_file_states(regions):
    content = with_regions(*regions, picture=np.zeros_like(PICTURE))
    stated = {None, *(round(10 * item.PhysicalDeltaX, 3) for item in regions)}
    panes = read(content)[0].panes
    assert panes
    for pane in range(len(panes)):
        footage, picture = read(content, pane)
        assert picture.shape == PICTURE.shape
        assert (footage.geometry.pixel_size_mm and round(footage.geometry.pixel_size_mm, 3)) in stated
