"""The released repositories open whole. Their manifests and configs are the real ones, their graphs tiny."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from google.protobuf import text_format
from tests.support import servers
from tests.support.graphs import constant_graph
from tritonclient.grpc.model_config_pb2 import TYPE_UINT8, ModelConfig

from sonoguide.imaging import frames
from sonoguide.imaging.grid import pixel_centres
from sonoguide.releases.contract import Signature, TensorSpec
from sonoguide.releases.repository import read_manifest
from sonoguide_trainer.release.files import Release

pytestmark = pytest.mark.slow

X, Y = pixel_centres(frames.Size(224, 160))
HEAD = np.clip(0.5 + 20 * (1 - np.hypot(X, Y) / 0.3), 0, 1)
ANSWERS = {
    "features": 0.9,
    "probabilities": np.eye(7)[3],
    "score": 0.7,
    "masks": HEAD,
    "familiarity": 5,
    "distance_deg": 3,
    "centre_covariances": 0.01 * np.eye(2),
}


def signature(config):
    def specs(tensors):
        return {
            x.name: TensorSpec(shape=x.dims, dtype="uint8" if x.data_type == TYPE_UINT8 else "float32") for x in tensors
        }

    parsed = text_format.Parse(config.read_text("utf-8"), ModelConfig())
    return Signature(inputs=specs(parsed.input), outputs=specs(parsed.output))


@pytest.fixture(params=["0.1.0", "0.3.0"])
def repository(request, tmp_path):
    folder = shutil.copytree(servers.FORMATS / f"repository-{request.param}", tmp_path / "models")
    manifest = json.loads((folder / "manifest.json").read_bytes())
    manifest["preparation"].pop("second_look", None)  # a constant mask cannot follow a close-up
    for name, pinned in manifest["models"].items():
        graph = constant_graph(signature(folder / name / "config.pbtxt"), **ANSWERS)
        (folder / name / str(pinned["version"])).mkdir()
        (folder / name / str(pinned["version"]) / "model.onnx").write_bytes(graph)
        pinned["sha256"] = hashlib.sha256(graph).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def test_it_is_served_unchanged_with_its_own_settings(repository, tmp_path):
    written = (repository / "manifest.json").read_bytes()
    stored = json.loads(written)
    with servers.service(tmp_path, "--model-repository", repository) as server:
        clip = server.clip({"pixel_size_mm": 0.4}, clip=frames.encode_png(np.full((300, 301), 99, np.uint8))).json()
        served = server.http.get("/v1/models").json()
    (step,) = clip["steps"]
    assert (step["release"], step["plane"]["label"]) == (stored["release"], "brain_transventricular")
    assert (step["skill"]["score"], step["probe"]["distance_deg"]) == pytest.approx((0.7, 3))
    circle = 2 * np.pi * 0.3 * 300.5 * 0.4
    assert clip["best"]["head_circumference_mm"] == pytest.approx(
        circle * stored["scoring"]["circumference_scale"], rel=2e-3
    )
    assert [score["value"] for score in served["scores"]] == [score["value"] for score in stored["scores"]]
    assert (served["recipe"], served["training_data"]) == (stored["recipe"], stored["training_data"])
    assert (repository / "manifest.json").read_bytes() == written


def test_the_trainer_reads_its_recipe_and_completes_its_contract(repository):
    release = Release.read(repository)
    (width,) = signature(repository / "encoder/config.pbtxt").outputs["features"].shape
    assert read_manifest(repository).contract.feature_width is None
    assert release.layout.feature_width == width
    assert release.recipe.skill.steps == release.manifest.recipe["skill"]["steps"]
