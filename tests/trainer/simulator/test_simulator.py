from dataclasses import replace

import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from tests.support.toy_data import head_volume

from sonoguide.errors import InvalidInput
from sonoguide.sensors import rotations
from sonoguide.simulation import phantom
from sonoguide_trainer.recipe import load_recipe
from sonoguide_trainer.simulator.placement import Placement, off_plane
from sonoguide_trainer.simulator.sonographer import Eye, EyeTracker, Hand
from sonoguide_trainer.simulator.volumes import phantom_volume, read_volume

generators = st.integers(0, 2**32).map(np.random.default_rng)


@given(generators, st.floats(0, 30))
def test_the_true_turn_leads_back_to_the_plane(rng, degrees):
    turn = off_plane(rng, degrees)
    placement = Placement.on_plane(rng, phantom.PROBE_DEPTH).turned(turn)
    assert (turn * placement.to_target).magnitude() == pytest.approx(0, abs=1e-6)
    assert placement.turned(placement.to_target).distance_deg == pytest.approx(0, abs=1e-5)


@given(generators)
def test_after_a_slide_the_true_turn_still_aims_at_the_anatomy(rng):
    placement = Placement.on_plane(rng, 1.4).slid(rng.normal(0, 0.1, 3)).turned(off_plane(rng, 20))
    assert placement.turned(placement.to_target).centre[:2] == pytest.approx([0, 0], abs=1e-9)


@given(generators)
def test_a_mirrored_fetus_looks_the_same_and_needs_the_mirrored_turn(rng):
    placement = Placement.on_plane(rng, 1.4).turned(off_plane(rng, 20))
    mirrored = Placement(placement.axes * [1, -1, 1], placement.pivot)
    assert (mirrored.elevation_deg, mirrored.nod_deg) == pytest.approx((placement.elevation_deg, placement.nod_deg))
    assert mirrored.side == -placement.side
    assert mirrored.to_target.as_rotvec() == pytest.approx(placement.to_target.as_rotvec() * [-1, 1, -1])


def test_the_hand_moves_like_a_real_one():
    rng = np.random.default_rng(0)
    scans = []
    for _ in range(200):
        hand = Hand(rng, expert=False)
        away = off_plane(rng, rng.uniform(0, 28)).as_rotvec(degrees=True)
        scans.append([])
        for _ in range(60):
            scans[-1].append(hand.move(-away, hand.expert_move(-away), None))
            away = away + scans[-1][-1]
    moves = np.array(scans)
    assert np.percentile(np.linalg.norm(moves, axis=-1), [50, 95]) == pytest.approx([0.8, 2.7], rel=0.2)
    assert np.corrcoef(moves[:, 1:].ravel(), moves[:, :-1].ravel())[0, 1] == pytest.approx(0.6, abs=0.08)


def test_the_eye_moves_like_a_real_one():
    rng = np.random.default_rng(0)
    eye = Eye(rng)
    trackers = [EyeTracker(rng, reliable=True) for _ in range(40)]
    looks = np.array([eye.look(np.array([(-0.12, 0), (0.12, 0.1)])) for _ in range(10_000)])
    shifts = np.diff(looks, axis=0) * (288, 224)
    assert np.percentile(np.linalg.norm(shifts, axis=1), [25, 50, 75, 95]) == pytest.approx([2, 4, 11, 66], rel=0.25)
    assert abs(np.corrcoef(shifts[1:].ravel(), shifts[:-1].ravel())[0, 1]) < 0.15
    lost = [np.mean([tracker.read(look) is None for look in looks]) for tracker in trackers]
    assert [min(lost), max(lost)] == pytest.approx([0.01, 0.19], abs=0.02)


def write_series(image, folder):
    folder.mkdir()
    writer = SimpleITK.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for z in range(image.GetDepth()):
        layer = image[:, :, z]
        position = "\\".join(map(str, image.TransformIndexToPhysicalPoint((0, 0, z))))
        tags = {"0008|0060": "MR", "0020|000e": "1.2.3", "0020|0032": position, "0020|0037": r"1\0\0\0\1\0"}
        for tag, value in tags.items():
            layer.SetMetaData(tag, value)
        writer.SetFileName(str(folder / f"{(z * 7) % image.GetDepth()}.dcm"))  # names are not in order of position
        writer.Execute(layer)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["head.nrrd", "head.nii.gz", "series", "permuted.nrrd"])
def test_every_volume_format_is_resliced_on_its_marked_plane(toy_data, tmp_path, name):
    image = SimpleITK.PermuteAxes(head_volume(), [2, 0, 1]) if name.startswith("permuted") else head_volume()
    write_series(image, tmp_path / name) if name == "series" else SimpleITK.WriteImage(image, tmp_path / name)
    marks = load_recipe(toy_data / "recipe.toml").volumes[0].model_copy(update={"path": name})
    points = phantom.image_points(rotations.from_degrees([8, 0, -12]))
    resliced = read_volume(tmp_path, marks).sample(np.moveaxis(points, 0, -1))
    scanned = resliced > 0
    assert scanned.mean() > 0.5
    assert np.corrcoef(resliced[scanned], phantom.echo("head", *points)[scanned])[0, 1] > 0.95


def test_marks_outside_the_volume_are_refused(toy_data):
    marks = load_recipe(toy_data / "recipe.toml").volumes[0]
    elsewhere = {name: np.add(getattr(marks, name), 500) for name in ("front", "back", "top")}
    with pytest.raises(InvalidInput, match="outside"):
        read_volume(toy_data, marks.model_copy(update=elsewhere))


def cut_at(elevation, nod):
    turns = (rotations.from_degrees([tilt * elevation, 0, twist * nod]) for tilt in (1, -1) for twist in (1, -1))
    return min(map(Placement.at, turns), key=lambda cut: abs(cut.elevation_deg - elevation) + abs(cut.nod_deg - nod))


@pytest.mark.parametrize(
    ("elevation", "nod", "marked", "unmarked"),
    [(0, 0, True, True), (2, 10, True, False), (0, 10, False, False), (-3, 0, False, True), (3, 14, False, False)],
)
def test_a_cut_is_standard_inside_the_marked_range_or_else_near_the_plane(elevation, nod, marked, unmarked):
    volume = phantom_volume("head")
    cut = cut_at(elevation, nod)
    mirrored = Placement(cut.axes * [1, -1, 1], cut.pivot)
    with_marks = replace(volume, standard_cuts=((-4, -2, 0), (0, -2, 2), (12, 1.5, 4)))
    assert with_marks.is_standard_cut(cut) == with_marks.is_standard_cut(mirrored) == marked
    assert volume.is_standard_cut(cut) == unmarked


def test_each_shipped_volumes_plane_is_one_of_its_standard_cuts():
    for marks in load_recipe().volumes:
        assert marks.standard_cuts
        assert replace(phantom_volume("head"), standard_cuts=marks.standard_cuts).is_standard_cut(cut_at(0, 0))


@pytest.mark.parametrize("rows", [[[0, -1, 1]], [[4, -1, 1], [0, -1, 1]], [[0, 1, -1], [4, -1, 1]]])
def test_standard_cuts_that_enclose_nothing_are_refused(rows):
    with pytest.raises(InvalidInput, match="standard_cuts"):
        load_recipe(volumes=[load_recipe().volumes[0].model_dump() | {"standard_cuts": rows}])
