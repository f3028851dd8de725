"""GuideNet's familiarity test, its stored weights, and the hands that follow it in training."""

import numpy as np
import pytest
import torch
from tests.support.servers import REPOSITORY

from sonoguide.releases.repository import read_manifest
from sonoguide_trainer.models.guidance.familiarity import fit_familiarity
from sonoguide_trainer.models.guidance.graph_gru import WIDTH, ModalityGraph
from sonoguide_trainer.models.guidance.guide import Guide
from sonoguide_trainer.models.guidance.pose_errors import PoseErrors, with_pose_errors
from sonoguide_trainer.recipe import GuideNetShape
from sonoguide_trainer.simulator.rollouts import Source
from sonoguide_trainer.simulator.sonographer import Listener

LAYOUT = read_manifest(REPOSITORY).contract
SHAPE = GuideNetShape(centres=2)
APPEARANCE = LAYOUT.width("appearance")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def features_of(appearance):
    features = torch.zeros(len(appearance), LAYOUT.feature_width)
    features[:, LAYOUT["appearance"]] = appearance
    return features


@torch.no_grad()
def test_a_frame_is_unfamiliar_if_it_lies_where_its_targets_frames_do_not_vary():
    axes = torch.linalg.qr(torch.randn(APPEARANCE, APPEARANCE)).Q
    spreads = torch.where(torch.arange(APPEARANCE) < 8, 3, 0.1)

    def frames(count):
        targets = torch.arange(count) % 2
        appearance = torch.randn(count, APPEARANCE) * spreads @ axes + 4 * targets[:, None] * axes[-1]
        return {"features": features_of(appearance), "target": targets}

    familiarity = Guide(SHAPE, LAYOUT).familiarity
    fit_familiarity(familiarity, frames(1200), frames(400), LAYOUT)
    new = frames(200)
    assert torch.equal(familiarity(new["features"]) > 0, torch.eye(len(LAYOUT.targets))[new["target"]] > 0)
    along, across = familiarity(features_of(6 * axes[[0, 100]]))[:, 0]
    assert along > 0 > across


@torch.no_grad()
def test_weights_that_0_4_0_stored_give_the_same_familiarity():
    targets = len(LAYOUT.targets)
    means, whitening = torch.randn(targets, 1, APPEARANCE), torch.randn(targets, APPEARANCE, APPEARANCE) / 300
    since = ("familiarity.directions", "familiarity.precision", "familiarity.extra_precisions")
    stored = {name: x for name, x in Guide(SHAPE, LAYOUT).state_dict().items() if name not in since} | {
        "familiarity.means": means,
        "familiarity.whitening": whitening,
        "network.graph.phi.bias": torch.randn(256),
    }
    appearance = torch.randn(5, APPEARANCE)
    expected = ((appearance - means) @ whitening).norm(dim=-1).T
    converted = Guide.from_weights(SHAPE, LAYOUT, stored)
    fine_tuned = Guide.from_weights(SHAPE, LAYOUT, converted.state_dict())
    for guide in (converted, fine_tuned):
        torch.testing.assert_close(guide.familiarity.distances(features_of(appearance)), expected)


@torch.no_grad()
def test_the_folded_graph_is_the_papers_whatever_bias_an_earlier_release_learnt():
    graph = ModalityGraph().eval()
    nodes = torch.randn(4, 3, WIDTH)
    affinity = graph.theta(nodes[:, 1:]) @ (graph.phi(nodes) + torch.randn(256)).mT / 16
    adjacency = affinity.softmax(-1) + graph.mask
    sent = torch.einsum("brs,bsrc->brsc", adjacency, graph.kernels(nodes).unflatten(-1, (2, -1)))
    torch.testing.assert_close(graph(nodes), (2 * sent.sigmoid() - 1).sum(2))


def test_a_scans_pose_errors_are_the_same_one_step_at_a_time():
    errors = PoseErrors(LAYOUT, np.random.default_rng(0), 50)
    features = torch.randn(50, 1, LAYOUT.feature_width)
    truth, first, second = (x[..., LAYOUT["pose"]] for x in (features, errors(features), errors(features)))
    assert (first - second).std() < 0.1 < 0.3 < (first - truth).std()


def test_only_a_volume_whose_hand_did_not_act_on_errors_gets_new_ones():
    scans = {"features": torch.randn(len(Source), 9, LAYOUT.feature_width), "source": torch.tensor(list(Source))}
    changed = with_pose_errors(scans, LAYOUT, np.random.default_rng(0))["features"] != scans["features"]
    sources = {
        name: {source for source in Source if changed[source, :, LAYOUT[name]].any()} for name in ("pose", "appearance")
    }
    assert sources == {"pose": {Source.VOLUME}, "appearance": {Source.VOLUME, Source.MISREAD_VOLUME}}


def test_a_person_follows_late_and_roughly_and_tilts_to_and_fro_until_then():
    advice = np.array([0, 0, 10.0])
    assert Listener(np.random.default_rng(0), person=False).hear(advice) == pytest.approx(advice)
    person = Listener(np.random.default_rng(0), person=True)
    twists = [person.hear(advice)[2] for _ in range(4)]
    assert np.abs(twists[:3]).max() < 1
    assert 3 < twists[3] < 7
    tilts = [person.hear(None)[0] for _ in range(30)]
    assert min(tilts) < -1 < 1 < max(tilts)
