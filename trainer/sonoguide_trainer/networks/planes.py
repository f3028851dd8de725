"""The plane classifier: Gaussian clusters that share a covariance, so that a new plane needs no old image."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor, nn

from sonoguide.frames import Size
from sonoguide.vocabulary import UNKNOWN
from sonoguide_trainer.networks.encoder import APPEARANCE, TEXTURE
from sonoguide_trainer.tables import Table

GAZE_MAP_SIZE = Size(40, 32)

_SHRINKAGE, _UNLIKELY = 0.1, 0.02
_STEEPNESS = 25  # of the change to `unknown` at a cluster's limit
_STRAND = "strand."


class GazeStrand(nn.Module):
    """A light second strand. With no gaze it reads a copy of the image, as in the paper."""

    width = 16

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 8, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv2d(8, 16, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * (GAZE_MAP_SIZE.width // 4) * (GAZE_MAP_SIZE.height // 4), self.width),
            nn.Tanh(),
        )

    def forward(self, frame: Tensor, gaze_map: Tensor) -> Tensor:
        return self.layers(gaze_or_image(frame, gaze_map))


def gaze_or_image(frames: Tensor, gaze_maps: Tensor) -> Tensor:
    image = nn.functional.interpolate(frames[:, None].float() / 255, gaze_maps.shape[1:], mode="bilinear")
    return torch.where(gaze_maps.amax((1, 2))[:, None, None, None] > 0, gaze_maps[:, None], image)


def descriptors(features: Tensor, strand: Tensor | None = None) -> Tensor:
    """Each part is scaled to unit length, which tells planes from other views better than the raw features do."""
    parts = (features[:, APPEARANCE], *features[:, TEXTURE].chunk(3, dim=1))
    described = [part / (part.square().sum(1, keepdim=True) + 1e-12).sqrt() for part in parts]
    return torch.cat(described if strand is None else [*described, 0.1 * strand], dim=1)


def familiar_width(width: int) -> int:
    """The appearance and the centre's texture say whether a frame is of a cluster. The rest varies with the scanner."""
    return APPEARANCE.stop + (width - APPEARANCE.stop) // 3


def own_distances(offsets: Tensor, shapes: Tensor) -> Tensor:
    """Mahalanobis distances, up to a scale, under a cluster's own covariance. Rows are the last dimension but one."""
    offsets = offsets[..., : shapes.shape[-2]]
    return (offsets.square().sum(-1) - (offsets @ shapes).square().sum(-1)).clamp(min=1e-12).sqrt()


@dataclass(frozen=True)
class Knowledge:
    """All that a release keeps of its training images: sums over many of them, and no image's own features."""

    labels: tuple[str, ...]
    owners: Tensor  # each cluster's label
    means: Tensor
    shapes: Tensor  # each plane cluster's main directions, scaled by how much of an offset along them to forgive
    limits: Tensor  # the distance from its mean beyond which a frame is unknown
    covariance_sum: Tensor  # over the clusters of real planes
    covariance_count: Tensor
    weights: Tensor  # the linear head over the clusters
    biases: Tensor
    head_start: Tensor  # of every plane's logit over those of the unknown clusters
    temperature: Tensor
    slack: Tensor  # a limit over its cluster's median distance
    pr_aucs: Tensor  # for each label, on held-out patients
    # A Gaussian over each label's held-out patients, from which forgetting is estimated.
    witness_means: Tensor
    witness_factors: Tensor
    strand: GazeStrand | None = None

    @property
    def is_plane(self) -> Tensor:
        return self.owners != self.labels.index(UNKNOWN)

    @property
    def whitening(self) -> Tensor:
        covariance = self.covariance_sum.double() / self.covariance_count
        variances = covariance.diagonal()
        shrunk = covariance + torch.diag(_SHRINKAGE * variances + 1e-3 * variances.mean() + 1e-12)
        return torch.linalg.inv(torch.linalg.cholesky(shrunk)).T.float()

    def tensors(self) -> Table:
        own = {f.name: value.contiguous() for f in fields(self) if isinstance(value := getattr(self, f.name), Tensor)}
        own["shapes"] = self.shapes.half()
        return own | (self.strand.state_dict(prefix=_STRAND) if self.strand else {})

    @classmethod
    def from_tensors(cls, labels: tuple[str, ...], tensors: Table) -> Self:
        strand, own = None, {name: value for name, value in tensors.items() if not name.startswith(_STRAND)}
        if len(own) < len(tensors):
            strand = GazeStrand().eval()
            strand.load_state_dict({name.removeprefix(_STRAND): x for name, x in tensors.items() if name not in own})
        return cls(labels=labels, strand=strand, **own | {"shapes": own["shapes"].float()})


class Classifier(nn.Module):
    def __init__(self, knowledge: Knowledge) -> None:
        super().__init__()
        self.strand, centre, one_hot = knowledge.strand, knowledge.means.mean(0), torch.eye(len(knowledge.labels))
        planes = knowledge.is_plane
        constants = {
            "centre": centre,
            "planes": torch.eye(len(planes))[:, planes],
            "means": knowledge.means[planes, None],
            "shapes": knowledge.shapes,
            "limits": knowledge.limits,
            "weights": knowledge.weights.T / knowledge.temperature,
            "biases": (knowledge.biases + knowledge.weights @ centre + knowledge.head_start * planes)
            / knowledge.temperature,
            "membership": one_hot[knowledge.owners],
            "unknown": one_hot[knowledge.labels.index(UNKNOWN)],
        }
        self.constants = nn.ParameterDict({name: nn.Parameter(x, requires_grad=False) for name, x in constants.items()})

    def forward(self, features: Tensor, frame: Tensor | None = None, gaze_map: Tensor | None = None) -> Tensor:
        return self.probabilities(descriptors(features, self.strand(frame, gaze_map) if self.strand else None))

    def probabilities(self, described: Tensor) -> Tensor:
        shares, remoteness = self.clusters(described)
        known = (_STEEPNESS * (1 - remoteness)).sigmoid()
        return known * (shares @ self.constants["membership"]) + (1 - known) * self.constants["unknown"]

    def clusters(self, described: Tensor) -> tuple[Tensor, Tensor]:
        """Each cluster's share, and the distance from the nearest likely plane as a share of its limit."""
        constants = self.constants
        shares = ((described - constants["centre"]) @ constants["weights"] + constants["biases"]).softmax(1)
        remoteness = own_distances(described - constants["means"], constants["shapes"]).T / constants["limits"]
        return shares, torch.where(shares @ constants["planes"] > _UNLIKELY, remoteness, 9).amin(1, keepdim=True)
