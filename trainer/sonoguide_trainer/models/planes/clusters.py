"""Adds planes to the classifier in closed form, both in the first training and in `add-planes`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sonoguide.anatomy import UNKNOWN
from sonoguide_trainer.models.planes.distillation import distillation_losses, stand_in_loss
from sonoguide_trainer.models.planes.network import (
    NO_MIN_LEAD,
    Classifier,
    GazeStrand,
    PlaneStatistics,
    cluster_distances,
    distance_width,
)

Method = Literal["analytic", "distillation"]

_SHAPE_DIRECTIONS = 112
_HELD_OUT_FACTORS = 40
_HELD_OUT_SAMPLES = 2000
_DISTILLATION_STEPS = 200
_DOUBTED_SHARE = 0.1  # of an added plane's augmented images, which are harder than its own
_STAND_INS = 200  # the samples that stand in for each old cluster's images


class Cluster(NamedTuple):
    """The descriptors of one group of images that share a label."""

    label: str
    descriptors: Tensor
    is_real_plane: bool  # only real planes add to the covariance, so that everything else stands out


def empty_statistics(labels: tuple[str, ...], width: int, strand: GazeStrand | None) -> PlaneStatistics:
    """Returns the statistics of a classifier that has no clusters yet."""
    none = torch.zeros(0)
    nothing = torch.zeros(0, width)
    return PlaneStatistics(
        labels,
        owners=none.long(),
        means=nothing,
        shapes=torch.zeros(0, distance_width(width), _SHAPE_DIRECTIONS),
        limits=none,
        covariance_sum=torch.zeros(width, width),
        covariance_count=torch.tensor(0.0),
        weights=nothing,
        biases=none,
        head_start=torch.tensor(0.0),
        temperature=torch.tensor(1.0),
        slack=torch.tensor(1.0),
        pr_aucs=torch.ones(len(labels)),
        witness_means=torch.full((len(labels), width), torch.nan),
        witness_factors=torch.zeros(len(labels), _HELD_OUT_FACTORS, width),
        strand=strand,
    )


def add_clusters(known: PlaneStatistics, clusters: Sequence[Cluster], method: Method = "analytic") -> PlaneStatistics:
    """Returns the statistics with more clusters.

    The analytic method gives the same head as training on all clusters at once, in any order.
    """
    grown = with_labels(known, tuple(dict.fromkeys([*known.labels, *(cluster.label for cluster in clusters)])))
    means = torch.stack([c.descriptors.mean(0) for c in clusters])
    real = [c for c in clusters if c.is_real_plane]
    planes = [cluster.descriptors for cluster in clusters if cluster.label != UNKNOWN]
    grown = replace(
        grown,
        owners=torch.cat([grown.owners, torch.tensor([grown.labels.index(cluster.label) for cluster in clusters])]),
        means=torch.cat([grown.means, means]),
        shapes=torch.stack([*grown.shapes, *map(_shape, planes)]),
        limits=torch.stack([*grown.limits, *(grown.slack * _radius(descriptors) for descriptors in planes)]),
        covariance_sum=grown.covariance_sum + sum(cluster.descriptors.T.cov(correction=0) for cluster in real),
        covariance_count=grown.covariance_count + len(real),
        founding=None if grown.founding is None else torch.cat([grown.founding, torch.zeros(len(clusters)).bool()]),
        min_leads=None if grown.min_leads is None else pad(grown.min_leads, (0, len(clusters)), value=NO_MIN_LEAD),
    )
    if method == "distillation":
        return _distilled(known, grown, clusters)
    whitening = grown.whitening
    whitened = grown.means.double() @ whitening.double()
    return replace(
        grown, weights=(whitened @ whitening.double().T).float(), biases=-whitened.square().sum(1).float() / 2
    )


def with_labels(known: PlaneStatistics, labels: tuple[str, ...]) -> PlaneStatistics:
    """Returns the statistics for other labels. It drops the clusters of labels that are left out."""
    blank = empty_statistics(labels, known.means.shape[1], None)
    places = torch.tensor([labels.index(label) if label in labels else -1 for label in known.labels])
    stay = places >= 0
    kept = places[known.owners] >= 0
    for name in ("pr_aucs", "witness_means", "witness_factors"):
        getattr(blank, name)[places[stay]] = getattr(known, name)[stay]
    if known.founding is not None and known.evidence is not None:
        evidence = torch.zeros(len(labels), known.evidence.shape[1])
        evidence[places[stay]] = known.evidence[stay]
        owners = torch.where(stay, places, labels.index(UNKNOWN))[known.logistic_owners]
        known = replace(known, founding=known.founding[kept], logistic_owners=owners, evidence=evidence)
    return replace(
        known,
        labels=labels,
        owners=places[known.owners][kept],
        min_leads=None if known.min_leads is None else known.min_leads[kept],
        **{name: getattr(known, name)[kept] for name in ("means", "weights", "biases")},
        **{name: getattr(known, name)[kept[known.is_plane]] for name in ("shapes", "limits")},
        **{name: getattr(blank, name) for name in ("pr_aucs", "witness_means", "witness_factors")},
    )


def with_held_out_gaussian(known: PlaneStatistics, label: str, held_out: Tensor) -> PlaneStatistics:
    """Stores the mean and the main directions of the descriptors of a label's held-out patients."""
    whitening = known.whitening
    index = known.labels.index(label)
    _, spreads, directions = torch.linalg.svd((held_out - held_out.mean(0)) @ whitening, full_matrices=False)
    factors = (spreads[:, None] / len(held_out) ** 0.5 * directions)[:_HELD_OUT_FACTORS] @ torch.linalg.inv(whitening)
    means = known.witness_means.clone()
    all_factors = known.witness_factors.clone()
    means[index] = held_out.mean(0)
    all_factors[index] = 0
    all_factors[index, : len(factors)] = factors
    return replace(known, witness_means=means, witness_factors=all_factors)


def held_out_samples(known: PlaneStatistics, count: int) -> dict[str, Tensor]:
    """Returns `count` samples for each plane, which stand in for the descriptors of its held-out patients."""
    draws = torch.randn(count, _HELD_OUT_FACTORS, generator=torch.Generator().manual_seed(0))
    gaussians = zip(known.labels, known.witness_means, known.witness_factors, strict=True)
    return {label: mean + draws @ factors for label, mean, factors in gaussians if not mean.isnan().any()}


def stand_ins(known: PlaneStatistics, means: Tensor) -> Tensor:
    """Returns samples of the clusters with these means, which stand in for their images."""
    repeated = means.repeat(_STAND_INS, 1)
    noise = torch.randn(repeated.shape, generator=torch.Generator().manual_seed(0))
    return repeated + noise @ torch.linalg.inv(known.whitening)


def with_min_leads(known: PlaneStatistics, leads: dict[int, Tensor]) -> PlaneStatistics:
    """Takes from added clusters the part of the head start over `unknown` that their held-out images do not need.

    The head start suits the first planes, which the encoder learnt. To the encoder, an added plane is one unknown view
    among others, so with the whole head start it would draw in its neighbours. `leads` are by the cluster's index.
    """
    min_leads = torch.full([len(known.owners)], NO_MIN_LEAD) if known.min_leads is None else known.min_leads.clone()
    for index, held_out in leads.items():
        min_leads[index] = held_out.quantile(_DOUBTED_SHARE).clamp(0, float(known.head_start / known.temperature))
    return replace(known, min_leads=min_leads)


def estimated_forgetting(before: PlaneStatistics, after: PlaneStatistics) -> dict[str, float]:
    """Returns the accuracy that each old plane loses, as estimated on samples of its held-out Gaussian."""
    heads = [(Classifier(statistics), statistics.labels) for statistics in (before, after)]
    lost = {}
    for label, rows in held_out_samples(before, _HELD_OUT_SAMPLES).items():
        if label in after.labels:
            was, now = ((head(rows).argmax(1) == labels.index(label)).float().mean() for head, labels in heads)
            lost[label] = (was - now).item()
    return lost


def _shape(descriptors: Tensor) -> Tensor:
    """Returns a cluster's main directions, by probabilistic PCA. It keeps fewer when there are few rows."""
    rows = descriptors[:, : distance_width(descriptors.shape[1])]
    _, spreads, directions = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    count = min(_SHAPE_DIRECTIONS, len(rows) // 4)
    shape = directions[:count].T * (1 - (spreads[count] / spreads[:count].clamp(min=1e-9)) ** 2).clamp(0, 0.998).sqrt()
    return pad(shape, (0, _SHAPE_DIRECTIONS - count)).half().float()  # rounded as it will be stored


def _radius(descriptors: Tensor) -> Tensor:
    """Returns the median distance from the cluster, for rows that its shape was not fitted to."""
    fitted, rest = descriptors.tensor_split([len(descriptors) * 4 // 5])
    return cluster_distances(rest - fitted.mean(0), _shape(fitted)).median().clamp(min=1e-3)


def _distilled(before: PlaneStatistics, grown: PlaneStatistics, clusters: Sequence[Cluster]) -> PlaneStatistics:
    """Trains the head as the paper does: on the new images, while holding it near the old head's logits."""
    descriptors = torch.cat([cluster.descriptors for cluster in clusters])
    truth = torch.cat([torch.full([len(c.descriptors)], len(before.owners) + i) for i, c in enumerate(clusters)])
    centre = before.means.mean(0)
    whitening = before.whitening
    temperature = before.temperature
    rows = torch.cat([descriptors, stand_ins(before, before.means)])
    inputs = pad((rows - centre) @ whitening, (0, 1), value=1)
    old_logits = (rows @ before.weights.T + before.biases) / temperature
    # A new cluster starts as the mean of the old ones, since only differences between logits have a meaning.
    start = torch.cat([old_logits, old_logits.mean(1, keepdim=True).expand(-1, len(clusters))], dim=1)
    old_on_new, old_on_stand_ins = old_logits.tensor_split([len(descriptors)])
    change = torch.zeros(len(grown.owners), inputs.shape[1], requires_grad=True)
    optimizer = torch.optim.Adam([change], lr=1e-3)
    for _ in range(_DISTILLATION_STEPS):
        optimizer.zero_grad()
        on_new, on_stand_ins = (start + inputs @ change.T).tensor_split([len(descriptors)])
        losses = distillation_losses(on_new, truth, old_on_new, before.pr_aucs[before.owners])
        # Each old cluster counts for as much as a new one, or the new logit's bias would favour it many times over.
        retention = stand_in_loss(on_stand_ins, old_on_stand_ins) * len(before.owners) / len(clusters)
        (torch.stack(list(losses.values())).sum() + retention).backward()
        optimizer.step()
    slopes = temperature * change.detach()[:, :-1] @ whitening.T
    weights = torch.cat([before.weights, before.weights.mean(0).expand(len(clusters), -1)])
    biases = torch.cat([before.biases, before.biases.mean().expand(len(clusters))])
    return replace(
        grown, weights=weights + slopes, biases=biases + temperature * change.detach()[:, -1] - slopes @ centre
    )
