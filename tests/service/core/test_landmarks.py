import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonoguide.core.landmarks import Look, closer_view, combined, find_landmarks
from sonoguide.frames import Size
from sonoguide.views import Box, View

FRAME = Size(800, 450)
X, Y = np.meshgrid((np.arange(224) + 0.5) / 224 * FRAME.width, (np.arange(160) + 0.5) / 160 * FRAME.height)


def ellipse(a, b, angle=0.0, centre=(400, 225)):
    turned = ((X - centre[0]) + 1j * (Y - centre[1])) * np.exp(1j * angle)
    return np.clip(0.5 + (1 - np.hypot(turned.real / a, turned.imag / b)) * b / 10, 0, 1)


def look(head, frame=X * 0 + 50):
    return Look(View(FRAME, Box(0, 0, *FRAME), Box(0, 0, *FRAME)), frame, np.stack([head, 0 * head, 0 * head]))


def measured(head, scale=(0.2, 0.2)):
    return find_landmarks(look(head), scale)


def test_a_second_look_keeps_the_frames_own_pixels():
    first = look(ellipse(70, 50, centre=(600, 120)))
    closer = closer_view(first)
    grid = np.stack(np.meshgrid((np.arange(224) + 0.5) / 224 - 0.5, (np.arange(160) + 0.5) / 160 - 0.5), axis=-1)
    head = np.clip(0.5 + (1 - np.linalg.norm((closer.to_pixels(grid) - (600, 120)) / (70, 50), axis=-1)) * 5, 0, 1)
    found = find_landmarks(combined(first, look(head)._replace(view=closer)), (1, 1))
    assert np.mean([(p.x, p.y) for p in found.outlines[0].points], axis=0) == pytest.approx([600, 120], abs=0.3)
    assert found.head_circumference_mm == pytest.approx(379.6, rel=0.005)


def test_pixels_need_not_be_square():
    assert measured(ellipse(200, 100), (0.1, 0.2)).head_circumference_mm == pytest.approx(40 * np.pi, rel=0.003)


def test_a_head_that_leaves_the_sector_is_not_measured():
    assert find_landmarks(look(ellipse(150, 100), 50 * (X < 450)), (0.2, 0.2)).head_circumference_mm is None


@given(st.floats(90, 200), st.floats(0.65, 1), st.floats(0, np.pi))
def test_the_circumference_is_in_the_frames_own_pixels(a, roundness, angle):
    b = a * roundness
    ramanujan = np.pi * (3 * (a + b) - np.sqrt((3 * a + b) * (a + 3 * b)))
    assert measured(ellipse(a, b, angle)).head_circumference_mm == pytest.approx(0.2 * ramanujan, rel=0.003)


def test_the_outline_is_the_largest_region_and_the_rest_is_missing():
    found = measured(np.maximum(ellipse(150, 100), ellipse(40, 40, centre=(60, 60))), scale=None)
    points = np.array([(point.x, point.y) for point in found.outlines[0].points])
    assert [*points.min(axis=0), *points.max(axis=0)] == pytest.approx([250, 125, 550, 325], abs=1.5)
    assert (found.missing, found.head_circumference_mm) == (["csp", "ventricle"], None)


@pytest.mark.parametrize(
    "head",
    [0 * X, 0 * X + 1, ellipse(200, 150, centre=(60, 225)), np.maximum(ellipse(200, 50), ellipse(200, 50, 1.5))],
    ids=["nothing", "everything", "cut off", "no ellipse"],
)
def test_only_a_whole_head_is_measured(head):
    assert measured(head).head_circumference_mm is None
