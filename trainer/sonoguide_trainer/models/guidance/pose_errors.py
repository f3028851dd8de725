"""Gives the training volumes the errors that the encoder will make on an unseen fetus.

Otherwise GuideNet would trust the pose too much.
"""

import torch
from jaxtyping import Float
from numpy.random import Generator
from torch import Tensor

from sonoguide.releases.contract import Layout
from sonoguide_trainer.batches import Columns
from sonoguide_trainer.simulator.rollouts import Source

ScanFeatures = Float[Tensor, "scans time features"]


class PoseErrors:
    """The errors of some scans. Each one's pose is shrunk, skewed, offset and bent, and its facing may be confused."""

    def __init__(self, layout: Layout, rng: Generator, count: int) -> None:
        self._layout = layout
        self._rng = rng
        # Nod is harder to see than elevation, so its error is larger.
        self._gains = torch.from_numpy(rng.uniform((0.65, 0.4), 1.1, (count, 1, 2))).float()
        # Above the plane a head has few features, and a new fetus's may not show a nod at all.
        self._lost_above = torch.from_numpy(rng.uniform(-0.8, 0.8, (count, 1, 1)).clip(0) * (0.3, 1)).float()
        self._waves = self._normal(1.5, count, 2, 4)
        self._phases = self._normal(3, count, 1, 4)
        self._bends = self._normal(0.08, count, 4, 2) * torch.tensor([1, 1.6])
        self._offsets = self._normal(0.24, count, 1, 2)
        self._skews = self._normal(0.12, count, 2, 2)
        self._facing_waves = self._normal(0.7, count, 2, 1)
        self._facing_offsets = 2 + self._normal(1, count, 1, 1)

    def __call__(self, features: ScanFeatures) -> ScanFeatures:
        """Returns a copy of the features with these errors, and with new noise at each step."""
        features = features.clone()
        pose = features[..., self._layout["pose"]]
        features[..., self._layout["facing"]] *= (self._facing_offsets + (pose @ self._facing_waves).sin()).tanh()
        gains = self._gains * (1 - (-pose[..., :1] / 0.2).sigmoid() * self._lost_above)
        bends = (pose @ self._waves + self._phases).sin() @ self._bends
        noise = self._normal(0.05, *pose.shape)
        features[..., self._layout["pose"]] = pose * gains + pose @ self._skews + bends + self._offsets + noise
        return features

    def _normal(self, spread: float, *shape: int) -> Tensor:
        return torch.from_numpy(self._rng.normal(0, spread, shape)).float()


def with_pose_errors(scans: Columns, layout: Layout, rng: Generator) -> Columns:
    """Gives new errors to the scans of real volumes, unless a hand has already acted on a scan's own.

    The appearance would give the true pose away, so it is swapped with that of other frames.
    """
    features = scans["features"].clone()
    exact = scans["source"] == Source.VOLUME
    features[exact] = PoseErrors(layout, rng, int(exact.sum()))(features[exact])
    real = exact | (scans["source"] == Source.MISREAD_VOLUME)
    appearance = features[real, :, layout["appearance"]]
    frames = appearance.flatten(0, 1)
    features[real, :, layout["appearance"]] = frames[rng.permutation(len(frames))].view_as(appearance)
    return scans | {"features": features}
