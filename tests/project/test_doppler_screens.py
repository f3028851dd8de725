"""A real plane is measured above a black strip, and not above a Doppler or M-mode trace."""

import numpy as np
import pytest

from sonoguide.imaging import frames
from sonoguide.imaging.frames import Size
from sonoguide.messages import Include
from sonoguide_trainer.datasets.still_sets import FETAL_PLANES, read_stills

pytestmark = pytest.mark.slow

INCLUDE = Include(landmarks=True, pixel_size_mm=0.3)
HEIGHT, WIDTH = 300, 860  # of the strip


def spectrum(rng):
    beats = np.linspace(0, rng.uniform(4, 9), WIDTH) % 1
    envelope = 0.3 + 0.6 * np.exp(-3 * beats) * np.minimum(12 * beats, 1)
    return (np.linspace(1, 0, HEIGHT)[:, None] < envelope) * rng.uniform(90, 220, (HEIGHT, WIDTH))


def m_mode(rng):
    beats = np.sin(np.linspace(0, rng.uniform(30, 50), WIDTH))
    depths = np.arange(HEIGHT)[:, None]
    moved = depths + 12 * beats * np.exp(-np.square((depths - 150) / 60))
    return np.interp(moved, np.arange(0, HEIGHT, 4), rng.gamma(2, 30, HEIGHT // 4))


@pytest.fixture(scope="module")
def screens(served, real_data):
    """Screens with a still at the top that is measured, and room for a strip below it."""
    stills = [x for x in read_stills(real_data) if (x.source, x.split) == (FETAL_PLANES, "validation") and x.anatomy]
    screens = np.zeros((len(stills[::5]), 720, 960), np.uint8)
    for screen, still in zip(screens, stills[::5], strict=True):
        screen[30:366, 240:720] = frames.prepare(still.pixels(), Size(480, 336))
    measured = [screen for screen in screens if served.still(screen, include=INCLUDE).landmarks.measurements]
    assert len(measured) >= 12
    return measured


@pytest.mark.parametrize("strip", [spectrum, m_mode])
def test_the_image_above_a_trace_is_neither_measured_nor_captured(served, screens, strip):
    rng = np.random.default_rng(0)
    accepted = []
    for screen in map(np.copy, screens):
        screen[390 : 390 + HEIGHT, 50 : 50 + WIDTH] = strip(rng).clip(0, 255)
        step = served.still(screen, include=INCLUDE)
        accepted.append(bool(step.landmarks.measurements) or any(x.capture for x in served.scan([screen] * 4)))
    assert np.mean(accepted) <= 0.1
