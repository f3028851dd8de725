"""The float graphs that a GPU gets. They are run on a CPU here."""

import shutil
from contextlib import closing

import numpy as np
import onnx
import pytest
from tests.support import servers

from sonoguide import local
from sonoguide.engines.onnx import OnnxEngine
from sonoguide.engines.triton import Triton
from sonoguide.imaging import frames
from sonoguide.releases.floats import FLOAT_GRAPH, in_floats
from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide.releases.triton_configs import CONFIG
from sonoguide.step.pipeline import Pipeline
from sonoguide.telemetry.metrics import Metrics
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.release.publishing import GRAPH

pytestmark = pytest.mark.slow

MANIFEST = read_manifest(servers.REPOSITORY)


@pytest.fixture(scope="module")
def graphs():
    return {name: in_floats(graph) for name, graph in read_graphs(servers.REPOSITORY, MANIFEST).items()}


def test_they_are_valid_and_nothing_in_them_is_quantised(graphs):
    for model in map(onnx.load_from_string, graphs.values()):
        onnx.checker.check_model(model, full_check=True)
        assert not [node.op_type for node in model.graph.node if "Linear" in node.op_type]


def test_real_stills_get_the_same_planes_and_lengths(graphs, real_data):
    stills = sorted((real_data / "fetal-planes/Images").iterdir())[::50]
    in_8_bits, floats = (
        [each.pictures[0] for each in local.exam(stills, pixel_size_mm=0.3, pipeline=pipeline).files]
        for pipeline in (None, Pipeline(MANIFEST, OnnxEngine(graphs), Metrics()))
    )
    pairs = list(zip(in_8_bits, floats, strict=True))
    assert np.mean([(one.label, one.status) == (other.label, other.status) for one, other in pairs]) >= 0.95
    lengths = [(a.mm, b.mm) for one, other in pairs for a, b in zip(one.measurements, other.measurements, strict=False)]
    assert len(lengths) > len(stills) / 2
    assert np.quantile([abs(a / b - 1) for a, b in lengths], 0.95) < 0.01


def test_triton_loads_them_for_this_release_and_the_next(tmp_path, scan):
    repository = shutil.copytree(servers.REPOSITORY, tmp_path / "models")
    configs = {path: path.read_text("utf-8") for path in repository.glob(f"*/{CONFIG}")}
    for device in ("cuda", "cuda", "cpu"):
        servers.sonoguide("models", "device", device, "--model-repository", repository).check_returncode()
    assert {path: path.read_text("utf-8") for path in configs} == configs

    servers.sonoguide("models", "device", "cuda", "--model-repository", repository).check_returncode()
    base = Release.read(repository)
    changed = base.models["landmarks"] | {GRAPH: base.graphs["landmarks"] + b"\x32\x03new"}  # adds a doc string
    later = base.publish_changed({"landmarks": changed}, MANIFEST.training_data[0], [], repository)
    inputs = {"frame": frames.prepare(scan.frames[-1], MANIFEST.preparation.landmarks_size)[None]}
    only = ("--model-control-mode=explicit", "--load-model=landmarks")
    with servers.triton(tmp_path, repository, *only) as running, closing(Triton(running.url, None)) as triton:
        found = triton.engine(later).run("landmarks", inputs)["masks"]
        assert running.log.read_text("utf-8").count(f"Graph of landmarks: {FLOAT_GRAPH}") >= 2
    expected = OnnxEngine(base.graphs).run("landmarks", inputs)["masks"]
    assert expected.max() > 0.9
    assert np.mean((found > 0.5) != (expected > 0.5)) < 0.001
