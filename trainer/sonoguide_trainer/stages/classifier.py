"""Learns the first planes from cached features, and calibrates on the validation patients."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from sklearn.cluster import KMeans

from sonoguide import frames
from sonoguide.vocabulary import PLANES, UNKNOWN
from sonoguide_trainer.examples import UNLABELLED, Origin
from sonoguide_trainer.networks.planes import GAZE_MAP_SIZE, Classifier, Knowledge, descriptors
from sonoguide_trainer.recipe import Recipe
from sonoguide_trainer.stages.clusters import Cluster, learn, no_knowledge, with_witness
from sonoguide_trainer.stages.distillation import pr_aucs
from sonoguide_trainer.stages.features import Features
from sonoguide_trainer.stages.gaze_strand import train_strand, with_gaze
from sonoguide_trainer.tables import Table, rows_of

_USUAL_TEMPERATURE = 10.0
_LEAST_UNNAMED_ROWS = 120  # a smaller cluster has a loose limit, and takes in other organs
_LEAST_ROWS, _UNKNOWN_CLUSTERS = 3, 12


def labels_of(recipe: Recipe) -> tuple[str, ...]:
    return tuple(plane for plane in PLANES if plane not in recipe.hold_out)


def train_classifier(features: Features) -> Knowledge:
    recipe = features.corpus.recipe
    strand = train_strand(features) if recipe.classifier.gaze_strand else None
    training, validation = features.training, features.validation
    if strand is not None:
        describe = lambda frame, rng: strand(*with_gaze([frame], rng))[0].detach()  # noqa: E731
        training, validation = (features.labelled(split, describe) for split in ("train", "validation"))
    training, validation = (
        t | {"described": descriptors(t["features"], t.get("strand"))} for t in (training, validation)
    )

    labels = labels_of(recipe)
    nothing, clusters = no_knowledge(labels, training["described"].shape[1], strand), [*_clusters(training, labels)]
    known = learn(nothing, clusters)
    if heads := list(_unnamed_heads(known, training)):
        known = learn(nothing, [*clusters, *heads])
    real = (validation["origin"] == Origin.REAL) & (validation["plane"] != PLANES.index(UNKNOWN))
    varied = rows_of(validation, real & (validation["plane"] != UNLABELLED))
    return _with_temperature(_with_limits(known, varied, recipe), features)


def _clusters(table: Table, labels: tuple[str, ...]) -> Iterator[Cluster]:
    """Real and simulated images of one plane lie apart, and what is unknown lies all over."""
    for label in labels:
        for origin in Origin:
            rows = table["described"][(table["plane"] == PLANES.index(label)) & (table["origin"] == origin)]
            parts = min(_UNKNOWN_CLUSTERS, len(rows) // 40) if label == UNKNOWN else 1
            groups = KMeans(parts, random_state=0).fit_predict(rows) if parts > 1 else np.zeros(len(rows))
            for group in (rows[groups == number] for number in np.unique(groups)):
                if len(group) >= _LEAST_ROWS:
                    yield Cluster(label, group, origin == Origin.REAL and label != UNKNOWN)


def _unnamed_heads(known: Knowledge, table: Table) -> Iterator[Cluster]:
    """HC18 alone has the first trimester, but does not name its brain planes. So they are model-labelled."""
    rows, is_brain = (
        table["described"][table["brain_plane"]],
        torch.tensor([n.startswith("brain") for n in known.labels]),
    )
    logits = (rows @ known.weights.T + known.biases).masked_fill(~is_brain[known.owners], -torch.inf)
    named = known.owners[logits.argmax(1)]
    for index in named.unique().tolist():
        if is_brain[index] and (named == index).sum() >= _LEAST_UNNAMED_ROWS:
            yield Cluster(known.labels[index], rows[named == index], is_real_plane=True)


def _with_limits(known: Knowledge, held_out: Table, recipe: Recipe) -> Knowledge:
    """Set on varied views, which stand in for other scanners."""
    described = held_out["described"]
    truth = torch.tensor([known.labels.index(PLANES[plane]) for plane in held_out["plane"].tolist()], dtype=torch.long)
    logits = described @ known.weights.T + known.biases
    deficits = logits[:, ~known.is_plane].amax(1) - logits[:, known.is_plane].amax(1)
    known = replace(known, head_start=deficits.quantile(1 - recipe.classifier.refused_share / 3).relu())
    known = replace(known, temperature=torch.tensor(_USUAL_TEMPERATURE))
    remoteness = Classifier(known).clusters(described)[1]
    limit = remoteness[remoteness <= 3 * remoteness.median()].quantile(1 - recipe.classifier.refused_share)
    # The encoder has seen the first planes' patients but not a later plane's, whose radius needs no allowance for it.
    known = replace(known, limits=known.limits * limit, slack=limit / remoteness.median())
    known = replace(known, pr_aucs=pr_aucs(Classifier(known).probabilities(described), truth))
    for index in truth.unique().tolist():
        known = with_witness(known, known.labels[index], described[truth == index])
    return known


def _with_temperature(known: Knowledge, features: Features) -> Knowledge:
    """Set on the images as they are. On varied views, the head would learn to doubt itself too much."""
    stills = [still for still in features.corpus.stills("validation") if still.plane not in (None, UNKNOWN)]
    pictures = np.stack([frames.prepare(still.pixels(), features.corpus.recipe.encoder.size) for still in stills])
    inputs = [
        np.stack(list(map(features.encode, pictures))),
        pictures,
        np.zeros((len(stills), *GAZE_MAP_SIZE[::-1]), np.float32),
    ]
    truth = torch.tensor([known.labels.index(str(still.plane)) for still in stills])

    @torch.no_grad()
    def error(candidate: Knowledge) -> float:
        """The Brier score, which one mislabelled image cannot swing."""
        found = Classifier(candidate)(*map(torch.from_numpy, inputs))
        return (found - torch.eye(len(known.labels))[truth]).square().sum().item()

    return min((replace(known, temperature=temperature.clone()) for temperature in torch.logspace(0, 2, 41)), key=error)
