"""The skill head, a small network that reads the encoder's features."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from sonoguide.releases.contract import FeatureName, Layout
from sonoguide_trainer.labels import SCORED_PLANES

Features = Float[Tensor, "batch features"]

_INPUT_FEATURES: tuple[FeatureName, ...] = ("pose", "facing", "points", "visibility", "faults")
_FAULTS_IN_APPEARANCE = 4


class SkillHead(nn.Module):
    """Predicts the Dice that the segmenter will reach on a frame.

    It does not read the appearance. Few patients teach skill, and it would learn to recognise their scanners.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        # A format 2 encoder serves no faults, so its skill head holds a frozen copy of the layer that reads them.
        self.faults = None
        if not layout.faults:
            self.faults = nn.Linear(layout.width("appearance"), _FAULTS_IN_APPEARANCE).requires_grad_(False)
        width = layout.width(*_INPUT_FEATURES) + (0 if self.faults is None else _FAULTS_IN_APPEARANCE)
        self.layers = nn.Sequential(
            nn.BatchNorm1d(width), nn.Linear(width, 48), nn.ReLU(), nn.Linear(48, len(layout.landmarks)), nn.Sigmoid()
        )

    def forward(self, features: Features) -> Float[Tensor, "batch landmarks"]:
        """Returns the expected Dice of each landmark."""
        faults = [] if self.faults is None else [self.faults(features[:, self.layout["appearance"]])]
        return self.layers(torch.cat([*faults, *(features[:, self.layout[name]] for name in _INPUT_FEATURES)], dim=1))


class ServedSkill(nn.Module):
    """The skill head as it is exported."""

    weights: Tensor

    def __init__(self, head: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.head = head
        by_plane = [landmark_weights(plane, layout.landmarks) for plane in layout.scored_planes]
        self.register_buffer("weights", torch.stack(by_plane, dim=1))

    def forward(self, features: Features) -> Float[Tensor, "batch scored_planes"]:
        """Returns the frame's score as each of the scored planes."""
        return self.head(features) @ self.weights


def landmark_weights(plane: str, landmarks: Sequence[str]) -> Float[Tensor, " landmarks"]:
    """Returns weights that average over the landmarks which a good view of `plane` shows.

    An earlier release may lack some of them, and is judged on the rest.
    """
    wanted = set(SCORED_PLANES[plane].landmarks) & set(landmarks)
    return torch.tensor([(name in wanted) / len(wanted) for name in landmarks])
