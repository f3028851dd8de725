"""The exported graphs give what PyTorch gives, whatever else is in the batch."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from tests.support.servers import REPOSITORY, ROOT
from torch import nn

from sonoguide.engines.echo import ECHO
from sonoguide.engines.onnx import OnnxModel
from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide_trainer.labels import PLANES
from sonoguide_trainer.models.encoder.network import Encoder, ServedEncoder
from sonoguide_trainer.models.guidance.guide import Guide
from sonoguide_trainer.models.guidance.network import STATE_SIZE
from sonoguide_trainer.models.landmarks.network import Segmenter, WithOpinion, export_segmenter
from sonoguide_trainer.models.planes.clusters import Cluster, add_clusters, empty_statistics
from sonoguide_trainer.models.planes.network import GazeStrand, ServedClassifier, to_descriptors
from sonoguide_trainer.models.skill.network import ServedSkill, SkillHead
from sonoguide_trainer.recipe import load_recipe
from sonoguide_trainer.release import export
from sonoguide_trainer.release.files import Release

pytestmark = pytest.mark.slow

RECIPE = load_recipe(encoder={"pretrained": False})
CLOSE = {"rtol": 2e-3, "atol": 2e-5}


def warmed(module, *inputs):
    """With real batch statistics, so that a deep untrained network's output depends on its input."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 1
    module.train()(*inputs)
    return module.eval()


@pytest.fixture(scope="module")
def release():
    return Release.read(REPOSITORY)


@pytest.fixture(scope="module", params=["encoder", "landmarks", "classifier", "skill"])
def stateless(request):
    torch.manual_seed(0)
    size = RECIPE.landmarks.size if request.param == "landmarks" else RECIPE.encoder.size
    frames = torch.randint(256, (5, size.height, size.width), dtype=torch.uint8)
    encoder = Encoder(RECIPE.encoder.model_copy(update={"frozen_stages": 0}))
    layout = encoder.layout
    features = torch.rand(5, layout.feature_width)
    if request.param == "skill":
        head = warmed(SkillHead(layout), features)
        return ServedSkill(head, layout), export.export_skill(head, layout), {"features": features}
    if request.param == "classifier":
        strand = GazeStrand().eval()
        gaze = torch.rand(5, 32, 40) * (torch.arange(5) % 2)[:, None, None]
        descriptors = to_descriptors(features, layout, strand(frames, gaze)).detach()
        clusters = [
            Cluster(label, row + 0.03 * torch.randn(40, len(row)), True)
            for label, row in zip(PLANES[-5:], descriptors, strict=True)
        ]
        statistics = replace(
            add_clusters(empty_statistics(PLANES, descriptors.shape[1], strand), clusters),
            founding=torch.arange(5) > 0,
            logistic=torch.randn(len(PLANES), descriptors.shape[1] + 1),
            logistic_owners=torch.arange(len(PLANES)),
            evidence=torch.eye(len(PLANES), len(layout.landmarks)),
        )
        inputs = {"features": features, "frame": frames, "gaze_map": gaze}
        return ServedClassifier(statistics, layout), export.export_classifier(statistics, layout, size), inputs
    if request.param == "encoder":
        return warmed(ServedEncoder(encoder), frames), export.export_encoder(encoder, size), {"frame": frames}
    both = warmed(WithOpinion(Segmenter(encoder.backbone, layout.landmarks, layout.checked_planes)), frames)

    def probabilities(frame):
        masks, planes = both(frame)
        return torch.cat([masks.sigmoid().flatten(1), planes.softmax(1)], dim=1)

    return probabilities, export_segmenter(both.segmenter, size), {"frame": frames}


@torch.no_grad()
def test_a_stateless_model_alone_and_in_a_batch(stateless):
    module, graph, inputs = stateless
    model = OnnxModel(graph)

    def outputs(rows):
        found = model({name: x[rows].numpy() for name, x in inputs.items()})
        return np.hstack([x.reshape(len(x), -1) for name, x in found.items() if name != ECHO])

    together, alone = outputs(slice(5)), outputs(slice(2, 3))
    assert np.abs(together[0] - together[2]).max() > 1e-3
    np.testing.assert_allclose(together, module(*inputs.values()), atol=1e-3)
    np.testing.assert_allclose(alone[0], together[2], **CLOSE)


@pytest.fixture(scope="module", params=["fresh", "shipped"])
def guide(request, release):
    if request.param == "shipped":
        return release.guide(), OnnxModel(release.graphs["guidenet"])
    torch.manual_seed(0)
    fresh = Guide(RECIPE.guidenet.shape.model_copy(update={"centres": 3}), release.layout).eval()
    return fresh, OnnxModel(export.export_guide(fresh))


def sixty_steps(module):
    width = module.network.layout.feature_width
    torch.manual_seed(1)
    turn = nn.functional.normalize(torch.tensor([1, 0, 0, 0]) + 0.01 * torch.randn(5, 60, 4), dim=-1)
    return {
        "features": 0.3 * torch.rand(5, 1, width) + 0.02 * torch.randn(5, 60, width).cumsum(1),
        "target": torch.eye(len(module.network.layout.targets))[[0, 1, 2, -1, 0]],
        "turn": torch.cat([turn, torch.rand(5, 60, 1) > 0.1], dim=-1),
        "gaze": torch.cat([torch.rand(5, 60, 2) - 0.5, torch.ones(5, 60, 1)], dim=-1) * (torch.rand(5, 60, 1) > 0.2),
    }


def stepped(model, scans):
    state = np.zeros((len(scans["target"]), STATE_SIZE), np.float32)
    steps = []
    for step in range(60):
        inputs = {name: (x if name == "target" else x[:, step]).numpy() for name, x in scans.items()}
        steps.append(model(inputs | {"state": state}))
        state = steps[-1]["next_state"]
    return {name: np.stack([step[name] for step in steps], axis=1) for name in steps[0]} | {"next_state": state}


@torch.no_grad()
def test_guidenet_over_60_steps_alone_and_in_a_batch(guide):
    module, model = guide
    scans = sixty_steps(module)
    expected = module.over_time(**scans, state=torch.zeros(5, STATE_SIZE))
    together = stepped(model, scans)
    alone = stepped(model, {name: x[3:4] for name, x in scans.items()})
    assert set(together) == set(expected)
    for name, truth in expected.items():
        tolerance = 2e-4 * truth.abs().max().item() + 1e-9
        np.testing.assert_allclose(together[name].reshape(truth.shape), truth, atol=tolerance, err_msg=name)
        np.testing.assert_allclose(alone[name].reshape(truth[3].shape), truth[3], atol=tolerance, err_msg=name)


@torch.no_grad()
def test_mirrored_turns_give_mirrored_advice(guide):
    module, _ = guide
    scans = sixty_steps(module)
    mirror = torch.tensor([1, -1, 1, -1, 1])
    start = torch.zeros(5, STATE_SIZE)
    plain, mirrored = (module.over_time(**scans | {"turn": scans["turn"] * m}, state=start) for m in (1, mirror))
    np.testing.assert_allclose(mirrored["to_target_mean"], plain["to_target_mean"] * mirror[:4], **CLOSE)


def test_the_shipped_graphs_suit_older_runtimes_and_hold_no_paths():
    graphs = read_graphs(REPOSITORY, read_manifest(REPOSITORY))
    for graph in graphs.values():
        model = onnx.load_from_string(graph)
        assert model.ir_version <= 10
        assert max(opset.version for opset in model.opset_import) <= 21
        assert b"site-packages" not in graph
        assert str(ROOT).encode() not in graph
    assert sum(path.stat().st_size for path in REPOSITORY.rglob("*") if path.is_file()) < 30e6
