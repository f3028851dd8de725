"""Fits, for each target, the test of whether guidance knows the imagery."""

import numpy as np
import torch
from sklearn.covariance import ShrunkCovariance
from sklearn.linear_model import LogisticRegression

from sonoguide.vocabulary import TARGETS
from sonoguide_trainer.examples import UNLABELLED
from sonoguide_trainer.networks.encoder import APPEARANCE
from sonoguide_trainer.networks.guide import Familiarity
from sonoguide_trainer.tables import Table

_ROOM_FOR_OTHER_SCANNERS = 1.25


@torch.no_grad()
def fit_familiarity(familiarity: Familiarity, training: Table, validation: Table) -> None:
    labelled = training["target"] != UNLABELLED
    appearance, targets = training["features"][labelled, APPEARANCE].double().numpy(), training["target"][labelled]
    for index in range(len(TARGETS)):
        belongs = (targets == index).numpy()
        if belongs.sum() < 2:
            familiarity.likeness.weight[index], familiarity.likeness.bias[index] = 0, -1
            continue
        likeness = LogisticRegression(C=0.5, max_iter=500).fit(appearance, belongs)
        familiarity.likeness.weight[index] = torch.from_numpy(likeness.coef_[0])
        familiarity.likeness.bias[index] = likeness.intercept_[0]

        spread = ShrunkCovariance(shrinkage=0.02).fit(appearance[belongs])
        whitening = np.linalg.cholesky(spread.precision_)
        unseen = validation["features"][validation["target"] == index, APPEARANCE].numpy()
        distances = np.linalg.norm(
            ((unseen if len(unseen) else appearance[belongs]) - spread.location_) @ whitening, axis=1
        )
        limit = _ROOM_FOR_OTHER_SCANNERS * np.quantile(distances, 0.995)
        familiarity.means[index] = torch.from_numpy(spread.location_)
        familiarity.whitening[index] = torch.from_numpy(whitening / limit)
