"""The released repositories open whole."""

import json

import numpy as np
import pytest
from tests.support import servers
from tests.support.earlier_releases import RADIUS, earlier_repository, signature

from sonoguide.imaging import frames
from sonoguide.releases.repository import read_manifest
from sonoguide_trainer.release.files import Release

pytestmark = pytest.mark.slow


@pytest.fixture(params=["0.1.0", "0.3.0", "0.4.0"])
def repository(request, tmp_path):
    return earlier_repository(request.param, tmp_path / "models")


def test_it_is_served_unchanged_with_its_own_settings(repository, tmp_path):
    written = (repository / "manifest.json").read_bytes()
    stored = json.loads(written)
    with servers.service(tmp_path, "--model-repository", repository) as server:
        clip = server.clip({"pixel_size_mm": 0.4}, clip=frames.encode_png(np.full((300, 301), 99, np.uint8))).json()
        served = server.http.get("/v1/models").json()
    (step,) = clip["steps"]
    assert (step["release"], step["plane"]["label"]) == (stored["release"], "brain_transventricular")
    assert (step["skill"]["score"], step["probe"]["distance_deg"]) == pytest.approx((0.7, 3))
    scoring = stored["scoring"]
    scale = scoring["calibrations"]["hc"]["scale"] if "contract" in stored else scoring["circumference_scale"]
    assert clip["best"]["head_circumference_mm"] == pytest.approx(2 * np.pi * RADIUS * 300.5 * 0.4 * scale, rel=2e-3)
    assert [score["value"] for score in served["scores"]] == [score["value"] for score in stored["scores"]]
    assert (served["recipe"], served["training_data"]) == (stored["recipe"], stored["training_data"])
    assert (repository / "manifest.json").read_bytes() == written


def test_the_trainer_reads_its_recipe_and_completes_its_contract(repository):
    release = Release.read(repository)
    (width,) = signature(repository / "encoder/config.pbtxt").outputs["features"].shape
    is_stated = "contract" in json.loads((repository / "manifest.json").read_bytes())
    assert read_manifest(repository).contract.feature_width == (width if is_stated else None)
    assert release.layout.anatomies == read_manifest(repository).contract.anatomies
    assert release.layout.feature_width == width
    assert release.recipe.skill.steps == release.manifest.recipe["skill"]["steps"]
