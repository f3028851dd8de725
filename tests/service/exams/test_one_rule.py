"""A clip, an exam of that clip and a live scan of its frames choose the same frame."""

import io
from collections import Counter
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from tests.support import scans
from tests.support.exams import pixel_size_mm, still

from sonoguide.anatomy import anatomy_of
from sonoguide.exams.clip_files import ClipFiles
from sonoguide.exams.clips import analyze_clip
from sonoguide.exams.files import exam_of
from sonoguide.exams.live import live_exam
from sonoguide.exams.studies import ExamFile
from sonoguide.local import load_pipeline
from sonoguide.messages import ClipOptions, Dates, ExamOptions, Setup
from sonoguide.step.observations import LazyFrame, Observation
from sonoguide.step.scale import Given


@pytest.fixture(scope="module")
def pipeline():
    return load_pipeline()


@pytest.fixture(scope="module")
def chosen(pipeline):
    """Returns the index of the frame that all three choose of the target, or None."""

    def index(pictures, target):
        size = pixel_size_mm(target)
        file = io.BytesIO(scans.video(pictures, 6))
        *_, last = analyze_clip(pipeline, ClipFiles(file), ClipOptions(target=target, pixel_size_mm=size))
        times = [last.summary.best and last.summary.best.time_us]
        state = pipeline.new_scan("head", Setup(pixel_size_mm=size))
        for number, pixels in enumerate(pictures):
            state = pipeline.step(state, Observation(number, LazyFrame(round(number * 1e6 / 6), pixels.view))).state
        of_file = exam_of(pipeline, [ExamFile(partial(nullcontext, file), Given(size, "single"))], ExamOptions())
        for exam in (of_file, live_exam(state, pipeline.manifest, Dates())):
            own = (x.best for x in exam.planes if x.best and anatomy_of(x.label) and anatomy_of(x.label).name == target)
            times.append(next((best.time_us for best in own), None))
        (found,) = {None if time is None else round(time * 6 / 1e6) for time in times}
        return found

    return index


def views(target, count, blur=0):
    return [gaussian_filter(still(target, seed=seed), blur) for seed in range(count)]


@pytest.mark.parametrize("place", range(4))
def test_one_good_frame_beats_the_poor_ones_around_it(chosen, place):
    pictures = views("abdomen", 3, blur=3)
    pictures.insert(place, still("abdomen"))
    assert chosen(pictures, "abdomen") == place


def test_a_view_that_lasts_beats_a_frame_that_flashes_by(chosen):
    pictures = [*views("head", 3), still("abdomen"), *views("head", 3), *views("abdomen", 1, blur=3) * 8]
    assert chosen(pictures, "abdomen") >= 7


def test_a_blurred_frame_between_two_views_is_no_plane(chosen):
    assert chosen([*views("head", 3), *views("abdomen", 1, blur=3), *views("head", 3)], "abdomen") is None


@pytest.mark.parametrize("place", [0, 3])
def test_the_longest_good_femur_is_best(chosen, place):
    def shortened(pixels):
        return np.pad(Image.fromarray(pixels).resize((280, 240)), ((0, 0), (20, 20)))

    pictures = list(map(shortened, views("femur", 3)))
    pictures.insert(place, still("femur"))
    assert chosen(pictures, "femur") == place


def test_a_live_scan_finds_a_small_plane_without_any_step_taking_long(pipeline, monkeypatch):
    rows = Counter()
    run_step = pipeline.models.run_step

    def counting(batch):
        rows[number] += len(batch)
        return run_step(batch)

    monkeypatch.setattr(pipeline.models, "run_step", counting)
    # Tissue has layers and a level grain. Even noise would pass for a panel, and be cropped away.
    layers, grain = (gaussian_filter(np.random.default_rng(0).normal(size=(640, 900)), s) for s in ((15, 50), (1, 3)))
    screen = (45 * np.exp(0.35 * layers / layers.std() + 0.25 * grain / grain.std())).clip(5, 255).astype(np.uint8)
    screen[160:400, 260:580] = np.maximum(still("head"), 5)
    state = pipeline.new_scan("head", Setup(pixel_size_mm=pixel_size_mm("head")))
    labels = []
    for number in range(30):
        picture = LazyFrame(round(number * 1e6 / 6), np.roll(screen, number % 2, 0).view)
        step, state, *_ = pipeline.step(state, Observation(number, picture, live=True))
        labels.append(step.plane.label)
    assert labels[0] == "unknown"
    assert live_exam(state, pipeline.manifest, Dates()).measurements[0].mm == pytest.approx(196, rel=0.04)
    assert max(rows.values()) <= 5
    assert {rows[number] for number in range(18, 30)} == {1}
