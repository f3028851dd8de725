"""`sonoguide train` as a user runs it, on toy data."""

import asyncio
import json
import shutil
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tests.support import scans, servers
from tests.support.graphs import assert_cannot_saturate
from tests.support.toy_data import write_recording
from typer.testing import CliRunner

from sonoguide.engines.onnx import OnnxEngine, OnnxModel
from sonoguide.errors import InvalidInput
from sonoguide.messages import NewSession, Packet
from sonoguide.releases.contract import MODELS
from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide.serving.service import Service
from sonoguide.stores.memory import MemoryStore
from sonoguide_trainer.cli import app
from sonoguide_trainer.release.files import Release

pytestmark = pytest.mark.slow


def arguments(data, folder):
    return ["train", "--data", data, "--work", folder / "work", "--output", folder / "models"]


def succeeded(result):
    assert result.returncode == 0, result.stderr[-3000:]
    return result


@pytest.fixture(scope="module")
def trained(toy_data, repository_of_0_4_0, tmp_path_factory):
    """Killed once the encoder has a checkpoint, then run again."""
    folder = tmp_path_factory.mktemp("trained")
    command = [
        *arguments(toy_data, folder),
        "--config",
        toy_data / "recipe.toml",
        "--hold-out=second",
        "--hold-out=EGY",
        "--seed=3",
        f"--segmenter-from={repository_of_0_4_0}",
    ]
    with servers.process([*servers.SONOGUIDE, *command], folder / "first.log") as first:
        first.wait_until(lambda: list(folder.glob("work/encoder-*.pt")), seconds=300)
        first.process.kill()
    assert not (folder / "models").exists()
    assert "encoder-1: resumed at step 4" in succeeded(servers.sonoguide(*command)).stderr
    return folder


def test_the_release_says_what_it_was_made_from(trained):
    manifest = read_manifest(trained / "models")
    sources = {source.name: source for source in manifest.training_data}
    assert (sources["Resliced volumes"].kind, sources["Resliced volumes"].amount) == ("simulated", "first (head)")
    assert (sources["Recordings"].kind, sources["Recordings"].amount) == ("real", "1 recordings (abdomen)")
    assert manifest.recipe["seed"] == 3
    assert any(score.name.startswith("Unseen volume second") for score in manifest.scores)
    assert sources["Low-cost scanners in Africa"].amount == "2 images of 1 patients"
    assert [score.cases for score in manifest.scores if score.name == "Left out, EGY: main plane right"] == [2]
    assert manifest.contract.anatomies["abdomen"].landmarks == ("abdomen", "stomach")
    assert str(trained.parent) not in (trained / "models/manifest.json").read_text("utf-8")


def test_the_release_outlines_the_heart_and_knows_the_profile(trained):
    manifest = read_manifest(trained / "models")
    thorax = manifest.contract.anatomies["thorax"]
    assert (thorax.planes, thorax.landmarks) == (("thorax",), ("thorax", "heart"))
    assert ("profile" in manifest.checklist, manifest.contract.anatomy_of("profile")) == (True, None)
    cases = {score.name: score.cases for score in manifest.scores}
    assert (cases["Dice of the heart, four-chamber"], cases["Accuracy on profile"]) == (1, 1)
    assert cases["Dice of the thalami, fetal-planes"] == 2


def test_the_segmenter_gives_a_second_opinion_on_every_plane(trained):
    release = Release.read(trained / "models")
    pictures = np.random.default_rng(0).integers(256, size=(2, 64, 64), dtype=np.uint8)
    planes = OnnxModel(release.graphs["landmarks"])({"frame": pictures})["planes"]
    assert release.layout.checked_planes == release.manifest.labels
    assert planes.shape == (2, len(release.manifest.labels))
    assert planes.sum(1) == pytest.approx([1, 1], abs=1e-4)


def test_the_segmenter_started_from_the_earlier_releases(trained, repository_of_0_4_0):
    earlier, release = (Release.read(folder) for folder in (repository_of_0_4_0, trained / "models"))
    old, new = (each.segmenter().decoder.output.weight.detach() for each in (earlier, release))
    rows = [release.layout.landmarks.index(name) for name in earlier.layout.landmarks]
    assert release.manifest.parent == earlier.manifest.release
    assert 0 < (new[rows] - old).abs().max() < 0.02 < old.std()


@pytest.mark.parametrize(
    ("flag", "source", "cause"),
    [
        ("--encoder-from", "recipe.toml", "an encoder's checkpoint"),
        ("--segmenter-from", "recipe.toml", "a segmenter's checkpoint"),
        ("--segmenter-from", servers.REPOSITORY, "backbone is mobilenet"),
    ],
    ids=["encoder", "segmenter", "another backbone"],
)
def test_a_start_that_does_not_fit_is_refused_before_any_training(toy_data, tmp_path, flag, source, cause):
    command = [*arguments(toy_data, tmp_path)[1:], "--config", toy_data / "recipe.toml", flag, toy_data / source]
    with pytest.raises(InvalidInput, match=cause):
        CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    assert not list(tmp_path.glob("work/*"))


def test_triton_serves_the_new_repository(trained, scan, tmp_path):
    repository = trained / "models"
    with (
        servers.triton(tmp_path, repository) as triton,
        servers.service(tmp_path, "--model-repository", repository, "--triton-url", triton.url) as server,
    ):
        step = server.steps(scan.packets(include={"landmarks": True}))[-1]
    assert step["release"] == read_manifest(repository).release
    assert step["landmarks"] is not None


@pytest.mark.parametrize("model", ["combined", "landmarks"])
def test_the_new_graphs_cannot_saturate(trained, model):
    assert_cannot_saturate(read_graphs(trained / "models", read_manifest(trained / "models"))[model])


def test_the_gaze_strand_is_served(trained, scan):
    manifest = read_manifest(trained / "models")
    given = []

    class Listening(OnnxEngine):
        def run(self, model, inputs):
            given.extend([inputs["gaze_map"][0]] if model == "combined" else [])
            return super().run(model, inputs)

    async def step(**sensors):
        service = Service(manifest, Listening(read_graphs(trained / "models", manifest)), MemoryStore())
        session_id = await service.open_session(NewSession())
        for packet in list(scan.packets(**sensors))[:2]:
            await service.step(session_id, Packet.model_validate(packet))
        return given[-1]

    looked = asyncio.run(step())
    blind = asyncio.run(step(gaze=False))
    assert np.unravel_index(looked.argmax(), looked.shape) in {(15, 15), (16, 15)}
    assert not blind.any()


def compared(trained, toy_data, paper):
    options = ["--data", toy_data, "--work", trained / "work", "--model-repository", trained / "models", "--json"]
    result = servers.sonoguide("train", "compare", paper, *options, "--config", toy_data / "recipe.toml")
    return json.loads(succeeded(result).stdout)["comparisons"]


def test_the_skill_papers_experiments_run_and_leave_no_image_behind(trained, toy_data):
    tables = compared(trained, toy_data, "skill")
    variants = tables["U-Net and ResNet-18; real test clips"]
    assert {"sharpness", "minmax, top", "rank, min, minibatch of 4", "supervised by the label"} < set(variants)
    assert variants["rank, average"]["MSE"] != variants["rank, average, seed +1"]["MSE"]
    before, after = tables["Meta evaluation on Site; sequences simulated from its real test stills"].values()
    assert before["MSE"] != after["MSE"]
    cached = (column for path in trained.glob("work/*/*.safetensors") for column in load_file(path).values())
    assert not any(column.dtype == torch.uint8 for column in cached)


def test_the_continual_papers_experiments_run(trained, toy_data):
    variants = compared(trained, toy_data, "planes")["Twin test_resnet; real images, simulated gaze"]
    assert {"fine-tuning", "weighted distillation", "+ stand-ins"} < set(variants)
    assert all({"AccDiff, own task", "AccDiff, all competing"} < set(row) for row in variants.values())


def test_evaluate_compares_every_baseline_and_ablation(trained, toy_data):
    options = ["--data", toy_data, "--work", trained / "work", "--model-repository", trained / "models", "--json"]
    report = json.loads(succeeded(servers.sonoguide("train", "evaluate", *options)).stdout)
    rotations, gaze = (report["comparisons"][f"{policy}, coarse; simulated, unseen volumes"] for policy in ("SP", "OG"))
    assert {"no motion", "image only (PoseReg)", "no gaze (US-GuideNet)", "no pathway", "no variance"} < set(rotations)
    assert rotations["no motion"]["angular error, degrees"] > 10  # which is what makes a step coarse
    assert rotations["repeat the last motion"]["direction accuracy"] > 0.5
    assert {"best of 100", "SIM", "CC", "KLD", "AUC-Judd", "NSS"} < set(gaze["no probe (Gaze-GuideNet)"])
    assert rotations["η = 0"]["angular error, degrees ±"] > 0
    assert "OP, fine; real recordings" in report["comparisons"]


def test_fine_tuning_on_recordings_in_two_processes(toy_data, tmp_path):
    """From the shipped release, into a copy of its repository."""
    repository = shutil.copytree(servers.REPOSITORY, tmp_path / "models")
    before = read_manifest(repository)
    config = tmp_path / "tune.toml"
    config.write_text(
        'recordings = "recordings"\nvolumes = []\n'
        "evaluation = { runs = 1, sequences = 1, resting_stills = 1, look_alikes = 2 }\n"
        "guidenet = { scans = 2, validation_scans = 2, follower_scans = 1, steps = 6, follower_steps = 2, "
        "batch_size = 4, learning_rate = 1e-4 }"
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={servers.free_port()}", "-m", "sonoguide"]
    command = [*launcher, *arguments(toy_data, tmp_path), "--config", config, "--fine-tune", repository]
    with servers.process(command, tmp_path / "train.log", env={"GLOO_SOCKET_IFNAME": "lo"}) as running:
        assert running.process.wait(600) == 0, running.log.read_text("utf-8")[-3000:]

    after = read_manifest(repository)
    assert [name for name in MODELS if after.models[name] != before.models[name]] == ["guidenet"]
    assert after.training_data[-1].name == "Recordings"
    assert (repository / f"manifest.{before.release}.json").exists()
    old, new = (
        load_file(m.model_path(repository, "guidenet").with_name("weights.safetensors")) for m in (before, after)
    )
    assert 0 < (old["network.gru.gates"] - new["network.gru.gates"]).abs().max() < 0.01

    scan = scans.approach("abdomen", seed=9)
    with servers.service(tmp_path, "--model-repository", repository) as server:
        assert server.steps(scan.packets(), "abdomen")[-1]["probe"]["cue"]["manoeuvre"] == "hold"


def test_fine_tuning_refuses_imagery_that_the_encoder_never_saw(toy_data, tmp_path):
    scan = scans.approach("abdomen")
    scan.frames = list(np.random.default_rng(0).integers(256, size=(30, 48, 64), dtype=np.uint8))
    write_recording(tmp_path / "recordings/noise", scan)
    (tmp_path / "tune.toml").write_text(f'recordings = "{tmp_path}/recordings"\nvolumes = []')
    options = ["--config", tmp_path / "tune.toml", "--fine-tune", servers.REPOSITORY]
    assert "(unfamiliar_recordings)" in servers.sonoguide(*arguments(toy_data, tmp_path), *options).stderr


@pytest.mark.parametrize(("config", "cause"), [("[encodr]\nsize = [1, 1]", "encodr"), ('hold_out = ["22w"]', "22w")])
def test_a_mistake_in_the_config_is_named(toy_data, tmp_path, config, cause):
    (tmp_path / "config.toml").write_text(config)
    result = servers.sonoguide(*arguments(toy_data, tmp_path), "--config", tmp_path / "config.toml")
    assert result.returncode == 1
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_a_full_training_does_not_drop_added_planes_unasked(toy_data, tmp_path):
    repository = shutil.copytree(servers.REPOSITORY, tmp_path / "models")
    manifest = json.loads((repository / "manifest.json").read_bytes())
    (repository / "manifest.json").write_text(json.dumps(manifest | {"labels": [*manifest["labels"], "lvot"]}))
    result = servers.sonoguide(*arguments(toy_data, tmp_path), "--config", toy_data / "recipe.toml")
    assert (result.returncode, list(tmp_path.glob("work/*"))) == (1, [])
    assert "planes that were added: lvot" in result.stderr
