"""Scores how often a fetal view that the classifier never saw is called `unknown`."""

import numpy as np
import torch

from sonoguide.anatomy import UNKNOWN
from sonoguide.releases.manifest import Score
from sonoguide_trainer.evaluation.scores import make_score
from sonoguide_trainer.models.encoder.features import Features
from sonoguide_trainer.models.planes.network import ServedClassifier
from sonoguide_trainer.models.planes.training import train_classifier


def score_novelty(features: Features) -> list[Score]:
    """Trains a classifier without each plane that has no anatomy, and scores it on that plane.

    The encoder has seen it.
    """
    scores = []
    if features.corpus.recipe.classifier.gaze_strand:
        return []
    tests = features.corpus.stills("test")
    for label in sorted({str(still.plane) for still in tests if still.anatomy is None} - {UNKNOWN}):
        stills = [still for still in tests if still.plane == label]
        statistics = train_classifier(features, without=[label])
        rows = torch.from_numpy(np.stack([features.encode(still.pixels()) for still in stills]))
        refused = ServedClassifier(statistics, features.layout)(rows).argmax(1) == statistics.labels.index(UNKNOWN)
        title = f"Left out of the classifier but not of the encoder, {label}: called unknown"
        scores += make_score(title, "real", refused.tolist(), "never abstain", [0])
    return scores
