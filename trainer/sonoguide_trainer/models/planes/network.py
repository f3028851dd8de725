"""The plane classifier: Gaussian clusters that share a covariance, so that a new plane needs no old image."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from sonoguide.anatomy import UNKNOWN
from sonoguide.imaging.frames import Size
from sonoguide.releases.contract import Layout
from sonoguide_trainer.batches import Columns
from sonoguide_trainer.models.encoder.network import APPEARANCE_WIDTH
from sonoguide_trainer.models.layers import Frames

GAZE_MAP_SIZE = Size(40, 32)

Descriptors = Float[Tensor, "batch width"]
GazeMaps = Float[Tensor, "batch map_rows map_columns"]
Probabilities = Float[Tensor, "batch labels"]

_SHRINKAGE = 0.1
_UNLIKELY = 0.02
_STEEPNESS = 25  # of the change to `unknown` at a cluster's limit
_CLEAR_OUTLINE = 0.6  # its visibility
_TORN = (0.55, 0.85)  # the likeliest anatomy's share, at which nothing and all of its claim is kept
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

    def forward(self, frame: Frames, gaze_map: GazeMaps) -> Float[Tensor, "batch strand"]:
        return self.layers(gaze_or_image(frame, gaze_map))


def gaze_or_image(frames: Frames, gaze_maps: GazeMaps) -> Float[Tensor, "batch 1 map_rows map_columns"]:
    """Each gaze map or, where it is empty, the image at its size."""
    image = nn.functional.interpolate(frames[:, None].float() / 255, gaze_maps.shape[1:], mode="bilinear")
    return torch.where(gaze_maps.amax((1, 2))[:, None, None, None] > 0, gaze_maps[:, None], image)


def descriptors(
    features: Float[Tensor, "batch features"], layout: Layout, strand: Float[Tensor, "batch strand"] | None = None
) -> Descriptors:
    """Each part is scaled to unit length, which tells planes from other views better than the raw features do."""
    parts = (features[:, layout["appearance"]], *features[:, layout["texture"]].chunk(3, dim=1))
    described = [part / (part.square().sum(1, keepdim=True) + 1e-12).sqrt() for part in parts]
    return torch.cat(described if strand is None else [*described, 0.1 * strand], dim=1)


def familiar_width(width: int) -> int:
    """The appearance and the centre's texture say whether a frame is of a cluster. The rest varies with the scanner."""
    return APPEARANCE_WIDTH + (width - APPEARANCE_WIDTH) // 3


def own_distances(offsets: Tensor, shapes: Tensor) -> Tensor:
    """Mahalanobis distances, up to a scale, under a cluster's own covariance. Rows are the last dimension but one."""
    offsets = offsets[..., : shapes.shape[-2]]
    return (offsets.square().sum(-1) - (offsets @ shapes).square().sum(-1)).clamp(min=1e-12).sqrt()


@dataclass(frozen=True)
class PlaneStatistics:
    """All that a release keeps of its training images: sums over many of them, and no image's own features."""

    labels: tuple[str, ...]
    owners: Int[Tensor, " clusters"]  # each cluster's label
    means: Float[Tensor, "clusters width"]
    # Each plane cluster's main directions, scaled by how much of an offset along them to forgive.
    shapes: Float[Tensor, "plane_clusters familiar_width directions"]
    limits: Float[Tensor, " plane_clusters"]  # the distance from its mean beyond which a frame is unknown
    covariance_sum: Float[Tensor, "width width"]  # over the clusters of real planes
    covariance_count: Tensor
    weights: Float[Tensor, "clusters width"]  # the linear head over the clusters
    biases: Float[Tensor, " clusters"]
    head_start: Tensor  # of every plane's logit over those of the unknown clusters
    temperature: Tensor
    slack: Tensor  # a limit over its cluster's median distance
    pr_aucs: Float[Tensor, " labels"]  # for each label, on held-out patients
    # A Gaussian over each label's held-out patients, from which forgetting is estimated.
    witness_means: Float[Tensor, "labels width"]
    witness_factors: Float[Tensor, "labels factors width"]
    strand: GazeStrand | None = None
    # The clusters of the first training had their images at hand, so a logistic head shares out what they claim.
    founding: Bool[Tensor, " clusters"] | None = None
    logistic: Float[Tensor, "first_labels width_and_bias"] | None = None
    logistic_owners: Int[Tensor, " first_labels"] | None = None  # a retired plane's row belongs to `unknown`
    evidence: Float[Tensor, "labels landmarks"] | None = None  # 1 for the outline that a frame of that plane must show
    kin_temperature: Tensor | None = None  # softens the choice among one anatomy's planes

    @property
    def is_plane(self) -> Tensor:
        return self.owners != self.labels.index(UNKNOWN)

    @property
    def whitening(self) -> Tensor:
        covariance = self.covariance_sum.double() / self.covariance_count
        variances = covariance.diagonal()
        shrunk = covariance + torch.diag(_SHRINKAGE * variances + 1e-3 * variances.mean() + 1e-12)
        return torch.linalg.inv(torch.linalg.cholesky(shrunk)).T.float()

    def tensors(self) -> Columns:
        own = {f.name: value.contiguous() for f in fields(self) if isinstance(value := getattr(self, f.name), Tensor)}
        own["shapes"] = self.shapes.half()
        return own | (self.strand.state_dict(prefix=_STRAND) if self.strand else {})

    @classmethod
    def from_tensors(cls, labels: tuple[str, ...], tensors: Columns) -> Self:
        strand = None
        own = {name: value for name, value in tensors.items() if not name.startswith(_STRAND)}
        if len(own) < len(tensors):
            strand = GazeStrand().eval()
            strand.load_state_dict({name.removeprefix(_STRAND): x for name, x in tensors.items() if name not in own})
        return cls(labels=labels, strand=strand, **own | {"shapes": own["shapes"].float()})


class Classifier(nn.Module):
    def __init__(self, statistics: PlaneStatistics) -> None:
        super().__init__()
        centre = statistics.means.mean(0)
        one_hot = torch.eye(len(statistics.labels))
        planes = statistics.is_plane
        constants = {
            "centre": centre,
            "planes": torch.eye(len(planes))[:, planes],
            "means": statistics.means[planes, None],
            "shapes": statistics.shapes,
            "limits": statistics.limits,
            "weights": statistics.weights.T / statistics.temperature,
            "biases": (statistics.biases + statistics.weights @ centre + statistics.head_start * planes)
            / statistics.temperature,
            "membership": one_hot[statistics.owners],
            "unknown": one_hot[statistics.labels.index(UNKNOWN)],
        }
        if statistics.founding is not None and statistics.logistic is not None:
            constants["membership"] = constants["membership"] * ~statistics.founding[:, None]
            constants["founding"] = statistics.founding[:, None].float()
            constants["logistic"] = statistics.logistic.T
            outlines = one_hot if statistics.evidence is None else statistics.evidence
            constants["logistic_membership"] = one_hot[statistics.logistic_owners]
            constants["kin"] = torch.maximum(outlines @ outlines.T, one_hot)
            constants["kin_power"] = torch.ones(1) / (statistics.kin_temperature or 1)
        self.constants = nn.ParameterDict({name: nn.Parameter(x, requires_grad=False) for name, x in constants.items()})

    def forward(self, described: Descriptors) -> Probabilities:
        shares, remoteness = self.clusters(described)
        constants = self.constants
        by_label = shares @ constants["membership"]
        if "logistic" in constants:
            logits = described @ constants["logistic"][:-1] + constants["logistic"][-1]
            first = logits.softmax(1) @ constants["logistic_membership"]
            by_label = by_label + (shares @ constants["founding"]) * self._unless_torn(self._softened(first))
        return self.doubted(by_label, (_STEEPNESS * (1 - remoteness)).sigmoid())

    def doubted(self, probabilities: Probabilities, kept: Float[Tensor, "batch one_or_each"]) -> Probabilities:
        """Moves all but the share `kept` to `unknown`."""
        return kept * probabilities + ((1 - kept) * probabilities).sum(1, keepdim=True) * self.constants["unknown"]

    def _softened(self, probabilities: Probabilities) -> Probabilities:
        """Each anatomy keeps its share."""
        kin = self.constants["kin"]
        softer = probabilities.clamp(min=1e-12) ** self.constants["kin_power"]  # the exporter drops so small a sum
        return softer / (softer @ kin) * (probabilities @ kin)

    def _unless_torn(self, probabilities: Probabilities) -> Probabilities:
        """A frame that is as much like one anatomy as another is most likely of neither."""
        planes = probabilities * (1 - self.constants["unknown"])
        share = (planes @ self.constants["kin"]).amax(1, keepdim=True) / (planes.sum(1, keepdim=True) + 1e-6)
        return self.doubted(probabilities, ((share - _TORN[0]) / (_TORN[1] - _TORN[0])).clamp(0, 1))

    def clusters(self, described: Descriptors) -> tuple[Float[Tensor, "batch clusters"], Float[Tensor, "batch 1"]]:
        """Each cluster's share, and the distance from the nearest likely plane as a share of its limit."""
        constants = self.constants
        shares = ((described - constants["centre"]) @ constants["weights"] + constants["biases"]).softmax(1)
        remoteness = own_distances(described - constants["means"], constants["shapes"]).T / constants["limits"]
        return shares, torch.where(shares @ constants["planes"] > _UNLIKELY, remoteness, 9).amin(1, keepdim=True)


class ServedClassifier(nn.Module):
    """From the features. A frame is of an anatomy's plane only as far as the encoder finds that anatomy's outline."""

    evidence: Tensor

    def __init__(self, statistics: PlaneStatistics, layout: Layout) -> None:
        super().__init__()
        self.classifier = Classifier(statistics)
        self.strand = statistics.strand
        self.layout = layout
        none = torch.zeros(len(statistics.labels), len(layout.landmarks))
        self.register_buffer("evidence", (none if statistics.evidence is None else statistics.evidence).T)

    def forward(
        self, features: Float[Tensor, "batch features"], frame: Frames | None = None, gaze_map: GazeMaps | None = None
    ) -> Probabilities:
        described = descriptors(features, self.layout, self.strand(frame, gaze_map) if self.strand else None)
        lacking = (1 - features[:, self.layout["visibility"]] / _CLEAR_OUTLINE).relu()
        return self.classifier.doubted(self.classifier(described), 1 - lacking @ self.evidence)
