"""A ruler gives the true pixel size or several readings that include it, and nothing else passes for a ruler."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from tests.support.displayed_videos import resized
from tests.support.exams import still
from tests.support.rulers import Design, Screen

from sonoguide.imaging import frames
from sonoguide.imaging.ruler import find_ruler
from sonoguide.readers.formats import read_clip

HEAD = still("head")
DEPTH_MM = 125
SIZES = [(640, 480), (1024, 768), (1898, 874), (1920, 1080)]
DECOYS = {
    "Doppler axis": lambda screen: screen.doppler_axis(0.9),
    "dotted caliper": lambda screen: screen.dotted_caliper(0.5, gap=7),
    "gain curve": lambda screen: screen.gain_curve(0.9, slope=0.003),
    "grey bar": lambda screen: screen.grey_bar(0.9),
    "text": lambda screen: screen.text_column(0.85),
    "spaced text": lambda screen: screen.text_column(0.85, line_height=2.5),
}


def screen_of(size=(1024, 768), depth_mm=DEPTH_MM):
    height = 0.7 * size[1]
    picture = resized(HEAD, height / len(HEAD), height / len(HEAD))
    return Screen(picture, depth_mm / len(picture), size)


def readings(pixels, region=None):
    ruler = find_ruler(pixels, region)
    return ruler and list(ruler.readings_mm)


def about(*sizes_mm):
    return pytest.approx(list(sizes_mm), rel=0.01)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    "design",
    [
        Design(10, (50,)),
        Design(10, (50,), dots=True),
        Design(10, (50,), spine=True),
        Design(5, (10, 50), dots=True),
        Design(5, (10,), numbers=10),
        Design(10, (20,), numbers=20),
        Design(10, (), numbers=50),
        Design(5, (25,), numbers=25),
    ],
    ids=str,
)
def test_the_pattern_or_the_numbers_give_the_pixel_size(design, size):
    for x in (0.07, 0.88):
        screen = screen_of(size).ruler(x, design, start_mm=13 * (x > 0.5))
        assert readings(screen.pixels(quality=85)) == about(screen.pixel_size_mm)


def test_a_ruler_beside_the_sector_of_a_reduced_screen():
    screen = screen_of((1280, 720)).ruler(0.78, Design()).text_column(0.88).grey_bar(0.1)
    assert readings(screen.pixels(width=480, quality=80)) == about(screen.pixel_size_mm * 1280 / 480)


@pytest.mark.parametrize(
    ("design", "factors"),
    [(Design(5, (10,)), (1, 2)), (Design(10, (20,)), (0.5, 1)), (Design(10, ()), (0.5, 1, 2))],
    ids=str,
)
def test_a_spacing_that_nothing_settles_is_not_guessed(design, factors):
    screen = screen_of().ruler(0.9, design)
    assert readings(screen.pixels()) == about(*np.multiply(factors, screen.pixel_size_mm))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("design", [Design(10, ()), Design(10, (20,)), Design(10, (50,))], ids=str)
def test_a_focus_marker_is_no_larger_tick(design, size):
    for offset in (-2, 2, 4):
        screen = screen_of(size).ruler(0.9, design).focus_marker(0.9, 60, offset)
        assert pytest.approx(screen.pixel_size_mm, rel=0.01) in readings(screen.pixels(quality=85))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("decoy", DECOYS)
def test_other_marks_are_no_ruler_and_do_not_hide_one(decoy, size):
    screen = DECOYS[decoy](screen_of(size))
    assert readings(screen.pixels(quality=85)) is None
    assert readings(screen.ruler(0.07, Design()).pixels(quality=85)) == about(screen.pixel_size_mm)


def test_each_pane_of_a_split_screen_has_its_own_ruler():
    left, right = (screen_of((640, 480), depth_mm).ruler(0.05, Design()) for depth_mm in (120, 160))
    both = np.hstack([left.pixels(), right.pixels()])
    assert readings(both) == about(left.pixel_size_mm, right.pixel_size_mm)
    assert readings(both, (0, 0, 0.5, 1)) == about(left.pixel_size_mm)
    assert readings(both, (0.5, 0, 1, 1)) == about(right.pixel_size_mm)


def test_a_second_ruler_that_is_in_doubt_still_counts():
    left = screen_of((640, 480), 120).ruler(0.05, Design())
    right = screen_of((640, 480), 90).ruler(0.05, Design(5, (10,)))
    sizes = right.pixel_size_mm, left.pixel_size_mm, 2 * right.pixel_size_mm
    assert readings(np.hstack([left.pixels(), right.pixels()])) == about(*sizes)


@given(arrays(np.uint8, st.tuples(st.integers(1, 90), st.integers(1, 90))))
def test_any_small_frame_gives_no_size(pixels):
    assert len(readings(pixels) or ()) != 1


@pytest.mark.parametrize("shape", [(3000, 2), (2, 3000), (480, 640)])
def test_noise_is_no_ruler(shape):
    assert readings(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)) is None


def test_a_real_ruler_agrees_with_its_dicom_file(real_data):
    with (real_data / "devices/dicom/OBXXXX1A_rle_2frame.dcm").open("rb") as file:
        footage = read_clip(file)
        assert readings(next(footage.frames)[1]()) == about(footage.geometry.pixel_size_mm)


def decoded(path):
    with path.open("rb") as file:
        return frames.decode(file)


@pytest.mark.slow
def test_real_stills_of_test_patients(real_data):
    """Run it with `-s` to see the figures of docs/scale.md."""
    with (real_data / "calipers/calipers.csv").open() as file:
        true_mm = {row["image"]: float(row["pixel_size_mm"]) for row in csv.DictReader(file)}
    with (real_data / "fetal-planes/FETAL_PLANES_DB_data.csv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter=";") if row["Image_name"] in true_mm]
    machines, names, splits = np.array([(r["US_Machine"], r["Image_name"], r["Train "]) for r in rows]).T
    is_test = splits == "0"
    sizes = np.array([true_mm[name] for name in names])
    found = [readings(decoded(real_data / f"fetal-planes/Images/{name}.jpg")) or [] for name in names[is_test]]
    errors = abs(np.array([each[0] if len(each) == 1 else np.nan for each in found]) / sizes[is_test] - 1)
    baseline = abs(np.median(sizes[~is_test & (machines == "Voluson E6")]) / sizes[is_test] - 1)
    for machine in np.unique(machines):
        own = machines[is_test] == machine
        counts = [int(sum(each & own)) for each in (own, errors <= 0.05, errors > 0.1, np.isnan(errors))]
        print(machine, "stills, within 5%, over 10% off, no size:", counts, "one size:", sum(baseline[own] <= 0.05))
    assert np.mean(errors[np.char.startswith(machines[is_test], "Voluson")] <= 0.05) >= 0.92
    assert np.mean(errors > 0.1) <= 0.01


@pytest.mark.slow
def test_real_images_with_no_ruler_get_none(real_data):
    paths = [*real_data.glob("african-planes/*.jpg"), *sorted(real_data.glob("hc18/training_set/*_HC.jpg"))[::4]]
    assert len(paths) > 300
    assert [path.name for path in paths if find_ruler(decoded(path))] == []
