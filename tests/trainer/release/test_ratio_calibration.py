"""The cardiothoracic ratio's calibration and scores, on ratios that are made up."""

from pathlib import Path

import numpy as np
import pytest

from sonoguide.imaging.shapes import Ellipse
from sonoguide.messages import Ratio
from sonoguide_trainer.datasets.outline_tables import Outline
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.biometry import ratio_scores
from sonoguide_trainer.release.calibration import ratio_calibration


def pairs(error, count=400):
    """The true ratios spread by 15%, and the found ones are a fifth too small."""
    rng = np.random.default_rng(0)
    truths = 0.25 * (1 + 0.15 * rng.normal(size=count))
    return list(zip(truths, 0.8 * truths * (1 + error * rng.normal(size=count)), strict=True))


def test_a_ratio_is_calibrated_only_if_enough_cases_show_that_it_beats_a_constant():
    calibration = ratio_calibration(pairs(0.05))
    assert (calibration.scale, calibration.error) == pytest.approx((1.25, 0.05), abs=0.01)
    assert ratio_calibration(pairs(0.2)) is None
    assert ratio_calibration(pairs(0.05, count=5)) is None


def test_the_true_ratio_is_of_the_drawn_ellipses_whatever_the_images_shape():
    ends = np.array([(-2, -2), (2, 2), (1, -1), (-1, 1)]) / (10, 6)  # axes at 45°, in an image that is not square
    thorax = Outline("a", "thorax", "ellipse", 0.5 + ends)
    heart = Outline("a", "heart", "polygon", Ellipse.on_axes(0.5 + ends / 2).points)

    def ratio(*outlines):
        return Still("set", Path("a.png"), "a", "test", ("thorax",), "thorax", outlines=outlines).area_ratio

    assert ratio(thorax, heart) == pytest.approx(0.25)
    assert ratio(thorax) is None
    assert ratio(thorax, Outline("a", "heart", "none", np.zeros((0, 2)))) is None


def test_the_ratio_is_scored_beside_a_constant():
    cases = [(0.2, Ratio(value=0.21, low=0.19, high=0.23)), (0.3, Ratio(value=0.27, low=0.25, high=0.29)), (0.3, None)]
    scores = [(each.value, each.baseline_value) for each in ratio_scores(cases, known=[0.2, 0.25, 0.3])]
    assert scores == [(0.6667, 1), (0.02, 0.05), (0.5, 0.9), (0.04, 0.09)]
