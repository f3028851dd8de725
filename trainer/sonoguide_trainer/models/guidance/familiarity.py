"""Fits the test of whether a frame looks like the imagery that guidance was trained on."""

import numpy as np
import torch
from sklearn.covariance import ShrunkCovariance
from sklearn.linear_model import LogisticRegression

from sonoguide.arrays import Floats
from sonoguide.releases.contract import Layout
from sonoguide_trainer.batches import Columns
from sonoguide_trainer.models.guidance.guide import Familiarity
from sonoguide_trainer.sampling.example import UNLABELLED

_ROOM_FOR_OTHER_SCANNERS = 1.25


@torch.no_grad()
def fit_familiarity(familiarity: Familiarity, training: Columns, validation: Columns, layout: Layout) -> None:
    """Fits the test for each target, in place. A target with no examples is never familiar."""
    labelled = training["target"] != UNLABELLED
    appearance = training["features"][labelled, layout["appearance"]].double().numpy()
    targets = training["target"][labelled]
    for index in range(len(layout.targets)):
        belongs = (targets == index).numpy()
        if belongs.sum() < 2:
            familiarity.likeness.weight[index] = 0
            familiarity.likeness.bias[index] = -1
            continue
        likeness = LogisticRegression(C=0.5, max_iter=500).fit(appearance, belongs)
        familiarity.likeness.weight[index] = torch.from_numpy(likeness.coef_[0])
        familiarity.likeness.bias[index] = likeness.intercept_[0]

        _fit_distance(familiarity, index, appearance[belongs])
        unseen = validation["features"][validation["target"] == index]
        frames = unseen if len(unseen) else training["features"][training["target"] == index]
        limit = _ROOM_FOR_OTHER_SCANNERS * familiarity.distances(frames)[:, index].quantile(0.995)
        familiarity.precision[index] /= limit**2
        familiarity.extra_precisions[index] /= limit**2


def _fit_distance(familiarity: Familiarity, index: int, appearance: Floats) -> None:
    """Keeps the directions of most variance, and gives all the others their mean variance."""
    spread = ShrunkCovariance(shrinkage=0.02, store_precision=False).fit(appearance)
    variances, directions = map(torch.from_numpy, np.linalg.eigh(spread.covariance_))  # in rising order
    others = len(variances) - familiarity.directions.shape[-1]
    precision = 1 / variances[:others].mean()
    familiarity.means[index] = torch.from_numpy(spread.location_)
    familiarity.directions[index] = directions[:, others:]
    familiarity.precision[index] = precision
    familiarity.extra_precisions[index] = 1 / variances[others:, None] - precision
