"""Finding the image on a screen that came through a frame grabber."""

import numpy as np
import pytest
from tests.support.named_screens import grabbed

from sonoguide.imaging.screens import find_crop
from sonoguide_trainer.augment.whole_screens import on_screen


@pytest.mark.parametrize(("black", "noise"), [(8, 1), (8, 2), (16, 4), (30, 3), (0, 4)])
def test_lifted_black_and_noise_leave_the_crop_where_it_was(scan, black, noise):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        screen, _ = on_screen(scan.frames[3 * seed], rng)
        crop, found = find_crop(grabbed(screen, rng, black, noise))
        assert found
        assert crop.window.overlap(find_crop(screen)[0].window) > 0.75, seed


def test_noise_alone_is_no_image():
    _, found = find_crop(grabbed(np.zeros((600, 800)), np.random.default_rng(0), 8, 2))
    assert not found
