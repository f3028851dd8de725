"""The rule for what may be measured, and the geometry, on masks that are drawn exactly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonoguide.anatomy import ANATOMIES
from sonoguide.imaging.crops import Box, Crop
from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_positions
from sonoguide.messages import Plane
from sonoguide.releases.manifest import Calibration, Scoring
from sonoguide.step.measuring import mark, measure, outlines_of, ratio_of
from sonoguide.step.segmentation import Segmentation

FRAME = Size(800, 450)
WHOLE = Crop(FRAME, Box(0, 0, *FRAME), Box(0, 0, *FRAME))
GRID = pixel_positions(Size(224, 160)).reshape(160, 224, 2)
LIT = np.full((160, 224), 50, np.uint8)
SCORING = Scoring(
    min_visibility={},
    min_to_measure=0.6,
    calibrations=dict.fromkeys(("hc", "bpd", "ofd", "ac", "fl"), Calibration(error=0.02)),
)


def turned(angle, centre, crop=WHOLE):
    x, y = np.moveaxis(crop.to_pixels(GRID) - centre, -1, 0)
    return (x + 1j * y) * np.exp(1j * angle)


def ellipse(a, b, angle=0.0, centre=(400, 225), crop=WHOLE):
    place = turned(angle, centre, crop)
    return np.clip(0.5 + (1 - np.hypot(place.real / a, place.imag / b)) * b / 10, 0, 1)


def bone(length, angle=0.0, centre=(400, 225), radius=12):
    place = turned(angle, centre)
    beyond = np.hypot(np.maximum(abs(place.real) - (length / 2 - radius), 0), place.imag)
    return np.clip(0.5 + (radius - beyond) / 10, 0, 1)


def segmented(mask, anatomy="head", frame=LIT, crop=WHOLE):
    outline, *inner = (landmark.name for landmark in ANATOMIES[anatomy].landmarks)
    return Segmentation(crop, frame, {outline: mask} | dict.fromkeys(inner, 0 * mask))


def measured(segmentation, anatomy="head", pixel_size=0.2, scoring=SCORING, **probabilities):
    """The lengths by name, or the reason that there are none."""
    probabilities = probabilities or {ANATOMIES[anatomy].standard_plane.label: 1}
    plane = Plane(label=max(probabilities, key=probabilities.get), probabilities=probabilities)
    taken, withheld = measure(
        ANATOMIES[anatomy], mark(ANATOMIES[anatomy], plane, segmentation, scoring), pixel_size, scoring
    )
    assert [each.name for each in (*taken, *withheld)] == [each.name for each in ANATOMIES[anatomy].measurements]
    return {each.name: each for each in taken} or withheld[0].reason


@given(st.floats(90, 200), st.floats(0.65, 0.95), st.floats(0, np.pi))
def test_an_ellipse_is_measured_in_the_frames_own_pixels(a, roundness, angle):
    b = a * roundness
    ramanujan = np.pi * (3 * (a + b) - np.sqrt((3 * a + b) * (a + 3 * b)))
    found = measured(segmented(ellipse(a, b, angle)))
    assert [found[name].mm for name in ("hc", "ofd", "bpd")] == pytest.approx(
        [0.2 * ramanujan, 0.4 * a, 0.4 * b], rel=0.004
    )
    assert (found["bpd"].convention, found["hc"].convention) == ("outer to outer", None)
    first, second = found["bpd"].calipers
    assert np.hypot(first.x - second.x, first.y - second.y) == pytest.approx(2 * b, rel=0.005)
    assert found["hc"].high_mm / found["hc"].mm == pytest.approx(1 + 1.645 * 0.05 / 1.96, abs=1e-4)  # two sonographers


@given(st.floats(150, 400), st.floats(-0.8, 0.8))
def test_a_bone_is_measured_from_end_to_end(length, angle):
    found = measured(segmented(bone(length, angle), "femur"), "femur")
    assert found["fl"].mm == pytest.approx(0.2 * length, rel=0.01)


def test_a_calibrated_length_is_still_what_its_calipers_show():
    scoring = SCORING.model_copy(update={"calibrations": {"fl": Calibration(scale=0.9, error=0.02)}})
    found = measured(segmented(bone(300), "femur"), "femur", scoring=scoring)["fl"]
    first, second = found.calipers
    assert found.mm == pytest.approx(0.2 * np.hypot(first.x - second.x, first.y - second.y))
    assert found.mm == pytest.approx(54, rel=0.01)


@pytest.mark.parametrize("upside_down", [False, True])
def test_a_second_look_keeps_the_frames_own_pixels(upside_down):
    def look(crop):
        return segmented(ellipse(70, 50, centre=(600, 120), crop=crop), crop=crop)

    first = look(WHOLE._replace(upside_down=upside_down))
    both = look(first.close_up(ANATOMIES["head"].outline)).averaged_with(first)
    found = measured(both, pixel_size=0.5)["hc"]
    assert np.mean([(p.x, p.y) for p in found.calipers], axis=0) == pytest.approx([600, 120], abs=0.3)
    assert found.mm == pytest.approx(189.8, rel=0.005)


def test_the_outline_is_the_largest_region_of_what_is_visible():
    segmentation = segmented(np.maximum(ellipse(150, 100), ellipse(40, 40, centre=(60, 60))))
    segmentation.masks["csp"] = segmentation.masks["ventricle"] = 0.3 * ellipse(20, 10)
    head, csp = outlines_of(ANATOMIES["head"], {"head", "csp"}, segmentation)
    points = np.array([(point.x, point.y) for point in head.points])
    assert [*points.min(axis=0), *points.max(axis=0)] == pytest.approx([250, 125, 550, 325], abs=1.5)
    assert csp.name == "csp"


@pytest.mark.parametrize(
    ("anatomy", "mask", "frame", "reason"),
    [
        ("head", 0 * LIT, LIT, "not clear"),
        ("head", 0 * LIT + 1.0, LIT, "not a closed ellipse"),
        ("head", np.maximum(ellipse(200, 50), ellipse(200, 50, 1.5)), LIT, "not a closed ellipse"),
        ("head", ellipse(200, 150, centre=(60, 225)), LIT, "cut off"),
        ("abdomen", ellipse(150, 100), LIT * (GRID[..., 0] < 0.06), "cut off"),
        ("femur", ellipse(100, 60), LIT, "one long bone"),
        ("femur", bone(300, centre=(100, 225)), LIT, "cut off"),
        ("femur", bone(300), LIT * (GRID[..., 0] < 0.15), "cut off"),
        ("femur", bone(300, 1.3), LIT, "level"),
    ],
)
def test_only_a_whole_anatomy_is_measured(anatomy, mask, frame, reason):
    assert reason in measured(segmented(mask, anatomy, frame), anatomy)


@pytest.mark.parametrize(
    ("conditions", "reason"),
    [
        ({"brain_transcerebellar": 1}, "this frame shows the transcerebellar plane"),
        ({"unknown": 1}, "this frame shows no plane"),
        ({"brain_transthalamic": 0.55, "brain_transcerebellar": 0.45}, "not sure"),
        ({"pixel_size": None}, "no scale"),
        ({"pixel_size": 2}, "No fetus"),
        ({"pixel_size": 0.02}, "No fetus"),
    ],
)
def test_a_whole_head_is_withheld_with_the_reason(conditions, reason):
    assert reason in measured(segmented(ellipse(150, 100)), **conditions)


def test_doubt_between_two_planes_that_are_both_measured_is_no_doubt():
    assert measured(segmented(ellipse(150, 100)), brain_transthalamic=0.5, brain_transventricular=0.4)["hc"]


def ratio(thorax, heart, calibration=Calibration(scale=1.1, error=0.1), label="thorax"):  # noqa: B008
    """The cardiothoracic ratio, or the reason that there is none."""
    scoring = SCORING.model_copy(update={"calibrations": {"ctr": calibration} if calibration else {}})
    segmentation = Segmentation(WHOLE, LIT, {"thorax": thorax, "heart": heart})
    marking = mark(ANATOMIES["thorax"], Plane(label=label, probabilities={label: 1}), segmentation, scoring)
    assert measure(ANATOMIES["thorax"], marking, 0.2, scoring) == ([], [])
    (found,) = filter(None, ratio_of(ANATOMIES["thorax"], marking, scoring))
    return found


@given(st.floats(60, 100), st.floats(0, np.pi))
def test_the_cardiothoracic_ratio_is_of_the_two_areas_calibrated(a, angle):
    found = ratio(ellipse(200, 160, angle / 2), ellipse(a, 60, angle, centre=(430, 200)))
    assert found.value == pytest.approx(1.1 * a * 60 / (200 * 160), rel=0.01)
    assert (found.low / found.value, found.high / found.value) == pytest.approx((0.8355, 1.1645), abs=1e-4)


@pytest.mark.parametrize(
    ("conditions", "reason"),
    [
        ({"calibration": None}, "This release does not"),
        ({"label": "unknown"}, "this frame shows no plane"),
        ({"heart": 0 * LIT}, "heart is not clear"),
        ({"heart": np.maximum(ellipse(90, 25), ellipse(90, 25, 1.5))}, "heart is not a closed ellipse"),
        ({"heart": ellipse(80, 60, centre=(540, 225))}, "does not lie inside"),
        ({"thorax": ellipse(300, 200, centre=(400, 120))}, "thorax is cut off"),
    ],
)
def test_a_ratio_needs_a_whole_heart_inside_a_whole_thorax(conditions, reason):
    assert reason in ratio(**{"thorax": ellipse(200, 160), "heart": ellipse(80, 60)} | conditions)
