"""The filters agree with SciPy's, at the edges too."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special

from sonoguide.imaging import filters
from sonoguide.imaging.shapes import Ellipse

pictures = st.tuples(st.integers(0, 99), st.integers(14, 30), st.integers(14, 30)).map(
    lambda drawn: np.random.default_rng(drawn[0]).random(drawn[1:], np.float32)
)
PAIRS = [
    (filters.erode, ndimage.minimum_filter),
    (filters.dilate, ndimage.maximum_filter),
    (filters.opened, ndimage.grey_opening),
]


@given(pictures, st.sampled_from(PAIRS), st.sampled_from([3, 9, (3, 5), (11, 1), (1, 13)]))
def test_extremes_of_levels_and_of_masks(picture, pair, window):
    ours, theirs = pair
    for values in (picture, picture > 0.2, picture.T[::-1]):
        assert (ours(values, window) == theirs(values, window)).all()


@given(pictures, st.sampled_from([3, (2, 11), (17, 1)]))
def test_means(picture, window):
    assert filters.mean(picture, window) == pytest.approx(ndimage.uniform_filter(picture, window), abs=1e-5)


@given(pictures)
def test_regions_touch_by_their_sides(picture):
    numbers, areas = filters.regions(picture > 0.5)
    theirs, _ = ndimage.label(picture > 0.5)
    assert (areas[numbers] == np.bincount(theirs[theirs > 0])[theirs]).all()


@given(st.floats(0.4, 1))
def test_an_ellipses_perimeter(roundness):
    ellipse = Ellipse(np.zeros(2), np.array([0, 1]), np.array([roundness, 0]))
    assert ellipse.perimeter == pytest.approx(4 * special.ellipe(1 - roundness**2), rel=1e-6)
