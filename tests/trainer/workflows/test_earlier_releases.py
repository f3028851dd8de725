"""The trainer's commands on 0.4.0's repository, which has fewer targets, landmarks and planes than a new release."""

import json
import re
import shutil

import pytest
import torch
from accelerate import Accelerator
from rich.console import Console
from tests.support.toy_data import write_clips
from typer.testing import CliRunner

from sonoguide.errors import InvalidInput
from sonoguide.releases.repository import read_manifest
from sonoguide_trainer.cli import app
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.models.skill.network import ServedSkill
from sonoguide_trainer.recipe import Bilevel
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.sampling.corpus import Corpus
from sonoguide_trainer.workflows.adapt_skill import adapt
from sonoguide_trainer.workflows.add_planes import NewPlane, add_planes, publish_addition

pytestmark = pytest.mark.slow

NEW_SINCE = re.compile("profile|heart|thalami\\b|(the|real|Phantom|Skill,) thorax")


@pytest.fixture
def repository(repository_of_0_4_0, tmp_path):
    return shutil.copytree(repository_of_0_4_0, tmp_path / "models")


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def layout_of(manifest):
    return manifest.contract.model_dump(exclude={"tensors"})


def test_its_data_has_no_profile_and_a_thorax_that_is_only_a_plane(repository, toy_data):
    release = Release.read(repository)
    corpus = Corpus(toy_data, release.recipe, release.manifest)
    assert [volume.target for volume in corpus.volumes] == ["head", "abdomen", "femur"]
    assert {still.plane for still in corpus.stills("train")} - {None} == set(release.manifest.labels)
    assert {(x.anatomy, x.has_masks) for x in corpus.stills("train") if x.plane == "thorax"} == {(None, False)}


def test_rescoring_measures_only_what_it_has_and_keeps_its_format(repository, toy_data):
    run("rescore", "--data", toy_data, "--model-repository", repository, "--no-scans")
    stored = json.loads((repository / "manifest.json").read_bytes())
    names = [score["name"] for score in stored["scores"]]
    assert stored["format"] == 3
    assert "Experts' stills that are good, thorax" in names
    assert not list(filter(NEW_SINCE.search, names))


def test_fine_tuning_keeps_its_layout(repository, toy_data, tmp_path):
    before = read_manifest(repository)
    (tmp_path / "tune.toml").write_text(
        "evaluation = { runs = 1, sequences = 1, resting_stills = 1, look_alikes = 2 }\n"
        "guidenet = { scans = 2, validation_scans = 1, follower_scans = 1, steps = 1, follower_steps = 1 }"
    )
    options = ["--config", tmp_path / "tune.toml", "--work", tmp_path / "work"]
    run("--data", toy_data, "--fine-tune", repository, "--output", repository, *options)
    after = read_manifest(repository)
    assert (after.parent, after.labels, layout_of(after)) == (before.release, before.labels, layout_of(before))
    assert after.training_data[-1].amount == "head, abdomen, femur"
    assert not [score.name for score in after.scores if NEW_SINCE.search(score.name)]


def test_it_adapts_to_exports_with_no_thalami_and_scores_each_plane_by_what_it_outlines(repository, tmp_path):
    write_clips(tmp_path / "site", [""] * 3)
    release = Release.read(repository)
    runner = Runner(tmp_path / "work", 0, Accelerator(cpu=True), Console(quiet=True))
    recipe = Bilevel(steps=1, batch_size=2, learning_rate=1e-3, selection_batches=1)
    adapted = adapt(runner, release, tmp_path / "site", 0.5, recipe)
    before, after = adapted.measures.values()
    assert 0 < before["MSE"] != after["MSE"] > 0
    assert ServedSkill(adapted.pair.skill, release.layout).weights.sum(0).tolist() == pytest.approx([1] * 5)


def test_its_thorax_can_be_replaced_and_its_femur_cannot(repository):
    release = Release.read(repository)
    known = release.statistics()
    torch.manual_seed(0)
    width = known.means.shape[1]
    planes = [NewPlane("4ch", torch.randn(width) + torch.randn(10, 10, width), torch.arange(10) % 5)]
    with pytest.raises(InvalidInput, match=r"none of these: .*femur"):
        add_planes(known, planes, "analytic", ["femur"])
    publish_addition(release, add_planes(known, planes, "analytic", ["thorax"]), planes, repository, promote=True)
    after = read_manifest(repository)
    assert set(after.labels) ^ set(release.manifest.labels) == {"4ch", "thorax"}
    assert layout_of(after) == layout_of(release.manifest)
