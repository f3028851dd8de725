"""Graphs in 8 bits, and the one graph of a step."""

import numpy as np
import pytest
import torch
from tests.support import servers
from tests.support.graphs import assert_cannot_saturate
from torch import nn

from sonoguide.engines.onnx import OnnxEngine
from sonoguide.guidance.guidenet import gaze_input, target_input, turn_input
from sonoguide.imaging import frames
from sonoguide.releases.contract import STEP_MODELS
from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide_trainer.models.quantisation import rounded_weights

MANIFEST = read_manifest(servers.REPOSITORY)
GRAPHS = read_graphs(servers.REPOSITORY, MANIFEST)


def test_a_network_learns_through_its_rounding_and_keeps_rounded_weights():
    torch.manual_seed(0)
    layer = nn.Conv2d(8, 4, 3)
    with rounded_weights(layer):
        layer(torch.randn(1, 8, 5, 5)).sum().backward()
        assert all(weight.grad.abs().sum() > 0 for weight in layer.parameters())
    levels = 64 * layer.weight / layer.weight.abs().amax((1, 2, 3), keepdim=True)
    torch.testing.assert_close(levels, levels.round())


@pytest.mark.parametrize("model", ["combined", "landmarks"])
def test_the_shipped_graphs_cannot_saturate(model):
    assert_cannot_saturate(GRAPHS[model])


def test_the_combined_graph_gives_what_its_parts_do_in_turn(scan):
    engine = OnnxEngine(GRAPHS)
    inputs = {
        "frame": np.stack([frames.prepare(pixels, MANIFEST.preparation.encoder_size) for pixels in scan.frames[-2:]]),
        "target": np.stack([target_input(name, MANIFEST.contract.targets) for name in ("head", "femur")]),
        "turn": np.stack([turn_input(None), turn_input(np.array([1, 0.01, 0, 0]))]),
        "gaze": np.stack([gaze_input(np.array([0.4, 0.6])), gaze_input(None)]),
        "state": np.full((2, MANIFEST.guidance.state_size), 0.1, np.float32),
    }
    outputs = {}
    for model in STEP_MODELS:
        outputs |= engine.run(model, {name: (inputs | outputs)[name] for name in engine.signature(model).inputs})
    together = engine.run("combined", inputs)
    assert set(together) == set(outputs)
    for name, tensor in outputs.items():
        np.testing.assert_allclose(together[name], tensor, atol=1e-5)
