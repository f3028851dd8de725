"""Files whose tags say one thing and mean another: dots per inch, the wrong colour space, and volumes."""

import io

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import convert_color_space
from tests.support.medical_files import dicom, lossless_jpeg, nested, region, saved

from sonoguide.errors import InvalidInput
from sonoguide.readers.dicom.print_resolution import is_print_resolution
from sonoguide.readers.formats import read_clip

GREY = np.pad(np.add.outer(np.arange(32), np.arange(48) * 4), 8).astype(np.uint8)
RGB = np.dstack([GREY] * 3)
YBR = convert_color_space(RGB, "RGB", "YBR_FULL")
CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}


def read(content):
    return read_clip(io.BytesIO(content))


def picture_of(content):
    ((_, decode),) = read(content).frames
    return decode()


@pytest.mark.parametrize(
    "spacing",
    [
        *(f"{25.4 / dpi:.{digits}f}" for dpi in (72, 96, 150, 300) for digits in (3, 4, 6, 14)),
        *(f"{25.4 / dpi:.6f}" for dpi in (75, 100, 110, 120, 144, 200, 220, 326, 600)),
        *("0.35", "0.26", "0.17", "0.212", "0.264", "0.3527", "2.645833e-1", f"{np.float32(25.4 / 96):.12f}"),
        *(f"{1000 / per_metre:.6f}" for per_metre in (2834, 2835, 3779, 3780, 5906)),
        *(f"{10 / 38:.6f}", f"{2.54 / 96:.7f}"),
    ],
)
def test_dots_per_inch_are_no_scale(spacing):
    geometry = read(dicom([GREY], PixelSpacing=[spacing] * 2, **CAPTURE)).geometry
    assert (geometry.pixel_size_mm, geometry.is_placeholder, geometry.overridable) == (None, True, True)
    assert "dots per inch" in geometry.doubt


@pytest.mark.parametrize(
    ("tags", "mm"),
    [
        *(({"PixelSpacing": [mm] * 2, **CAPTURE}, mm) for mm in (0.215389, 0.2647, 0.3, 0.25, 0.2, 0.16, 0.08)),
        ({"PixelSpacing": [0.26] * 2}, 0.26),
        ({"PixelSpacing": [0.254] * 2, "PixelSpacingCalibrationType": "FIDUCIAL"}, 0.254),
        ({"PixelSpacing": [0.264583] * 2, "SequenceOfUltrasoundRegions": [region((0, 0, 63, 47), 0.03)]}, 0.3),
    ],
)
def test_a_true_scale_is_kept(tags, mm):
    assert read(dicom([GREY], **tags)).geometry.pixel_size_mm == pytest.approx(mm)


@pytest.mark.parametrize(("digits", "max_share"), [(3, 0.04), (4, 0.02), (6, 0.005), (12, 0.001)])
def test_few_true_scales_pass_for_dots_per_inch(digits, max_share):
    sizes = np.random.default_rng(0).uniform(0.05, 0.45, 2000).round(digits)
    assert np.mean([is_print_resolution(mm, is_converted=True) for mm in sizes]) < max_share


def test_unequal_dots_per_inch_still_give_the_pixels_shape():
    content = dicom([GREY], PixelSpacing=[round(25.4 / 96, 6), round(25.4 / 72, 6)])
    assert (read(content).geometry.pixel_size_mm, picture_of(content).shape) == (None, (48, 85))


def retagged(content, photometric, **tags):
    data = pydicom.dcmread(io.BytesIO(content))
    data.update({"PhotometricInterpretation": photometric, **tags})
    data.save_as(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT", "MONOCHROME2"])
@pytest.mark.parametrize(
    "content",
    [
        dicom([GREY]),
        *(
            dicom([each], "RGB", syntax)
            for each in (RGB, YBR)
            for syntax in (uid.ImplicitVRLittleEndian, uid.RLELossless)
        ),
        retagged(dicom([RGB], "RGB"), "RGB", PlanarConfiguration=1, PixelData=np.stack([GREY] * 3).tobytes()),
        dicom([RGB], "RGB", uid.JPEGBaseline8Bit, encoded=[saved(RGB, "JPEG", quality=98)]),
        dicom([RGB], "RGB", uid.JPEGBaseline8Bit, encoded=[saved(RGB, "JPEG", quality=98, keep_rgb=True)]),
        dicom([RGB], "RGB", uid.JPEGLosslessSV1, encoded=[lossless_jpeg(RGB)]),
        dicom([RGB], "RGB", uid.JPEG2000Lossless, encoded=[saved(RGB, "JPEG2000", no_jp2=True, mct=1)]),
        dicom([YBR], "RGB", uid.JPEGLSLossless),
    ],
    ids=lambda value: "",
)
def test_grey_stays_grey_whatever_colour_space_is_named(content, photometric):
    assert np.abs(picture_of(retagged(content, photometric)) - GREY.astype(int)).mean() < 0.5


@pytest.mark.parametrize(("photometric", "black", "white"), [("YBR_FULL_422", 0, 255), ("YBR_PARTIAL_422", 16, 235)])
def test_two_pixels_may_share_their_colour(photometric, black, white):
    pairs = (black + GREY.reshape(-1, 2) / 255 * (white - black)).round().astype(np.uint8)
    stored = np.pad(pairs, ((0, 0), (0, 2)), constant_values=128).tobytes()
    assert (
        np.abs(picture_of(retagged(dicom([RGB], "RGB"), photometric, PixelData=stored)) - GREY.astype(int)).max() <= 1
    )


@pytest.mark.parametrize("stored", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("named", ["RGB", "YBR_FULL"])
def test_a_tinted_image_with_colour_flow_keeps_its_brightness(stored, named):
    tinted = (RGB * [1, 0.8, 0.5]).astype(np.uint8)
    tinted[16:32, 16:48] = 255, 0, 0
    content = dicom([convert_color_space(tinted, "RGB", stored)], named)
    assert np.abs(picture_of(content) - tinted @ [0.299, 0.587, 0.114]).max() < 1.5


def placed(*depths, sequence="PlanePositionVolumeSequence", position="ImagePositionVolume"):
    groups = [nested(**{sequence: nested(**{position: [0.0, 0.0, depth]})})[0] for depth in depths]
    return {"PerFrameFunctionalGroupsSequence": groups}


def image_file(*lines, pixels=GREY):
    return "\n".join([*lines, ""]).encode() + pixels.tobytes()


MHA = ("ObjectType = Image", "ElementType = MET_UCHAR")
LOCAL = "ElementDataFile = LOCAL"
TIMES = [f"Seq_Frame{number:04}_Timestamp = {number / 10}" for number in range(3)]
ENHANCED = {"SOPClassUID": uid.EnhancedUSVolumeStorage}


@pytest.mark.parametrize(
    "content",
    [
        dicom([GREY] * 3, **ENHANCED),
        dicom([GREY] * 3, DimensionOrganizationType="3D"),
        dicom([GREY] * 4, DimensionOrganizationType="3D_TEMPORAL", FrameTime="40", **placed(0, 1, 0, 1)),
        dicom([GREY] * 3, **placed(0, 1, 2, sequence="PlanePositionSequence", position="ImagePositionPatient")),
        dicom([GREY] * 3, SpacingBetweenSlices="0.5"),
        dicom([GREY] * 3, SliceLocationVector=[0, 1, 2]),
        image_file(*MHA, "DimSize = 64 16 3", "ElementSpacing = 0.5 0.5 0.5", LOCAL),
        image_file(*MHA, "DimSize = 64 4 4 3", *TIMES, LOCAL),
        image_file("NRRD0004", "type: short", "sizes: 32 16 3", "kinds: domain domain domain", "encoding: raw", ""),
        image_file("NRRD0004", "type: uint8", "sizes: 64 4 4 3", "kinds: space space space list", "encoding: raw", ""),
    ],
    ids=lambda value: "",
)
def test_a_volume_is_called_one(content):
    with pytest.raises(InvalidInput, match="3D volume"):
        read(content)


@pytest.mark.parametrize(
    ("content", "count"),
    [
        (dicom([GREY], **ENHANCED, **placed(7)), 1),
        (dicom([GREY] * 3, **ENHANCED, DimensionOrganizationType="3D_TEMPORAL", **placed(0, 0, 0)), 3),
        (dicom([GREY] * 3, FrameTime="40", SpacingBetweenSlices="1"), 3),
        (dicom([GREY] * 3, FrameTime="40", **placed(0, 1, 2)), 3),
        (image_file(*MHA, "DimSize = 64 16 1 3", *TIMES, LOCAL), 3),
    ],
    ids=lambda value: "",
)
def test_one_slice_or_a_plane_over_time_is_no_volume(content, count):
    assert len(list(read(content).frames)) == count


def clarius(*microns):
    fields = [f"Seq_Frame{number:04}_micronsPerPixel = {size}" for number, size in enumerate(microns)]
    return read(image_file(*MHA, "DimSize = 64 16 3", *TIMES, *fields, LOCAL)).geometry


def test_a_clarius_states_its_scale_for_each_frame():
    assert clarius("215.389", "215,389", "215.39").pixel_size_mm == pytest.approx(0.215389)
    assert clarius("0", "nan", "none").pixel_size_mm is None
    deeper = clarius("200", "200", "300")
    assert (deeper.pixel_size_mm, deeper.overridable) == (None, False)
    assert [deeper.at(time_us).pixel_size_mm for time_us in (0, 100_000, 200_000)] == [0.2, 0.2, 0.3]
