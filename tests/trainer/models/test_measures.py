import numpy as np
import pytest
import torch

from sonoguide.guidance.gaze import mixture_density
from sonoguide_trainer.evaluation.saliency import MAP_SIZE, saliency_metrics
from sonoguide_trainer.labels import LANDMARKS
from sonoguide_trainer.models.encoder.network import plausible_pose
from sonoguide_trainer.models.guidance.gaussians import CholeskyFactors, Gaussian
from sonoguide_trainer.models.guidance.graph_gru import WIDTH, CoupledGru
from sonoguide_trainer.models.guidance.loss import clustered


def test_saliency_metrics_at_their_extremes():
    fixation = np.array([[(20.5 / 72) - 0.5, (30.5 / 56) - 0.5]])
    spread = np.diag(np.square(2 / np.array(MAP_SIZE)))[None]
    right, wrong = (
        saliency_metrics(mixture_density(np.ones(1), at, spread, MAP_SIZE), fixation) for at in (fixation, -fixation)
    )
    assert [right[name] for name in ("SIM", "CC", "KLD", "AUC-Judd")] == pytest.approx([1, 1, 0, 1], abs=0.01)
    assert [wrong[name] for name in ("SIM", "CC", "NSS")] == pytest.approx([0, 0, 0], abs=0.15)
    assert min(right["NSS"], wrong["KLD"]) > 10


def test_gaze_is_clustered_and_lost_samples_stay_lost():
    points = torch.tensor([[0, 0], [0.4, 0.4], [torch.nan] * 2, [0.02, 0], [0.4, 0.38]])
    expected = [[0.01, 0], [0.4, 0.39], [np.nan] * 2, [0.01, 0], [0.4, 0.39]]
    np.testing.assert_allclose(clustered(points[None], 2)[0], expected, atol=1e-6)


def test_the_density_agrees_with_torchs():
    torch.manual_seed(0)
    factors = CholeskyFactors([[1.0] * 4], [[0.1] * 4], learned=True)
    gaussian = Gaussian(torch.randn(9, 4), factors(torch.randn(9, 10)))
    value = torch.randn(9, 4)
    expected = torch.distributions.MultivariateNormal(gaussian.mean, gaussian.covariance).log_prob(value)
    assert gaussian.log_density(value).tolist() == pytest.approx(expected.tolist(), rel=1e-3)


@pytest.mark.parametrize("pathway", [True, False])
def test_only_the_pathway_lets_the_probe_reach_the_gaze_strand(pathway):
    torch.manual_seed(0)
    gru = CoupledGru(pathway=pathway)
    messages = torch.randn(2, 1, 3 * WIDTH)
    hidden = torch.randn(2, 1, WIDTH)
    other_probe = torch.stack([messages[0], -messages[1]])
    assert torch.equal(gru(messages, hidden)[0], gru(other_probe, hidden)[0]) != pathway


@pytest.mark.parametrize(
    ("read_deg", "seen", "served_deg"),
    [(0, ["head"], -9), (-4, ["head"], -9), (5, ["head"], 9), (15, ["head"], 15), (5, ["head", "csp"], 5), (0, [], 0)],
)
def test_a_head_with_no_landmark_is_off_the_plane_on_the_side_that_its_pose_shows(read_deg, seen, served_deg):
    visibility = torch.tensor([[float(name in seen) for name in LANDMARKS]])
    pose = plausible_pose(torch.tensor([[read_deg / 10, 0]]), visibility)
    assert pose[0].tolist() == pytest.approx([served_deg / 10, 0], abs=1e-6)
