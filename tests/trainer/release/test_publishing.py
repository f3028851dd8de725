import shutil
from pathlib import Path

import pytest
from tests.support.servers import REPOSITORY

from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide_trainer.release.publishing import GRAPH, pin, publish


@pytest.fixture
def repository(tmp_path):
    return shutil.copytree(REPOSITORY, tmp_path / "models")


def next_release(repository, skill_graph=None):
    manifest = read_manifest(repository)
    graphs = read_graphs(repository, manifest)
    graphs["skill"] = skill_graph or graphs["skill"] + b"\x32\x03new"  # adds a doc string
    models = {name: {GRAPH: graph} for name, graph in graphs.items()}
    return manifest.model_copy(
        update={"release": "next", "parent": None, "models": {name: pin(graph) for name, graph in graphs.items()}}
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


def test_a_model_of_another_shape_gets_a_folder_of_its_own(repository):
    config = (repository / "skill/config.pbtxt").read_bytes()
    classifier = read_graphs(repository, read_manifest(repository))["classifier"]
    published = publish(*next_release(repository, classifier), repository)
    assert read_graphs(repository, published)["skill"] == classifier
    assert f'name: "{published.folder("skill")}"' in (
        repository / published.folder("skill") / "config.pbtxt"
    ).read_text("utf-8")
    assert (repository / "skill/config.pbtxt").read_bytes() == config
