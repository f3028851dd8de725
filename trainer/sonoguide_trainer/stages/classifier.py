"""Trains the plane classifier on cached features, and calibrates it on the validation patients."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from sonoguide.vocabulary import PLANES
from sonoguide_trainer.examples import UNLABELLED
from sonoguide_trainer.fitting import Losses
from sonoguide_trainer.networks.heads import Classifier
from sonoguide_trainer.recipe import Recipe, fingerprint
from sonoguide_trainer.stages.features import Features
from sonoguide_trainer.tables import Table, random_rows


def labels_of(recipe: Recipe) -> tuple[str, ...]:
    return tuple(plane for plane in PLANES if plane not in recipe.hold_out)


def train_classifier(features: Features) -> Classifier:
    workshop, recipe = features.workshop, features.corpus.recipe
    labels = labels_of(recipe)
    torch.manual_seed(workshop.seed)
    classifier = Classifier(len(labels))
    draw = partial(random_rows, _with_allowed_labels(features.training, labels))
    key = fingerprint(features.key, recipe.classifier)
    workshop.fit("classifier", key, classifier.head, recipe.classifier, draw, _losses)

    stills = [still for still in features.corpus.stills("validation") if still.plane is not None]
    with torch.no_grad():
        logits = classifier.head(torch.from_numpy(np.stack([features.encode(still.pixels()) for still in stills])))
    truth = torch.tensor([labels.index(str(still.plane)) for still in stills])
    temperatures = torch.logspace(-0.3, 0.6, 40)
    errors = torch.stack([nn.functional.cross_entropy(logits / temperature, truth) for temperature in temperatures])
    classifier.temperature = temperatures[errors.argmin()].clone()
    return classifier


def _with_allowed_labels(table: Table, labels: tuple[str, ...]) -> Table:
    """HC18 says only that an image is one of the brain planes, so a label here is a set."""
    exact = table["plane"][:, None] == torch.tensor([PLANES.index(label) for label in labels])
    brain = table["brain_plane"][:, None] & torch.tensor([label.startswith("brain") for label in labels])
    allowed = torch.where(table["plane"][:, None] == UNLABELLED, brain, exact)
    usable = allowed.any(1)
    return {"features": table["features"][usable], "allowed": allowed[usable]}


def _losses(head: nn.Module, batch: Table) -> Losses:
    log_probabilities: Tensor = head(batch["features"]).log_softmax(1)
    right = log_probabilities.masked_fill(~batch["allowed"], -torch.inf).logsumexp(1)
    return {"plane": -0.98 * right.mean() - 0.02 * log_probabilities.mean()}
