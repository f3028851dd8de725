import dataclasses
import io
import itertools
import re
import shutil

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from PIL import Image, ImageDraw
from rich.console import Console
from tests.support import servers
from tests.support.scans import assert_same

from sonoguide.errors import InvalidInput
from sonoguide.imaging import frames
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.frames import Size
from sonoguide.releases.contract import MODELS
from sonoguide.releases.repository import read_manifest
from sonoguide.sensors import rotations
from sonoguide.sensors.gaze_maps import fixations, gaze_map
from sonoguide.simulation import phantom
from sonoguide_trainer.comparisons.additions import compare_additions
from sonoguide_trainer.datasets.new_planes import read_new_planes
from sonoguide_trainer.datasets.still_sets import read_stills
from sonoguide_trainer.models.planes.clusters import (
    Cluster,
    add_clusters,
    empty_statistics,
    estimated_forgetting,
    with_held_out_gaussian,
)
from sonoguide_trainer.models.planes.distillation import distillation_losses
from sonoguide_trainer.models.planes.network import Classifier, to_descriptors
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.workflows.add_planes import NewPlane, add_planes, describe_planes

WIDTH = 262
MAX_UNKNOWN_LOSS = 0.03  # the command's default


def cluster(label, seed, shift=0.0):
    centre = torch.randn(WIDTH, generator=torch.Generator().manual_seed(seed))
    return Cluster(label, centre + shift + torch.randn(600, WIDTH), label != "unknown")


def first_stage():
    torch.manual_seed(0)
    clusters = [cluster(label, seed) for seed, label in enumerate(("a", "b", "unknown"))]
    return add_clusters(empty_statistics(("a", "b", "unknown"), WIDTH, None), clusters), clusters


def test_the_closed_form_equals_joint_training_in_any_order():
    known, old = first_stage()
    new = [cluster("c", 5), cluster("d", 6)]
    stepwise = add_clusters(add_clusters(known, new[:1]), new[1:])
    joint = add_clusters(empty_statistics(known.labels, WIDTH, None), old + new)
    for name, tensor in joint.tensors().items():
        torch.testing.assert_close(stepwise.tensors()[name], tensor, equal_nan=True, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("method", ["analytic", "distillation"])
def test_both_methods_learn_the_new_plane(method):
    known, _ = first_stage()
    grown = add_clusters(known, [cluster("c", 5)], method)
    assert (Classifier(grown).clusters(cluster("c", 5).descriptors)[0].argmax(1) == 3).float().mean() > 0.95


@pytest.mark.parametrize("method", ["analytic", "distillation"])
def test_a_plane_that_lies_beyond_an_old_one_does_not_take_it(method):
    """No new image says how far down the new logit must go on the old plane."""
    known, _ = first_stage()
    beyond = Cluster("c", cluster("a", 0).descriptors + 0.6 * known.means[0], True)
    grown = add_clusters(known, [beyond], method)
    assert (Classifier(grown).clusters(cluster("a", 0).descriptors)[0].argmax(1) == 0).float().mean() > 0.95


def test_forgetting_is_estimated_with_no_old_rows():
    known, _ = first_stage()
    known = with_held_out_gaussian(
        dataclasses.replace(known, limits=2 * known.limits), "a", cluster("a", 0).descriptors
    )
    assert estimated_forgetting(known, add_clusters(known, [cluster("far", 5)])) == {"a": 0}
    assert 0.2 < estimated_forgetting(known, add_clusters(known, [cluster("twin", 0)]))["a"] < 0.8


def test_a_harder_class_weighs_more_in_distillation():
    logits = torch.zeros(1, 3, requires_grad=True)
    losses = distillation_losses(logits, torch.tensor([2]), torch.zeros(1, 2), torch.tensor([0.5, 1.0]))
    assert losses["class"].item() == pytest.approx(0.5 * np.log(3))
    losses["distillation"].backward()
    assert logits.grad[0].tolist() == pytest.approx([-1 / 36, 1 / 36, 0])


def test_near_samples_merge_into_a_fixation_with_a_truncated_gaussian():
    samples = np.array([[0, 0], [0.01, 0], [0.3, 0.2], [0, 0]])
    assert fixations(samples) == pytest.approx(np.array([[0.005, 0, 2], [0.3, 0.2, 1], [0, 0, 1]]))
    row = gaze_map(samples[:1], Size(241, 171))[85]  # 0.1° a pixel
    assert row[[120, 125, 134, 137]] == pytest.approx([1, np.exp(-0.5), 0.02, 0], abs=0.01)


def new_view(name, rng):
    """Chambers in a ring, or a row of vessels."""
    image = Image.new("L", (320, 240), 70)
    pen = ImageDraw.Draw(image)
    x, y = rng.normal((160, 120), 8)
    spots = itertools.product((-30, 30), repeat=2) if name == "4CH" else ((-80, -50), (0, 0), (70, 45))
    for across, down in spots:
        pen.circle((x + across, y + down), rng.normal(26, 2), fill=5, outline=230, width=5)
    return (np.asarray(image) * rng.rayleigh(0.8, (240, 320))).clip(0, 255).astype(np.uint8)


def write_plane(folder, draw, count=12):
    folder.mkdir(parents=True)
    for number in range(count):
        Image.fromarray(draw(np.random.default_rng(number))).save(folder / f"Jane Doe {number}.PNG")
    (folder / "Thumbs.db").write_bytes(b"no image")


def test_planes_are_added_one_after_another_and_served_by_triton(tmp_path, scan, server):
    for name, options in (("4CH", ["--output=models"]), ("3VV view", ["--model-repository=models", "--no-checklist"])):
        write_plane(tmp_path / name / name, lambda rng, name=name: new_view(name, rng))
        result = servers.sonoguide("train", "add-planes", name, *options, cwd=tmp_path)
        assert "Estimated forgetting" in result.stdout, result.stderr
        assert result.returncode == 0

    repository = tmp_path / "models"
    shipped = read_manifest(servers.REPOSITORY)
    grown = read_manifest(repository)
    assert grown.labels == (*shipped.labels, "4ch", "3vv_view")
    assert grown.checklist == [*shipped.checklist, "4ch"]
    assert [name for name in MODELS if grown.models[name] != shipped.models[name]] == ["classifier"]
    assert not any(b"Jane" in path.read_bytes() for path in repository.rglob("*.*") if path.is_file())
    assert len(servers.sonoguide("models", "--model-repository", repository).stdout.splitlines()) == 4
    with (
        servers.triton(tmp_path, repository) as triton,
        servers.service(tmp_path, "--model-repository", repository, "--triton-url", triton.url) as extended,
    ):
        for name, label in (("4CH", "4ch"), ("3VV", "3vv_view")):
            still = frames.encode_png(new_view(name, np.random.default_rng(99)))
            assert extended.clip(clip=still).json()["steps"][0]["plane"]["label"] == label
        before, after = (running.steps(scan.packets())[-1] for running in (server, extended))
    for step in (before, after):  # it rests on the planes' probabilities, of which the added planes take a little
        del step["probe"]["cue"]["confidence"]
    assert_same(
        [after["plane"]["label"], after["probe"], after["skill"]],
        [before["plane"]["label"], before["probe"], before["skill"]],
    )


@pytest.mark.slow
def test_a_plane_that_is_not_recognised_is_refused_with_how_many_more_it_needs(tmp_path):
    for name in ("one", "other"):  # nothing tells them apart
        write_plane(tmp_path / "new" / name, lambda rng, name=name: new_view("4CH", rng.spawn(len(name))[-1]))
    refused = servers.sonoguide("train", "add-planes", "new", "--output=models", cwd=tmp_path)
    counts = re.findall(r"(\d+) of 12 held-out", refused.stdout)
    wanted = re.search(r"about (\d+) more of o.*\(too_few_recognised\)", refused.stderr)
    assert min(map(int, counts)) < 9
    assert int(wanted[1]) > 0
    assert not (tmp_path / "models").exists()


def test_a_new_plane_is_judged_on_rows_that_it_was_not_fitted_to():
    known, _ = first_stage()
    known = with_held_out_gaussian(
        dataclasses.replace(known, limits=2 * known.limits), "a", cluster("a", 0).descriptors
    )
    folds = torch.arange(60) % 5

    def added(seed):
        rows = cluster("new", seed).descriptors.unflatten(0, (60, 10))
        return add_planes(known, [NewPlane("new", rows, folds)], "analytic").statistics, rows

    apart, rows = added(5)
    assert apart.pr_aucs[-1] > 0.99
    assert added(0)[0].pr_aucs[-1] < 0.6  # a twin of the old plane
    torch.testing.assert_close(apart.witness_means[-1], rows[folds == 0].mean((0, 1)))
    torch.testing.assert_close(apart.means[-1], rows[folds != 0].mean((0, 1)))


@pytest.mark.slow
def test_a_release_that_forgets_is_not_published(real_data, tmp_path):
    (tmp_path / "new/4ch").mkdir(parents=True)
    for still in [s for s in read_stills(real_data) if s.plane == "thorax" and s.split == "train"][:100]:
        shutil.copy(still.path, tmp_path / "new/4ch")
    refused = servers.sonoguide("train", "add-planes", "new", "--output=models", cwd=tmp_path)
    assert "(too_much_forgetting)" in refused.stderr
    assert not (tmp_path / "models").exists()
    servers.sonoguide("train", "add-planes", "new", "--output=models", "--replace=thorax", cwd=tmp_path)
    assert set(read_manifest(tmp_path / "models").labels) ^ set(read_manifest(servers.REPOSITORY).labels) == {
        "4ch",
        "thorax",
    }


def test_a_plane_that_would_draw_in_other_views_is_noticed():
    known = dataclasses.replace(first_stage()[0], slack=torch.tensor(2.0))
    folds = torch.arange(60) % 5

    def plane(label, seed):
        return NewPlane(label, cluster(label, seed).descriptors.unflatten(0, (60, 10)), folds)

    assert add_planes(known, [plane("apart", 5)], "analytic").unknown_loss == 0
    assert add_planes(known, [plane("twin of unknown", 2)], "analytic").unknown_loss > MAX_UNKNOWN_LOSS
    assert add_planes(known, [plane("new", 5), plane("unknown", 5)], "analytic").unknown_loss > MAX_UNKNOWN_LOSS


@pytest.mark.slow
def test_an_added_plane_leaves_other_real_views_unknown(real_data, tmp_path):
    """A site's own profiles take the place of any that the release knows."""
    profiles = sorted((real_data / "profiles").glob("*.jpg"))
    (tmp_path / "profile").mkdir()
    for path in profiles[:40]:
        shutil.copy(path, tmp_path / "profile")
    base = Release.read(servers.REPOSITORY)
    planes = describe_planes(base, read_new_planes(tmp_path, base.image_size), np.random.default_rng(0))
    addition = add_planes(base.statistics(), planes, "analytic", {"profile"} & set(base.manifest.labels))

    def share_called_profile(paths):
        pictures = (frames.decode(io.BytesIO(path.read_bytes())) for path in paths)
        features = [base.encode(Crop.whole(x).prepare(x, base.manifest.preparation.encoder_size)) for x in pictures]
        answers = Classifier(addition.statistics)(to_descriptors(torch.from_numpy(np.array(features)), base.layout))
        return (answers.argmax(1) == addition.statistics.labels.index("profile")).float().mean().item()

    others = [still.path for still in read_stills(real_data) if still.is_unknown and still.split != "test"]
    assert share_called_profile(profiles[40:]) >= 0.7
    assert share_called_profile(others) <= MAX_UNKNOWN_LOSS
    assert addition.unknown_loss <= MAX_UNKNOWN_LOSS


@pytest.mark.slow
def test_the_two_methods_are_compared_with_the_thorax_as_the_only_new_class(toy_data, tmp_path):
    # The phantom has no cerebellum, so the toy stills of that plane show none.
    stills = [x for x in read_stills(toy_data) if x.anatomy and x.plane not in (None, "brain_transcerebellar")]
    training, tests = ([still for still in stills if still.split == split] for split in ("train", "test"))
    runner = Runner(tmp_path, 0, Accelerator(cpu=True), Console(quiet=True))
    rows = dict(compare_additions(runner, Release.read(servers.REPOSITORY), training, tests))
    assert {method: row["new accuracy, all competing"] for method, row in rows.items()} == {
        "analytic": 1,
        "distillation": 1,
    }
    assert all(row["first stage accuracy"] == 1 for row in rows.values())


def test_gaze_is_read_beside_its_image_and_a_bad_file_is_named(tmp_path):
    write_plane(tmp_path / "=Aortic Arch", lambda rng: phantom.render("head", rotations.from_degrees([0, 0, 0]), rng))
    (tmp_path / "=Aortic Arch/Jane Doe 0.csv").write_text("time_s,x,y\n0,0.255,0.505\n0.01,0.255,0.505")
    first, second, *_ = read_new_planes(tmp_path, Size(100, 100))["aortic_arch"]
    assert (first.gaze_map.argmax(), second.gaze_map.any()) == (5025, False)
    (tmp_path / "=Aortic Arch/Jane Doe 1.PNG").write_bytes(b"\x89PNG cut off")
    with pytest.raises(InvalidInput, match=r"/Jane Doe 1\.PNG': The image is cut off"):
        read_new_planes(tmp_path, Size(100, 100))
