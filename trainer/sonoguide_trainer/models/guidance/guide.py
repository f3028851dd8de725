"""GuideNet as it is served: one step at a time, calibrated, and with a test of whether it knows the imagery."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from sonoguide.guidance.guidenet import Prediction
from sonoguide.releases.contract import POSE_UNIT_DEG, Layout
from sonoguide_trainer.batches import Columns
from sonoguide_trainer.models.guidance.gaussians import moments_of_mixture
from sonoguide_trainer.models.guidance.network import Gazes, GuideNet, States, StepFeatures, Targets, Turns
from sonoguide_trainer.recipe import GuideNetShape

OUTPUTS = Prediction._fields
CALIBRATED = ("to_target", "next_step", "gaze")

_NUMBERS = ("familiarity", "distance_deg", "remaining_deg", "side_confidence")
_DIRECTIONS = 32


class Familiarity(nn.Module):
    """Tests whether a frame is more like a target's training data than like other data, and not far from it.

    The distance is Mahalanobis's, with a variance for each of a few main directions and one for all the others. It is
    scaled so that the limit lies at 1.
    """

    means: Tensor
    directions: Tensor
    precision: Tensor  # of the other directions
    extra_precisions: Tensor  # what each main direction adds to that

    def __init__(self, layout: Layout, directions: int) -> None:
        super().__init__()
        self._appearance = layout["appearance"]
        width = layout.width("appearance")
        targets = len(layout.targets)
        self.likeness = nn.Linear(width, targets)
        self.register_buffer("means", torch.zeros(targets, 1, width))
        self.register_buffer("directions", torch.zeros(targets, width, directions))
        self.register_buffer("precision", torch.zeros(targets, 1, 1))
        self.register_buffer("extra_precisions", torch.zeros(targets, directions, 1))

    def forward(self, features: Float[Tensor, "batch features"]) -> Float[Tensor, "batch targets"]:
        """Returns a score for each target, which is positive if the frame is familiar."""
        return torch.minimum(self.likeness(features[:, self._appearance]), 10 * (1 - self.distances(features)))

    def distances(self, features: Float[Tensor, "batch features"]) -> Float[Tensor, "batch targets"]:
        """Returns each frame's distance from each target's training data."""
        apart = features[:, self._appearance] - self.means
        along = apart @ self.directions
        squared = (apart * apart).sum(-1, keepdim=True) * self.precision + (along * along) @ self.extra_precisions
        return squared.squeeze(-1).relu().sqrt().T


class Guide(nn.Module):
    """GuideNet together with its familiarity test and its calibration."""

    variance_scales: Tensor

    def __init__(self, shape: GuideNetShape, layout: Layout, directions: int = _DIRECTIONS) -> None:
        super().__init__()
        self.network = GuideNet(shape, layout)
        self.familiarity = Familiarity(layout, directions)
        self.register_buffer("variance_scales", torch.ones(len(CALIBRATED)))

    @classmethod
    def from_weights(cls, shape: GuideNetShape, layout: Layout, weights: Columns) -> "Guide":
        """Returns the model that has a release's stored weights, whichever version stored them."""
        weights = _from_0_4_0(weights) if "familiarity.whitening" in weights else weights
        guide = cls(shape, layout, weights["familiarity.directions"].shape[-1])
        guide.load_state_dict(weights)
        return guide.eval()

    def forward(
        self, features: StepFeatures, target: Targets, turn: Turns, gaze: Gazes, state: States
    ) -> tuple[Tensor, ...]:
        """Runs one step, and returns the outputs in the order of OUTPUTS. A single number is batch × 1, for Triton."""
        found = self._outputs(features, target, turn, gaze, state)
        return tuple(found[name] for name in OUTPUTS)

    def over_time(self, features: StepFeatures, target: Targets, turn: Turns, gaze: Gazes, state: States) -> Columns:
        """Runs whole scans, and returns every output by name."""
        found = self._outputs(features, target, turn, gaze, state)
        return found | {name: found[name][..., 0] for name in _NUMBERS}

    def _outputs(self, features: StepFeatures, target: Targets, turn: Turns, gaze: Gazes, state: States) -> Columns:
        policies = self.network(features, target, turn, gaze, state)
        steps = features.ndim - 1
        sides = policies.side.exp()
        # Both hypotheses go into the served Gaussian, so that doubt about the side shows in its covariance.
        means, covariances = moments_of_mixture(sides[..., None], policies.rotations, steps)
        covariances = covariances * self.variance_scales[:2, None, None]
        tilt_and_twist = torch.linalg.vector_norm(policies.rotations.mean[..., 0, 1::2], dim=-1, keepdim=True)
        familiarity = self.familiarity(features.flatten(0, -2)).unflatten(0, features.shape[:-1])
        spreads = policies.looks.covariance
        return {
            "familiarity": (familiarity * (target[:, None] if steps > 1 else target)).sum(-1, keepdim=True),
            "distance_deg": POSE_UNIT_DEG * policies.distance,
            "remaining_deg": (sides * tilt_and_twist).sum(-2) * (360 / torch.pi),
            "side_confidence": sides.amax(-2),
            "to_target_mean": means[..., 0, :],
            "to_target_covariance": covariances[..., 0, :, :],
            "next_step_mean": means[..., 1, :],
            "next_step_covariance": covariances[..., 1, :, :],
            "gaze_mean": policies.looks.mean[..., 0, :],
            "gaze_covariance": spreads[..., 0, :, :] * self.variance_scales[2],
            "centre_weights": policies.centre_weights.exp(),
            "centre_means": policies.looks.mean[..., 1:, :],
            "centre_covariances": spreads[..., 1:, :, :],
            "next_state": policies.state,
        }


def _from_0_4_0(weights: Columns) -> Columns:
    """Converts the weights of releases up to 0.4.0. Every direction is kept, so the answers stay the same."""
    whitening = weights["familiarity.whitening"]
    targets, _, directions = whitening.shape
    dropped = ("familiarity.whitening", "network.graph.phi.bias")
    return {name: weight for name, weight in weights.items() if name not in dropped} | {
        "familiarity.directions": whitening,
        "familiarity.precision": torch.zeros(targets, 1, 1),
        "familiarity.extra_precisions": torch.ones(targets, directions, 1),
    }
