"""Trains the classifier on cached features, and calibrates it on the validation patients."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from sonoguide.anatomy import UNKNOWN, anatomy_of
from sonoguide.imaging.crops import Crop
from sonoguide.releases.contract import Layout
from sonoguide_trainer.batches import Columns, rows_of
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.labels import PLANES, SCORED_PLANES
from sonoguide_trainer.models.encoder.features import Features
from sonoguide_trainer.models.planes.clusters import Cluster, add_clusters, empty_statistics, with_held_out_gaussian
from sonoguide_trainer.models.planes.distillation import pr_aucs
from sonoguide_trainer.models.planes.gaze_strand import train_strand, with_gaze
from sonoguide_trainer.models.planes.logistic import Logistic, fit_logistic
from sonoguide_trainer.models.planes.network import (
    GAZE_MAP_SIZE,
    Classifier,
    Descriptors,
    PlaneStatistics,
    ServedClassifier,
    distance_width,
    to_descriptors,
)
from sonoguide_trainer.recipe import Recipe
from sonoguide_trainer.sampling.example import Origin

_TEMPERATURE = 10.0
_MIN_ROWS = 3
_LOST_TO_UNKNOWN_SHARE = 0.003  # the share of validation planes that an unknown cluster may win
_ADDED_REFUSED_SHARE = 0.008  # the share of an added plane's images that may lie beyond its limit
_UNKNOWN_CLUSTERS = 12


def train_classifier(features: Features, without: Collection[str] = ()) -> PlaneStatistics:
    """Returns the classifier's statistics. `without` leaves out more planes, to test `unknown` on them."""
    recipe = features.corpus.recipe
    layout = features.layout
    strand, strand_key = train_strand(features) if recipe.classifier.gaze_strand else (None, None)
    training = features.training
    validation = features.validation
    if strand is not None:
        describe = lambda frame, rng: strand(*with_gaze([frame], rng))[0].detach()  # noqa: E731
        training, validation = (features.labelled(split, describe, strand_key) for split in ("train", "validation"))
    # A plane that has no phantom is learnt only from stills, which the data may lack.
    shown = {*SCORED_PLANES, UNKNOWN, *(still.plane for still in features.corpus.stills("train"))}
    labels = tuple(plane for plane in PLANES if plane in shown - {*recipe.hold_out, *without})
    training, validation = (_rows_for_labels(table, labels, layout) for table in (training, validation))

    # The whole image's texture tells scanners apart more than planes.
    width = layout.width("appearance", "texture")
    selected = training["descriptors"].index_fill(1, torch.arange(distance_width(width), width), 0)
    logistic = fit_logistic(selected, training["allowed"], recipe.classifier.logistic_decay)
    training["label"] = _likeliest_allowed(logistic, training)
    known = add_clusters(
        empty_statistics(labels, training["descriptors"].shape[1], strand), [*_clusters(training, labels)]
    )
    outlines = [anatomy.outline.name if (anatomy := anatomy_of(label)) else None for label in labels]
    known = replace(
        known,
        founding=torch.ones(len(known.owners)).bool(),
        logistic=logistic,
        logistic_owners=torch.arange(len(labels)),
        evidence=torch.tensor([[name == outline for name in layout.landmarks] for outline in outlines]).float(),
    )
    is_plane = (validation["origin"] == Origin.REAL) & ~validation["allowed"][:, labels.index(UNKNOWN)]
    return _with_temperature(_with_limits(known, rows_of(validation, is_plane), recipe), features)


def _rows_for_labels(table: Columns, labels: tuple[str, ...], layout: Layout) -> Columns:
    """Returns the rows that allow some of these labels but not all, with their descriptors."""
    allowed = table["planes"][:, [PLANES.index(label) for label in labels]]
    table = table | {"allowed": allowed, "descriptors": to_descriptors(table["features"], layout, table.get("strand"))}
    return rows_of(table, allowed.any(1) & ~allowed.all(1))


def _likeliest_allowed(logistic: Logistic, table: Columns) -> Tensor:
    """Gives each row its likeliest allowed label. HC18 does not name its brain planes, so they are model-labelled."""
    return _logits(logistic, table["descriptors"]).masked_fill(~table["allowed"], -torch.inf).argmax(1)


def _logits(logistic: Logistic, descriptors: Descriptors) -> Tensor:
    return descriptors @ logistic[:, :-1].T + logistic[:, -1]


def _clusters(table: Columns, labels: tuple[str, ...]) -> Iterator[Cluster]:
    """Yields a cluster for each label's real and simulated images, which lie apart. `unknown` gets several."""
    sure = (table["allowed"].sum(1) == 1) | ~table["allowed"][:, labels.index(UNKNOWN)]
    for index, label in enumerate(labels):
        for origin in Origin:
            rows = table["descriptors"][sure & (table["label"] == index) & (table["origin"] == origin)]
            parts = min(_UNKNOWN_CLUSTERS, len(rows) // 40) if label == UNKNOWN else 1
            groups = KMeans(parts, random_state=0).fit_predict(rows) if parts > 1 else np.zeros(len(rows))
            for group in (rows[groups == number] for number in np.unique(groups)):
                if len(group) >= _MIN_ROWS:
                    yield Cluster(label, group, origin == Origin.REAL and label != UNKNOWN)


def _with_limits(known: PlaneStatistics, held_out: Columns, recipe: Recipe) -> PlaneStatistics:
    """Sets the limits for `unknown` on augmented validation planes, which stand in for other scanners."""
    descriptors = held_out["descriptors"]
    assert known.logistic is not None
    truth = _likeliest_allowed(known.logistic, held_out)
    logits = descriptors @ known.weights.T + known.biases
    deficits = logits[:, ~known.is_plane].amax(1) - logits[:, known.is_plane].amax(1)
    known = replace(known, head_start=deficits.quantile(1 - _LOST_TO_UNKNOWN_SHARE).relu())
    known = replace(known, temperature=torch.tensor(_TEMPERATURE))
    distance_ratio = Classifier(known).clusters(descriptors)[1]
    likely = distance_ratio[distance_ratio <= 3 * distance_ratio.median()]
    limit = likely.quantile(1 - recipe.classifier.refused_share)
    # An added plane gets less slack. The encoder has not seen its patients, so its radius is not too small.
    known = replace(
        known, limits=known.limits * limit, slack=likely.quantile(1 - _ADDED_REFUSED_SHARE) / distance_ratio.median()
    )
    unknown = known.labels.index(UNKNOWN)
    assert known.logistic is not None
    logits = _logits(known.logistic, descriptors)
    leads = logits.index_fill(1, torch.tensor(unknown), -torch.inf).amax(1) - logits[:, unknown]
    logistic = known.logistic.clone()
    logistic[unknown, -1] += leads.quantile(recipe.classifier.doubted_share)
    known = replace(known, logistic=logistic)
    known = replace(known, pr_aucs=pr_aucs(Classifier(known)(descriptors), truth))
    for index in truth.unique().tolist():
        known = with_held_out_gaussian(known, known.labels[index], descriptors[truth == index])
    return known


def _with_temperature(known: PlaneStatistics, features: Features) -> PlaneStatistics:
    """Sets the temperatures on unchanged validation images. Augmented ones would make the head too unsure."""
    stills = [
        still for still in features.corpus.stills("validation") if still.plane in known.labels and not still.is_unknown
    ]
    size = features.corpus.recipe.encoder.size
    pictures = np.stack([Crop.whole(pixels).prepare(pixels, size) for pixels in map(Still.pixels, stills)])
    inputs = [
        np.stack(list(map(features.encode, pictures))),
        pictures,
        np.zeros((len(stills), *GAZE_MAP_SIZE[::-1]), np.float32),
    ]
    truth = torch.tensor([known.labels.index(str(still.plane)) for still in stills])

    @torch.no_grad()
    def error(candidate: PlaneStatistics) -> float:
        """Returns the Brier score, which one mislabelled image cannot change much."""
        found = ServedClassifier(candidate, features.layout)(*map(torch.from_numpy, inputs))
        return (found - torch.eye(len(known.labels))[truth]).square().sum().item()

    assert known.logistic is not None
    known = min(
        (replace(known, logistic=known.logistic * sharpness) for sharpness in torch.logspace(-0.3, 0.5, 17)), key=error
    )
    # Experts disagree about an anatomy's neighbouring planes even on a clear image, so those get a second temperature.
    return min((replace(known, kin_temperature=each) for each in torch.linspace(1, 3, 21)), key=error)
