"""The classifier's network: Gaussian clusters that share a covariance, so that adding a plane needs no old image."""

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
NO_MIN_LEAD = -1e4

Descriptors = Float[Tensor, "batch width"]
GazeMaps = Float[Tensor, "batch map_rows map_columns"]
Probabilities = Float[Tensor, "batch labels"]

_SHRINKAGE = 0.1
_MIN_CLUSTER_SHARE = 0.02
_STEEPNESS = 25  # how sharply a frame turns `unknown` at a cluster's limit
_CLEAR_OUTLINE = 0.6  # the visibility above which an outline counts as fully seen
_AMBIGUOUS_SHARES = (0.55, 0.85)  # the likeliest anatomy keeps nothing below the first share, all above the second
_STRAND = "strand."


class GazeStrand(nn.Module):
    """A small network that reads the gaze map. With no gaze it reads a copy of the image, as in the paper."""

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
        """Returns the strand's features."""
        return self.layers(gaze_or_image(frame, gaze_map))


def gaze_or_image(frames: Frames, gaze_maps: GazeMaps) -> Float[Tensor, "batch 1 map_rows map_columns"]:
    """Returns each gaze map or, if that is empty, the image at the map's size."""
    image = nn.functional.interpolate(frames[:, None].float() / 255, gaze_maps.shape[1:], mode="bilinear")
    return torch.where(gaze_maps.amax((1, 2))[:, None, None, None] > 0, gaze_maps[:, None], image)


def to_descriptors(
    features: Float[Tensor, "batch features"], layout: Layout, strand: Float[Tensor, "batch strand"] | None = None
) -> Descriptors:
    """Returns the vectors that the classifier reads: the appearance and texture, and the strand's output if any.

    Each part is scaled to unit length, which tells planes from other views better than the raw features do.
    """
    parts = (features[:, layout["appearance"]], *features[:, layout["texture"]].chunk(3, dim=1))
    descriptors = [part / (part.square().sum(1, keepdim=True) + 1e-12).sqrt() for part in parts]
    return torch.cat(descriptors if strand is None else [*descriptors, 0.1 * strand], dim=1)


def distance_width(width: int) -> int:
    """Returns how many leading values of a descriptor count in its distance from a cluster.

    These are the appearance and the centre's texture. The rest varies with the scanner.
    """
    return APPEARANCE_WIDTH + (width - APPEARANCE_WIDTH) // 3


def cluster_distances(offsets: Tensor, shapes: Tensor) -> Tensor:
    """Returns Mahalanobis distances, up to a scale, under a cluster's own covariance."""
    offsets = offsets[..., : shapes.shape[-2]]
    return (offsets.square().sum(-1) - (offsets @ shapes).square().sum(-1)).clamp(min=1e-12).sqrt()


@dataclass(frozen=True)
class PlaneStatistics:
    """Everything that a release keeps of the classifier's images: sums over many, and no image's own features.

    The fields' names are those of the tensors in a release's weights, so they cannot change.
    """

    labels: tuple[str, ...]
    owners: Int[Tensor, " clusters"]  # each cluster's label
    means: Float[Tensor, "clusters width"]
    # Each plane cluster's main directions, scaled by how much less an offset along them counts.
    shapes: Float[Tensor, "plane_clusters distance_width directions"]
    limits: Float[Tensor, " plane_clusters"]  # the distance from its mean beyond which a frame is unknown
    covariance_sum: Float[Tensor, "width width"]  # over the clusters of real planes
    covariance_count: Tensor
    weights: Float[Tensor, "clusters width"]  # the linear head over the clusters
    biases: Float[Tensor, " clusters"]
    head_start: Tensor  # added to each plane's logit, to favour it over the unknown clusters
    temperature: Tensor
    slack: Tensor  # an added cluster's limit, as a multiple of its median distance
    pr_aucs: Float[Tensor, " labels"]  # for each label, on held-out patients
    # A Gaussian over each label's held-out patients, from which forgetting is estimated.
    witness_means: Float[Tensor, "labels width"]
    witness_factors: Float[Tensor, "labels factors width"]
    strand: GazeStrand | None = None
    # Marks the clusters of the first training. A logistic head divides their total probability among the first labels.
    founding: Bool[Tensor, " clusters"] | None = None
    logistic: Float[Tensor, "first_labels width_and_bias"] | None = None
    logistic_owners: Int[Tensor, " first_labels"] | None = None  # a retired plane's row belongs to `unknown`
    evidence: Float[Tensor, "labels landmarks"] | None = None  # 1 for the outline that a frame of that plane must show
    kin_temperature: Tensor | None = None  # softens the choice among one anatomy's planes
    # How far an added cluster's logit must be above those of all unknown clusters. It is NO_MIN_LEAD for the others.
    min_leads: Float[Tensor, " clusters"] | None = None

    @property
    def is_plane(self) -> Tensor:
        """Returns a mask of the clusters that belong to a plane, and not to `unknown`."""
        return self.owners != self.labels.index(UNKNOWN)

    @property
    def whitening(self) -> Tensor:
        """Returns the matrix that turns the shared covariance, a little regularised, into the identity."""
        covariance = self.covariance_sum.double() / self.covariance_count
        variances = covariance.diagonal()
        shrunk = covariance + torch.diag(_SHRINKAGE * variances + 1e-3 * variances.mean() + 1e-12)
        return torch.linalg.inv(torch.linalg.cholesky(shrunk)).T.float()

    def tensors(self) -> Columns:
        """Returns the tensors to store in a release."""
        own = {f.name: value.contiguous() for f in fields(self) if isinstance(value := getattr(self, f.name), Tensor)}
        own["shapes"] = self.shapes.half()
        return own | (self.strand.state_dict(prefix=_STRAND) if self.strand else {})

    @classmethod
    def from_tensors(cls, labels: tuple[str, ...], tensors: Columns) -> Self:
        """Rebuilds the statistics from a release's stored tensors."""
        strand = None
        own = {name: value for name, value in tensors.items() if not name.startswith(_STRAND)}
        if len(own) < len(tensors):
            strand = GazeStrand().eval()
            strand.load_state_dict({name.removeprefix(_STRAND): x for name, x in tensors.items() if name not in own})
        return cls(labels=labels, strand=strand, **own | {"shapes": own["shapes"].float()})


class Classifier(nn.Module):
    """Turns descriptors into a probability for each label."""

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
        if statistics.min_leads is not None:
            constants["min_leads"] = statistics.min_leads
        constants["unknown_clusters"] = torch.eye(len(planes))[:, ~planes]
        self.constants = nn.ParameterDict({name: nn.Parameter(x, requires_grad=False) for name, x in constants.items()})

    def forward(self, descriptors: Descriptors) -> Probabilities:
        """Returns each label's probability. A frame that is far from every likely plane goes to `unknown`."""
        shares, distance_ratio = self.clusters(descriptors)
        constants = self.constants
        memberships = constants["membership"]
        by_label = shares @ memberships
        if "min_leads" in constants:
            doubted = shares * (constants["min_leads"] - self.leads(descriptors)).sigmoid()
            by_label = by_label + doubted @ (constants["unknown"] - memberships)
        if "logistic" in constants:
            logits = descriptors @ constants["logistic"][:-1] + constants["logistic"][-1]
            first = logits.softmax(1) @ constants["logistic_membership"]
            by_label = by_label + (shares @ constants["founding"]) * self._unknown_if_ambiguous(self._softened(first))
        return self.move_to_unknown(by_label, (_STEEPNESS * (1 - distance_ratio)).sigmoid())

    def move_to_unknown(self, probabilities: Probabilities, kept: Float[Tensor, "batch one_or_each"]) -> Probabilities:
        """Keeps the share `kept` of each probability, and moves the rest to `unknown`."""
        return kept * probabilities + ((1 - kept) * probabilities).sum(1, keepdim=True) * self.constants["unknown"]

    def _softened(self, probabilities: Probabilities) -> Probabilities:
        """Softens the choice among one anatomy's planes. Each anatomy keeps its total probability."""
        kin = self.constants["kin"]
        # A clamp, since the exporter would drop a tiny added term.
        softer = probabilities.clamp(min=1e-12) ** self.constants["kin_power"]
        return softer / (softer @ kin) * (probabilities @ kin)

    def _unknown_if_ambiguous(self, probabilities: Probabilities) -> Probabilities:
        """Moves a frame to `unknown` if it is as much like one anatomy as another."""
        planes = probabilities * (1 - self.constants["unknown"])
        share = (planes @ self.constants["kin"]).amax(1, keepdim=True) / (planes.sum(1, keepdim=True) + 1e-6)
        return self.move_to_unknown(
            probabilities, ((share - _AMBIGUOUS_SHARES[0]) / (_AMBIGUOUS_SHARES[1] - _AMBIGUOUS_SHARES[0])).clamp(0, 1)
        )

    def leads(self, descriptors: Descriptors) -> Float[Tensor, "batch clusters"]:
        """Returns how far each cluster's logit is above that of the likeliest unknown cluster."""
        logits = self._logits(descriptors)
        return logits - (logits @ self.constants["unknown_clusters"]).amax(1, keepdim=True)

    def _logits(self, descriptors: Descriptors) -> Float[Tensor, "batch clusters"]:
        return (descriptors - self.constants["centre"]) @ self.constants["weights"] + self.constants["biases"]

    def clusters(self, descriptors: Descriptors) -> tuple[Float[Tensor, "batch clusters"], Float[Tensor, "batch 1"]]:
        """Returns each cluster's probability, and the nearest likely plane's distance over its limit."""
        constants = self.constants
        shares = self._logits(descriptors).softmax(1)
        distance_ratio = (
            cluster_distances(descriptors - constants["means"], constants["shapes"]).T / constants["limits"]
        )
        return shares, torch.where(shares @ constants["planes"] > _MIN_CLUSTER_SHARE, distance_ratio, 9).amin(
            1, keepdim=True
        )


class ServedClassifier(nn.Module):
    """The classifier as it is exported, which reads the encoder's features."""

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
        """Returns each label's probability.

        A plane loses its share if the encoder does not see its anatomy's outline.
        """
        descriptors = to_descriptors(features, self.layout, self.strand(frame, gaze_map) if self.strand else None)
        lacking = (1 - features[:, self.layout["visibility"]] / _CLEAR_OUTLINE).relu()
        return self.classifier.move_to_unknown(self.classifier(descriptors), 1 - lacking @ self.evidence)
