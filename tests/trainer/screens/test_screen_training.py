"""Composing screens, and training the screen model on them."""

import numpy as np
import pytest
from accelerate import Accelerator
from rich.console import Console
from scipy.spatial.transform import Rotation

from sonoguide.engines.onnx import OnnxModel
from sonoguide.imaging.frames import Size
from sonoguide.simulation import phantom
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.recipe import Schedule
from sonoguide_trainer.screens.canvas import Canvas
from sonoguide_trainer.screens.layouts import random_screen
from sonoguide_trainer.screens.sources import labelled
from sonoguide_trainer.screens.wide_screen import wide_screen
from sonoguide_trainer.screens.workflow import train_screen_model
from sonoguide_trainer.screens.writing import Pen


@pytest.fixture(scope="module")
def still():
    return phantom.render("head", Rotation.identity(), np.random.default_rng(0))


def test_all_that_a_pen_writes_is_labelled_as_text():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        canvas = Canvas.blank(Size(480, 360))
        pen = Pen.random(rng, rng.uniform(6, 60))
        pen.write(canvas, pen.words(rng, 2), *rng.uniform(-4, 100, 2))
        assert canvas.text.any()
        assert not canvas.pixels[canvas.text == 0].any()


def test_a_stills_own_print_is_labelled_as_text_and_not_as_echoes(still):
    canvas = Canvas.blank(Size(480, 360))
    canvas.pixels[:, 80:400] = np.pad(still, ((60, 60), (0, 0)))
    box = Pen(11, contrast=250).write(canvas, "MI 1.2 HH 4417", 402, 8)
    labels = labelled(canvas.pixels)
    assert box.cut(labels.text | labels.unsure).all()
    assert not box.cut(labels.echoes).any()
    assert labels.echoes[130:230, 180:300].all()


def test_a_seed_gives_one_screen(still):
    first, again, other = (random_screen([labelled(still)], np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert all(map(np.array_equal, first.layers, again.layers))
    assert not np.array_equal(first.pixels, other.pixels)


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_screen_says_where_it_put_the_still(seed):
    still = np.full((300, 400), 40, np.uint8)
    still[100:200, 140:260] = 255
    corners = [(140, 100), (260, 100), (260, 200), (140, 200)]
    composed = wide_screen(still, corners, np.random.default_rng(seed), calipers=False)
    (left, top), _, (right, bottom), _ = composed.to_screen(corners).round().astype(int)
    around = composed.canvas.pixels[top - 6 : bottom + 6, left - 6 : right + 6]
    rows, columns = np.nonzero(around > 150)
    assert (rows.min(), columns.min(), np.ptp(rows)) == pytest.approx((6, 6, 100 * composed.magnification), abs=2)
    assert 0.195 < (bottom - top) / composed.canvas.echoes.any(axis=1).sum() < 0.34


@pytest.mark.slow
def test_training_writes_a_model_that_takes_any_size(toy_data, tmp_path):
    runner = Runner(tmp_path, 0, Accelerator(cpu=True), Console(quiet=True))
    output = tmp_path / "screen.onnx"
    report = train_screen_model(
        runner, toy_data, output, Schedule(steps=3, batch_size=2, learning_rate=1e-3), screens=8
    )
    assert len(report.scores) == 3
    logits = OnnxModel(output.read_bytes())({"pixels": np.zeros((1, 1, 64, 352), np.float32)})["logits"]
    assert logits.shape == (1, 2, 16, 88)
    assert b"sonoguide_trainer" not in output.read_bytes()  # no path of the machine that trained it
