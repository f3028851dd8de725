import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from tests.support import scans
from tests.support.toy_data import write_recording

from sonoguide.errors import InvalidInput
from sonoguide.imaging.frames import Size
from sonoguide.imaging.shapes import fit_shaft
from sonoguide.sensors import rotations
from sonoguide_trainer.datasets.outline_tables import SHIPPED, Outline, read_outlines
from sonoguide_trainer.datasets.recordings import read_recordings
from sonoguide_trainer.datasets.still_sets import read_stills
from sonoguide_trainer.labels import LANDMARKS
from sonoguide_trainer.recipe import load_recipe
from sonoguide_trainer.release.provenance import data_sources
from sonoguide_trainer.sampling.corpus import Corpus

SIZE = Size(64, 48)


def test_an_outline_is_filled_and_its_other_landmarks_are_unlabelled(toy_data):
    masks = next(still for still in read_stills(toy_data) if still.source == "hc18").masks(SIZE)
    assert masks.layers["head"][24, 32] == 255
    assert set(LANDMARKS) - masks.labelled == {"csp", "ventricle", "thalami"}


def test_a_landmark_that_the_painted_masks_leave_out_is_unknown_until_a_table_says_none(toy_data, tmp_path):
    data = shutil.copytree(toy_data, tmp_path / "data")
    painted = data / "head-landmarks/SegmentationClass/Case2_View0.png"
    Image.fromarray(np.asarray(Image.open(painted)) * np.uint8([1, 0, 1])).save(painted)
    (data / "own.csv").write_text("image,landmark,shape,points\nCase2_View0,csp,none,")
    for tables, is_known in (([], False), (["own.csv"], True)):
        masks = next(x for x in read_stills(data, outlines=tables) if x.mask_path == painted).masks(SIZE)
        assert (set(masks.layers), "csp" in masks.labelled) == ({"head", "ventricle"}, is_known)


def test_the_hearts_come_with_both_outlines_and_the_profiles_with_none(toy_data):
    stills = [still for still in read_stills(toy_data) if still.source in ("four-chamber", "profiles")]
    found = {(still.plane, still.anatomy, *sorted(still.masks(SIZE).layers)) for still in stills}
    assert found == {("thorax", "thorax", "heart", "thorax"), ("profile", None)}


@pytest.mark.slow
def test_what_is_held_out_reaches_no_example(toy_data):
    corpus = Corpus(toy_data, load_recipe(toy_data / "recipe.toml", hold_out=["first", "femur", "EGY"]))
    examples = corpus.examples()
    assert {volume.name for volume in examples.volumes if volume.real} == {"second"}
    assert "femur" not in {still.plane for still in examples.still_cache.stills}
    assert {still.group for still in examples.still_cache.stills} == {"", "MWI", "not-fetal"}
    assert {still.group for still in corpus.held_out_stills()} == {"", "EGY", "MWI"}
    assert {still.split for still in examples.still_cache.stills} == {r.split for r in examples.recordings} == {"train"}


@pytest.mark.slow
def test_the_two_predictors_share_no_patient_and_no_volume(toy_data):
    corpus = Corpus(toy_data, load_recipe(toy_data / "recipe.toml"))
    task, skill = (
        {still.patient for still in examples.still_cache.stills} | {v.name for v in examples.volumes if v.real}
        for examples in map(corpus.examples_for, ("task", "skill"))
    )
    assert not task & skill
    assert task | skill == {still.patient for still in corpus.stills("train")} | {"first", "second"}


@pytest.mark.slow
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
        ("recording.toml", 'format = 3\npatient = "a"\ntarget = "head"\nstandard_plane_s = 4', "format"),
    ],
)
def test_a_bad_recording_names_the_file_at_fault(tmp_path, scan, file, content, cause):
    write_recording(tmp_path / "Jane Doe", scan)
    (tmp_path / "Jane Doe" / file).write_text(content)
    with pytest.raises(InvalidInput, match=f"Jane Doe/{file}': .*{cause}"):
        read_recordings(tmp_path, SIZE)


def test_a_recording_states_its_mounting_offsets_and_flip(tmp_path):
    scan = scans.approach("abdomen")
    write_recording(tmp_path / "plain/one", scan)
    mounting = Rotation.from_rotvec([0.5, 2, -1])
    scan.imu[:, 1:] = rotations.to_quaternion(Rotation.from_quat(scan.imu[:, 1:], scalar_first=True) * mounting.inv())
    scan.imu = np.vstack([*([time, *scan.imu[0, 1:]] for time in range(-1_000_000, 0, 20_000)), scan.imu])
    write_recording(tmp_path / "stated/one", scan)
    about = tmp_path / "stated/one/recording.toml"
    setup = f"mounting = {rotations.to_quaternion(mounting).tolist()}\nimu_offset_s = -1\nflipped = true\n"
    about.write_text(about.read_text("utf-8").replace("format = 1", "format = 2") + setup)
    (plain,), (stated,) = (read_recordings(tmp_path / name, SIZE) for name in ("plain", "stated"))
    assert stated.to_target == pytest.approx(plain.to_target * [1, -1, -1, 1], abs=1e-6)


@pytest.mark.parametrize(
    "changed", ["head-landmarks/SegmentationClass/Case2_View0.png", "validation still", "outlines.csv", "first.nrrd"]
)
def test_the_caches_key_follows_all_that_training_sees(toy_data, tmp_path, changed):
    data = shutil.copytree(toy_data, tmp_path / "data")
    recipe = load_recipe(data / "recipe.toml", recordings=None)
    corpus = Corpus(data, recipe)
    before = corpus.key()
    assert before == Corpus(toy_data, recipe).key()
    path = corpus.stills("validation")[0].path if changed == "validation still" else data / changed
    content = path.read_bytes()
    path.write_bytes(content.replace(b"0.75", b"0.76") if path.suffix == ".csv" else content[:-1] + b"?")
    assert Corpus(data, recipe).key() != before


def test_a_line_is_drawn_as_a_shaft_that_ends_at_its_calipers():
    mask = Outline("a", "femur", "line", np.array([[0.2, 0.3], [0.8, 0.6]])).mask(Size(400, 300))
    ends = fit_shaft(np.argwhere(mask > 127)[:, ::-1] + 0.5).ends
    assert np.sort(ends, axis=0) == pytest.approx(np.array([[80, 90], [320, 180]]), abs=1.5)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a;tibia;line;0 0 1 1", "landmark"),
        ("a;femur;line;0 0 1", "pairs"),
        ("a;femur;line;80 90 320 180", "fractions"),
    ],
)
def test_a_bad_outline_names_its_line(tmp_path, row, cause):
    (tmp_path / "own.csv").write_text(f"Image;Landmark;Shape;Points\na;Femur;Line;0,2 0,3 0,8 0,6\n{row}")
    with pytest.raises(InvalidInput, match=f"line 3: .*{cause}"):
        list(read_outlines(tmp_path / "own.csv"))


def test_no_shipped_outline_is_of_a_test_patient(real_data):
    drawn = {outline.image for table in SHIPPED.glob("*.csv") for outline in read_outlines(table)}
    stills = [still for still in read_stills(real_data) if still.path.stem in drawn]
    assert len(stills) == len(drawn) > 300
    assert {still.split for still in stills} == {"train", "validation"}


def test_each_set_of_other_organs_gets_its_own_credit(toy_data, tmp_path):
    data = shutil.copytree(toy_data, tmp_path / "data")
    for name in ("breast-1", "lung-1-1", "lung-1-2"):
        shutil.copy(data / "not-fetal/other.jpg", data / f"not-fetal/{name}.jpg")
    sources = data_sources(Corpus(data, load_recipe(data / "recipe.toml", recordings=None, clips=None)), None)
    amounts = {source.note.split(",")[0]: source.amount for source in sources}
    assert (amounts["BUSI"], amounts["POCUS"], amounts["The trainer's own."]) == ("1 images", "2 images", "1 images")


def test_saved_corrections_with_no_outline_are_read(toy_data, tmp_path):
    shutil.copy(toy_data / "hc18/training_set/0_HC.png", tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text("image,plane,patient\na.png,unknown,exam")
    (tmp_path / "outlines.csv").write_text("image,landmark,shape,points\n")
    (still,) = (x for x in read_stills(toy_data, [tmp_path], [tmp_path / "outlines.csv"]) if x.path.parent == tmp_path)
    assert still.is_unknown
