"""Fits the test of whether a frame looks like the imagery that guidance was trained on."""

import numpy as np
import torch
from sklearn.covariance import ShrunkCovariance
from sklearn.linear_model import LogisticRegression

from sonoguide.releases.contract import Layout
from sonoguide_trainer.batches import Columns
from sonoguide_trainer.labels import TARGETS
from sonoguide_trainer.models.guidance.guide import Familiarity
from sonoguide_trainer.sampling.example import UNLABELLED

_ROOM_FOR_OTHER_SCANNERS = 1.25


@torch.no_grad()
def fit_familiarity(familiarity: Familiarity, training: Columns, validation: Columns, layout: Layout) -> None:
    """Fits the test for each target, in place. A target with no examples is never familiar."""
    labelled = training["target"] != UNLABELLED
    appearance = training["features"][labelled, layout["appearance"]].double().numpy()
    targets = training["target"][labelled]
    for index in range(len(TARGETS)):
        belongs = (targets == index).numpy()
        if belongs.sum() < 2:
            familiarity.likeness.weight[index] = 0
            familiarity.likeness.bias[index] = -1
            continue
        likeness = LogisticRegression(C=0.5, max_iter=500).fit(appearance, belongs)
        familiarity.likeness.weight[index] = torch.from_numpy(likeness.coef_[0])
        familiarity.likeness.bias[index] = likeness.intercept_[0]

        spread = ShrunkCovariance(shrinkage=0.02).fit(appearance[belongs])
        whitening = np.linalg.cholesky(spread.precision_)
        unseen = validation["features"][validation["target"] == index, layout["appearance"]].numpy()
        distances = np.linalg.norm(
            ((unseen if len(unseen) else appearance[belongs]) - spread.location_) @ whitening, axis=1
        )
        limit = _ROOM_FOR_OTHER_SCANNERS * np.quantile(distances, 0.995)
        familiarity.means[index] = torch.from_numpy(spread.location_)
        familiarity.whitening[index] = torch.from_numpy(whitening / limit)
