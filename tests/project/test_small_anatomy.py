"""Real stills, made small inside a wide screen whose layout the screen model never saw, are named and measured."""

import os
from collections import defaultdict

import numpy as np
import pytest

from sonoguide.imaging import frames
from sonoguide.messages import Include
from sonoguide_trainer.datasets.still_sets import FETAL_PLANES, read_stills
from sonoguide_trainer.labels import main_plane
from sonoguide_trainer.screens.wide_screen import wide_screen

pytestmark = pytest.mark.slow

PIXEL_SIZE_MM = 0.25
STRIDE = int(os.environ.get("SONOGUIDE_STILL_STRIDE", 3))  # 1 takes every still, as the docs' figures do


@pytest.fixture(scope="module")
def results(served, real_data):
    """For each still that is measured alone: whether its plane is named without and with the closer look, and how
    far its length is from the still's own."""
    rng = np.random.default_rng(0)
    stills = [x for x in read_stills(real_data) if (x.source, x.split) == (FETAL_PLANES, "test") and x.anatomy]
    rows = defaultdict(list)
    for still in [still for still in stills if not still.is_unknown][::STRIDE]:
        alone = served.still(still.pixels(), include=Include(landmarks=True, pixel_size_mm=PIXEL_SIZE_MM)).landmarks
        if not alone.measurements:
            continue
        length = alone.measurements[0]
        points = [
            (point.x, point.y) for point in (length.calipers if length.name == "fl" else alone.outlines[0].points)
        ]
        for has_calipers in (False, True):
            screen = wide_screen(still.pixels(), points, rng, calipers=has_calipers)
            include = Include(landmarks=True, pixel_size_mm=PIXEL_SIZE_MM / screen.magnification)
            step = served.still(screen.canvas.pixels, include=include)
            (first,) = served.scan([screen.canvas.pixels])
            is_named = [main_plane(each.plane.label) == main_plane(still.planes[0]) for each in (first, step)]
            found = step.landmarks.measurements
            rows[has_calipers].append((*is_named, abs(found[0].mm / length.mm - 1) if found else np.nan))
    return {has_calipers: np.transpose(own) for has_calipers, own in rows.items()}


@pytest.mark.parametrize("has_calipers", [False, True])
def test_small_anatomy_is_named_and_measured_as_it_is_alone(results, has_calipers):
    at_first, is_named, errors = results[has_calipers]
    shares = {limit: round(float(np.mean(errors < limit)), 3) for limit in (0.02, 0.05, 0.1, np.inf)}
    print(f"{len(errors)} screens: named {at_first.mean():.3f} at first and {is_named.mean():.3f} closer;", end=" ")
    print(f"measured within {shares}; median error {np.nanmedian(errors):.4f}")
    assert is_named.mean() >= 0.9
    assert shares[np.inf] >= 0.85
    assert np.nanmedian(errors) <= 0.02


def test_looking_closer_rarely_finds_a_plane_in_a_lung_or_a_breast(served, real_data):
    """Most views hold a bright line that could pass for a small femur."""
    is_named = []
    for path in sorted((real_data / "not-fetal").iterdir())[::STRIDE]:
        with path.open("rb") as file:
            pixels = frames.decode(file)
        is_named.append([step.plane.label != "unknown" for step in (*served.scan([pixels]), served.still(pixels))])
    at_first, closer = np.sum(is_named, axis=0)
    print(f"{len(is_named)} stills: {at_first} get a plane at first, and {closer} closer")
    assert closer - at_first <= 0.01 * len(is_named)
