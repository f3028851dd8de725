import numpy as np
import pytest
from tests.support import scans
from tests.support.toy_data import write_recording

from sonoguide.errors import InvalidInput
from sonoguide.imaging.frames import Size
from sonoguide_trainer.datasets.recordings import read_recordings
from sonoguide_trainer.datasets.still_sets import read_stills
from sonoguide_trainer.recipe import load_recipe
from sonoguide_trainer.sampling.corpus import Corpus

SIZE = Size(64, 48)


def test_an_outline_is_filled_and_its_other_landmarks_are_unlabelled(toy_data):
    masks = next(still for still in read_stills(toy_data) if still.source == "hc18").masks(SIZE)
    assert masks.layers[0, 24, 32] == 255
    assert masks.labelled == (True, False, False)


def test_what_is_held_out_reaches_no_example(toy_data):
    corpus = Corpus(toy_data, load_recipe(toy_data / "recipe.toml", hold_out=["first", "femur"]))
    examples = corpus.examples()
    assert {volume.name for volume in examples.volumes if volume.real} == {"second"}
    assert "femur" not in {still.plane for still in examples.still_cache.stills}
    assert {still.split for still in examples.still_cache.stills} == {r.split for r in examples.recordings} == {"train"}


def test_the_two_predictors_share_no_patient_and_no_volume(toy_data):
    corpus = Corpus(toy_data, load_recipe(toy_data / "recipe.toml"))
    task, skill = (
        {still.patient for still in examples.still_cache.stills} | {v.name for v in examples.volumes if v.real}
        for examples in map(corpus.examples_of, ("task", "skill"))
    )
    assert not task & skill
    assert task | skill == {still.patient for still in corpus.stills("train")} | {"first", "second"}


def test_a_recording_is_the_ten_seconds_up_to_its_plane(tmp_path):
    write_recording(
        tmp_path / "one", scans.approach("abdomen", seconds=14, fps=12, start=(20, 0, 0)), standard_plane_s=12
    )
    (recording,) = read_recordings(tmp_path, SIZE)
    assert recording.frames.shape == (60, 48, 64)
    assert recording.distances_deg[[0, -1]] == pytest.approx([20 * (1 - 2.167 / 11.9), 0], abs=0.1)
    assert np.nanmean(recording.gaze, axis=0) == pytest.approx([0.39, 0.5], abs=0.01)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("imu.csv", "a,b", "IMU file"),
        ("video.mp4", "junk", "is not an MP4"),
        ("recording.toml", 'format = 1\npatient = "a"\ntarget = "head"\nstandard_plane_s = 60', "must cover"),
        ("recording.toml", 'format = 2\npatient = "a"\ntarget = "head"\nstandard_plane_s = 4', "format"),
    ],
)
def test_a_bad_recording_is_counted_not_named(tmp_path, scan, file, content, cause):
    write_recording(tmp_path / "Jane Doe", scan)
    (tmp_path / "Jane Doe" / file).write_text(content)
    with pytest.raises(InvalidInput, match=f"Recording 1 .*{cause}") as refusal:
        read_recordings(tmp_path, SIZE)
    assert "Jane" not in refusal.value.message
