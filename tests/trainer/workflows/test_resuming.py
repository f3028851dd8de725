"""Which stages a second run takes from the work folder, and what it says about the others."""

import io
import json
import re
import shutil
from functools import partial
from typing import NamedTuple

import pytest
import torch
from accelerate import Accelerator
from pydantic import create_model
from rich.console import Console
from tests.support import servers
from torch import nn

from sonoguide_trainer import keys
from sonoguide_trainer.labels import PLANES
from sonoguide_trainer.models.encoder import features as encoder_features
from sonoguide_trainer.models.encoder.features import Features
from sonoguide_trainer.models.encoder.network import ServedEncoder
from sonoguide_trainer.models.encoder.training import train_encoder
from sonoguide_trainer.models.guidance import training as guidance
from sonoguide_trainer.models.landmarks.training import train_landmarks
from sonoguide_trainer.models.planes.training import train_classifier
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.models.skill import training as skill
from sonoguide_trainer.recipe import LandmarksRecipe, Recipe, load_recipe
from sonoguide_trainer.sampling.corpus import Corpus

pytestmark = pytest.mark.slow

# A small recipe as 0.4.0 stored it, and the names that 0.4.0 gave its checkpoints.
EARLIER = json.loads((servers.FORMATS / "work-0.4.0.json").read_bytes())
RECIPE = Recipe.model_validate(EARLIER["recipe"])
IMAGE_MODELS = {"encoder-1", "encoder-2", "landmarks"}


class Run(NamedTuple):
    made: set[str]  # the stages that took a step or made a row
    reasons: dict[str, str]  # why each of them could not be resumed, and any flag that the message names


@pytest.fixture(scope="module", autouse=True)
def fixed_digests():
    """These vary with the machine. The networks stand in for their graphs, since exporting is slow."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Corpus, "key", lambda corpus, without=(): " ".join(["data", *corpus.recipe.hold_out]))
        for module in (encoder_features, skill):
            patch.setattr(module, "graph_digest", lambda _: "graph")
            patch.setattr(module, "FrameModel", lambda network: partial(answer, network))
        patch.setattr(skill, "export_segmenter", lambda segmenter, _: nn.Sequential(segmenter, nn.Sigmoid()))
        patch.setattr(guidance, "_weight_sums", lambda _: "weights")
        yield


@torch.no_grad()
def answer(network, frame):
    return network(torch.tensor(frame)[None])[0].numpy()


def run(data, folder, recipe=RECIPE, *, image_models_only=False, encoder_from=None, **changes):
    runner = Runner(folder, 0, Accelerator(cpu=True), Console(file=(log := io.StringIO()), width=500))
    corpus = Corpus(data, load_recipe(base=recipe, **changes) if changes else recipe)
    encoder, key = train_encoder(runner, corpus, encoder_from)
    segmenter = train_landmarks(runner, corpus, encoder, key)
    if not image_models_only:
        features = Features(runner, corpus, ServedEncoder(encoder), encoder.layout)
        train_classifier(features)
        skill.train_skill(features, segmenter)
        guidance.train_guide(features)
    said = re.findall(r"(?m)^(\S+): cannot resume from \S+, because (.*)\. This stage starts again(.*)", log.getvalue())
    reasons = {stage: reason + "".join(re.findall(r" --[a-z-]+", rest)) for stage, reason, rest in said}
    return Run(set(re.findall(r"(?m)^(\S+) \d+/\d+,", log.getvalue())), reasons)


@pytest.fixture(scope="module")
def finished(toy_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    first = run(toy_data, folder)
    assert first.made > IMAGE_MODELS | {"gaze-strand", "skill", "bilevel-1", "scans", "guidenet-2"}
    assert first.reasons == {}
    return folder


@pytest.fixture
def work(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "work")


def test_a_change_reaches_only_the_stages_that_read_it(toy_data, work):
    before = set(work.iterdir())
    again = run(
        toy_data,
        work,
        classifier={"refused_share": 0.1},
        landmarks={"losses": {"outlines": 2}},
        skill={"bilevel": {"rounds": 2}},
        guidenet={"follower_steps": 2, "sampling": {"follows_cue": 1}},
        evaluation={"runs": 7},
    )
    changed = {"landmarks", "follower-scans", "guidenet-2"}
    assert again == (changed | {"bilevel-2"}, dict.fromkeys(changed, "the recipe has changed"))
    assert before < set(work.iterdir())


def test_new_data_and_a_new_version_are_named_as_the_cause(toy_data, work, monkeypatch):
    assert run(toy_data, work, image_models_only=True, hold_out=["EGY"]) == (
        IMAGE_MODELS,
        dict.fromkeys(IMAGE_MODELS, "the data or the seed has changed"),
    )
    monkeypatch.setitem(keys.STAGE_VERSIONS, "landmarks", keys.STAGE_VERSIONS["landmarks"] + 1)
    assert run(toy_data, work, image_models_only=True, hold_out=["EGY"]) == (
        {"landmarks"},
        {"landmarks": "this version of Sonoguide trains it differently --segmenter-from"},
    )


def test_a_new_field_of_the_recipe_counts_only_once_it_leaves_its_default(toy_data, work):
    later = create_model("Later", __base__=LandmarksRecipe, new_field=(float, 0.5))
    for value, made in ((0.5, set()), (0.6, {"landmarks"})):
        recipe = RECIPE.model_copy(update={"landmarks": later(**dict(RECIPE.landmarks), new_field=value)})
        assert run(toy_data, work, recipe, image_models_only=True).made == made


def test_a_run_that_was_left_half_done_goes_on(toy_data, work):
    next(work.glob("guidenet-2-*")).unlink()
    next(work.glob("scans-*/1.safetensors")).unlink()
    assert run(toy_data, work) == ({"scans", "guidenet-2"}, {})


def test_a_checkpoint_of_0_4_0_is_kept_and_the_flag_that_opens_it_is_named(toy_data, tmp_path):
    for name in EARLIER["checkpoints"]:
        (tmp_path / name).write_bytes(b"a network with other outputs")
    assert run(toy_data, tmp_path, image_models_only=True).reasons == {
        "encoder-1": "an earlier version of Sonoguide made it --encoder-from",
        "landmarks": "an earlier version of Sonoguide made it --segmenter-from",
    }
    assert {(tmp_path / name).read_bytes() for name in EARLIER["checkpoints"]} == {b"a network with other outputs"}


def test_an_encoder_that_starts_from_a_checkpoint_has_keys_of_its_own(toy_data, work, tmp_path):
    state = torch.load(next(work.glob("encoder-2-*")))
    state["model"]["answer.bias"].fill_(3)
    torch.save(state, start := tmp_path / "start.pt")
    before = set(work.iterdir())
    again = run(toy_data, work, image_models_only=True, encoder_from=start)
    assert again == (IMAGE_MODELS, dict.fromkeys(IMAGE_MODELS, "the model that it builds on has changed"))
    (last,) = set(work.glob("encoder-2-*")) - before
    assert (torch.load(last)["model"]["answer.bias"] - 3).abs().max() < 0.01
    assert run(toy_data, work, image_models_only=True, encoder_from=start) == (set(), {})


def test_a_plane_of_which_the_data_has_no_still_gets_no_label(toy_data, tmp_path):
    data = shutil.copytree(toy_data, tmp_path / "data", ignore=shutil.ignore_patterns("profiles"))
    runner = Runner(tmp_path / "work", 0, Accelerator(cpu=True), Console(quiet=True))
    corpus = Corpus(data, load_recipe(base=RECIPE, classifier={"gaze_strand": False}))
    encoder, _ = train_encoder(runner, corpus)
    statistics = train_classifier(Features(runner, corpus, ServedEncoder(encoder), encoder.layout))
    assert set(PLANES) - set(statistics.labels) == {"profile"}
