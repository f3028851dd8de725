"""GuideNet as it is served: one step at a time, calibrated, and with a test of whether it knows the imagery."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from sonoguide.guidance.guidenet import Prediction
from sonoguide.releases.contract import Layout
from sonoguide_trainer.batches import Columns
from sonoguide_trainer.models.guidance.gaussians import moments_of_mixture
from sonoguide_trainer.models.guidance.network import (
    Gazes,
    GuideNet,
    ScanFeatures,
    States,
    Targets,
    Turns,
    distance_deg,
)
from sonoguide_trainer.recipe import GuideNetShape

OUTPUTS = Prediction._fields
CALIBRATED = ("to_target", "next_step", "gaze")


class Familiarity(nn.Module):
    """Tests whether a frame is more like a target's training data than like other data, and not far from it."""

    means: Tensor
    whitening: Tensor  # scaled so that the limit lies at a distance of 1

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self._appearance = layout["appearance"]
        width = layout.width("appearance")
        self.likeness = nn.Linear(width, len(layout.targets))
        self.register_buffer("means", torch.zeros(len(layout.targets), 1, width))
        self.register_buffer("whitening", torch.zeros(len(layout.targets), width, width))

    def forward(self, features: Float[Tensor, "batch features"]) -> Float[Tensor, "batch targets"]:
        """Returns a score for each target, which is positive if the frame is familiar."""
        appearance = features[:, self._appearance]
        distance_ratio = ((appearance - self.means) @ self.whitening).square().sum(-1).sqrt().T
        return torch.minimum(self.likeness(appearance), 10 * (1 - distance_ratio))


class Guide(nn.Module):
    """GuideNet together with its familiarity test and its calibration."""

    variance_scales: Tensor

    def __init__(self, shape: GuideNetShape, layout: Layout) -> None:
        super().__init__()
        self.network = GuideNet(shape, layout)
        self.familiarity = Familiarity(layout)
        self.register_buffer("variance_scales", torch.ones(len(CALIBRATED)))

    def forward(
        self,
        features: Float[Tensor, "batch features"],
        target: Targets,
        turn: Float[Tensor, "batch 5"],
        gaze: Float[Tensor, "batch 3"],
        state: States,
    ) -> tuple[Tensor, ...]:
        """Runs one step, and returns the outputs in the order of OUTPUTS."""
        found = self.over_time(features[:, None], target, turn[:, None], gaze[:, None], state)
        # Triton needs a dimension after the batch, so single numbers keep the time axis.
        return tuple(x[:, 0] if x.ndim > 2 else x for x in (found[name] for name in OUTPUTS))

    def over_time(self, features: ScanFeatures, target: Targets, turn: Turns, gaze: Gazes, state: States) -> Columns:
        """Runs whole scans, and returns every output by name."""
        policies = self.network(features, target, turn, gaze, state)
        sides = policies.side.exp()
        # Both hypotheses go into the served Gaussian, so that doubt about the side shows in its covariance.
        to_target, next_step = (moments_of_mixture(sides, part) for part in (policies.to_target, policies.next_step))
        tilt_and_twist = policies.to_target.mean[..., 1::2].square().sum(-1).sqrt()
        familiarity = self.familiarity(features.flatten(0, 1)).unflatten(0, features.shape[:2])
        return {
            "familiarity": (familiarity * target[:, None]).sum(-1),
            "distance_deg": distance_deg(features, self.network.layout),
            "remaining_deg": (sides * tilt_and_twist).sum(0) * 360 / torch.pi,
            "side_confidence": sides.amax(0),
            "to_target_mean": to_target[0],
            "to_target_covariance": to_target[1] * self.variance_scales[0],
            "next_step_mean": next_step[0],
            "next_step_covariance": next_step[1] * self.variance_scales[1],
            "gaze_mean": policies.gaze.mean,
            "gaze_covariance": policies.gaze.covariance * self.variance_scales[2],
            "centre_weights": policies.centre_weights.exp(),
            "centre_means": policies.centres.mean,
            "centre_covariances": policies.centres.covariance,
            "next_state": policies.state,
        }
