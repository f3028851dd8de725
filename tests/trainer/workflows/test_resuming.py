"""Which stages a second run takes from the work folder, and what it says about the others."""

import io
import json
import re
import shutil
from typing import NamedTuple

import pytest
from accelerate import Accelerator
from pydantic import create_model
from rich.console import Console
from tests.support import servers

from sonoguide_trainer import keys
from sonoguide_trainer.models.encoder import features as encoder_features
from sonoguide_trainer.models.encoder.features import Features
from sonoguide_trainer.models.encoder.training import train_encoder
from sonoguide_trainer.models.guidance import training as guidance
from sonoguide_trainer.models.landmarks.training import train_landmarks
from sonoguide_trainer.models.planes.training import train_classifier
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.models.skill import training as skill
from sonoguide_trainer.recipe import LandmarksRecipe, Recipe, load_recipe
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.sampling.corpus import Corpus

pytestmark = pytest.mark.slow

# A small recipe as 0.4.0 stored it, and the names that 0.4.0 gave its files when every digest of data or weights was
# replaced as in `fixed_digests`.
EARLIER = json.loads((servers.ROOT / "tests/formats/work-0.4.0.json").read_text("utf-8"))
RECIPE = Recipe.model_validate(EARLIER["recipe"])
SHIPPED = Release.read(servers.REPOSITORY)


class Run(NamedTuple):
    made: set[str]  # the stages that took a step or made a row
    reasons: dict[str, str]  # why each of them could not be resumed


@pytest.fixture(scope="module", autouse=True)
def fixed_digests():
    """These vary with the machine. The shipped graphs stand in for the run's own, since exporting is slow."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Corpus, "key", lambda corpus, without=(): " ".join(["data", *corpus.recipe.hold_out]))
        patch.setattr(encoder_features, "graph_digest", lambda _: "graph")
        patch.setattr(skill, "graph_digest", lambda _: "graph")
        patch.setattr(skill, "export_segmenter", lambda *_: SHIPPED.graphs["landmarks"])
        patch.setattr(guidance, "_weight_sums", lambda _: "weights")
        yield


def run(data, folder, recipe=RECIPE, *, image_models_only=False, **changes):
    runner = Runner(folder, 0, Accelerator(cpu=True), Console(file=(log := io.StringIO()), width=500))
    corpus = Corpus(data, load_recipe(base=recipe, **changes) if changes else recipe)
    encoder, key = train_encoder(runner, corpus)
    segmenter = train_landmarks(runner, corpus, encoder.backbone, key)
    if not image_models_only:
        features = Features(runner, corpus, SHIPPED.graphs["encoder"], SHIPPED.layout)
        train_classifier(features)
        skill.train_skill(features, segmenter)
        guidance.train_guide(features)
    reasons = re.findall(r"(?m)^(\S+): cannot resume from \S+, because (.*)\. This stage starts again", log.getvalue())
    return Run(set(re.findall(r"(?m)^(\S+) \d+/\d+,", log.getvalue())), dict(reasons))


def stage_of(name):
    return re.sub(r"(-[0-9a-f]{8,12})+(\.pt|-\d+)$", "", name)


@pytest.fixture(scope="module")
def finished(toy_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    first = run(toy_data, folder)
    assert first == (set(map(stage_of, EARLIER["files"])), {})
    return folder


@pytest.fixture
def work(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "work")


@pytest.fixture
def work_of_0_4_0(work):
    """The files' format has not changed, so only their names have to."""
    oldest_first = sorted(work.iterdir(), key=lambda path: path.stat().st_mtime_ns)
    for path, name in zip(oldest_first, EARLIER["files"], strict=True):
        assert stage_of(path.name) == stage_of(name)
        path.rename(work / name)
    return work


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
    stages = {"encoder-1", "encoder-2", "landmarks"}
    assert run(toy_data, work, image_models_only=True, hold_out=["EGY"]) == (
        stages,
        dict.fromkeys(stages, "the data or the seed has changed"),
    )
    monkeypatch.setitem(keys.STAGE_VERSIONS, "landmarks", 2)
    assert run(toy_data, work, image_models_only=True, hold_out=["EGY"]) == (
        {"landmarks"},
        {"landmarks": "this version of Sonoguide trains it differently"},
    )


@pytest.mark.parametrize("folder", ["work", "work_of_0_4_0"])
def test_a_new_field_of_the_recipe_counts_only_once_it_leaves_its_default(toy_data, folder, request):
    work = request.getfixturevalue(folder)
    later = create_model("Later", __base__=LandmarksRecipe, new_field=(float, 0.5))
    for value, made in ((0.5, set()), (0.6, {"landmarks"})):
        recipe = RECIPE.model_copy(update={"landmarks": later(**dict(RECIPE.landmarks), new_field=value)})
        assert run(toy_data, work, recipe, image_models_only=True).made == made


def test_a_run_that_0_4_0_left_half_done_goes_on(toy_data, work_of_0_4_0):
    next(work_of_0_4_0.glob("scans-*/1.safetensors")).unlink()
    before = set(work_of_0_4_0.rglob("*"))
    assert run(toy_data, work_of_0_4_0).made == {
        "scans",
        "guidenet-1",
        "follower-scans",
        "guidenet-2",
    }  # GuideNet has changed
    assert before < set(work_of_0_4_0.rglob("*"))


def test_a_checkpoint_of_0_3_0_is_reported_and_kept(toy_data, tmp_path):
    (earlier := tmp_path / "encoder-1-0123456789ab.pt").write_bytes(b"an encoder with other heads")
    assert "an earlier version" in run(toy_data, tmp_path, image_models_only=True).reasons["encoder-1"]
    assert earlier.read_bytes() == b"an encoder with other heads"
