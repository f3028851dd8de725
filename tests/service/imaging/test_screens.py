"""Finding the image on a scanner's screen."""

import numpy as np
import pytest
from tests.support.named_screens import grabbed

from sonoguide.imaging import frames
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.screen import find_crop
from sonoguide_trainer.augment.whole_screens import on_screen
from sonoguide_trainer.screens.wide_screen import wide_screen

BONE = [(110, 120), (210, 125)]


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


@pytest.mark.parametrize("upside_down", [False, True])
def test_the_crop_of_a_wide_screen_is_its_whole_sector(scan, upside_down):
    """The sector's near field is dark, and its far field fades."""
    way_up = slice(None, None, -1 if upside_down else 1)
    for seed in range(6):
        screen = wide_screen(scan.frames[seed], BONE, np.random.default_rng(seed)).canvas
        crop, found = find_crop(screen.pixels[way_up], upside_down=upside_down)
        assert found
        assert crop.kept.cut(screen.echoes[way_up]).sum() > 0.995 * screen.echoes.sum(), seed
        assert crop.kept.cut(screen.echoes[way_up]).mean() > 0.5 * 255, seed


@pytest.mark.parametrize("size", [(160, 120), (320, 240), (1024, 768), (2880, 2160)])
def test_a_frame_that_is_mostly_image_stays_whole(scan, size):
    pixels = frames.prepare(scan.frames[0], frames.Size(*size))
    assert find_crop(pixels) == (Crop.whole(pixels), True)
