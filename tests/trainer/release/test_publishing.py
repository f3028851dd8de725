import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from google.protobuf import text_format
from tests.support.servers import REPOSITORY
from tritonclient.grpc.model_config_pb2 import ModelConfig

from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide_trainer.release.publishing import GRAPH, named, pin, publish, triton_config


@pytest.fixture
def repository(tmp_path):
    return shutil.copytree(REPOSITORY, tmp_path / "models")


def next_release(repository, skill_graph=None):
    manifest = read_manifest(repository)
    graphs = read_graphs(repository, manifest)
    graphs["skill"] = skill_graph or graphs["skill"] + b"\x32\x03new"  # adds a doc string
    models = {name: {GRAPH: graph} for name, graph in graphs.items()}
    return manifest.model_copy(
        update={
            "release": "next",
            "parent": None,
            "published": None,
            "models": {name: pin(graph) for name, graph in graphs.items()},
        }
    ), models


@pytest.mark.parametrize("renames", range(4))
def test_an_interrupted_publication_leaves_the_old_release(repository, monkeypatch, renames):
    old = read_manifest(repository)
    new, models = next_release(repository)
    allowed = iter(range(renames))

    def failing(original):
        def call(*paths):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            return original(*paths)

        return call

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(Path, name, failing(getattr(Path, name)))
        with pytest.raises(KeyboardInterrupt):
            publish(new, models, repository)
    assert read_manifest(repository) == old

    assert publish(new, models, repository) == read_manifest(repository)
    assert (read_manifest(repository).release, read_manifest(repository).parent) == ("next", old.release)
    assert read_graphs(repository, new)["skill"] != read_graphs(repository, old)["skill"]
    assert not list(repository.rglob(".draft*"))


def tune(repository):
    """As a tool would rewrite it, with every field on a line of its own."""
    path = repository / "skill/config.pbtxt"
    config = text_format.Parse(path.read_text("utf-8"), ModelConfig())
    config.instance_group.add(count=8)
    config.parameters["intra_op_thread_count"].string_value = "2"
    path.write_text(text_format.MessageToString(config))
    return config


@pytest.mark.parametrize("reshaped", [False, True])
def test_tuning_passes_to_a_new_model_and_one_of_another_shape_gets_a_folder_of_its_own(repository, reshaped):
    tuned = tune(repository)
    new, models = next_release(
        repository, reshaped and read_graphs(repository, read_manifest(repository))["classifier"]
    )
    published = publish(new, models, repository)
    folder = published.folder("skill")
    config = text_format.Parse((repository / folder / "config.pbtxt").read_text("utf-8"), ModelConfig())
    assert read_graphs(repository, published)["skill"] == models["skill"][GRAPH]
    assert (folder != "skill", config.output != tuned.output) == (reshaped, reshaped)
    assert (config.name, config.instance_group, config.parameters) == (folder, tuned.instance_group, tuned.parameters)
    assert published.models["skill"].version in config.version_policy.specific.versions
    if reshaped:
        assert text_format.Parse((repository / "skill/config.pbtxt").read_text("utf-8"), ModelConfig()) == tuned


def test_the_shipped_configs_are_what_publishing_writes():
    for name, graph in read_graphs(REPOSITORY, read_manifest(REPOSITORY)).items():
        assert (REPOSITORY / name / "config.pbtxt").read_text("utf-8") == triton_config(name, graph)


def test_a_release_is_dated_when_it_is_published_and_not_named_after_that(repository):
    new, models = next_release(repository)
    started = datetime.now(UTC).replace(microsecond=0)
    published = publish(named(new), models, repository)
    assert started <= published.published <= datetime.now(UTC)
    assert named(published) == published
    assert named(published.model_copy(update={"labels": published.labels[::-1]})).published is None
