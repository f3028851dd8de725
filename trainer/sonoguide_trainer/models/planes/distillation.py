"""The continual-learning paper's loss, and its measure of how difficult a class is."""

import torch
from sklearn.metrics import average_precision_score
from torch import Tensor, nn

from sonoguide_trainer.models.runner import Losses

_TEMPERATURE = 3.0
_LAMBDA = 0.5


def distillation_losses(logits: Tensor, truth: Tensor, old_logits: Tensor, old_pr_aucs: Tensor) -> Losses:
    """Returns the class and distillation losses.

    The old classes come first in `logits`. Each one's term is weighted by the inverse of its PR-AUC.
    """
    weights = 1 / old_pr_aucs.clamp(min=0.05)
    teacher = (old_logits / _TEMPERATURE).softmax(1)
    student = (logits[:, : old_logits.shape[1]] / _TEMPERATURE).log_softmax(1)
    return {
        "class": _LAMBDA * nn.functional.cross_entropy(logits, truth),
        "distillation": (1 - _LAMBDA) * -(weights / weights.mean() * teacher * student).sum(1).mean(),
    }


def stand_in_loss(logits: Tensor, old_logits: Tensor) -> Tensor:
    """Returns the distillation loss on samples of the old classes' Gaussians, with the new classes competing.

    Nothing in the paper's loss holds a new logit down on an old image. Without this term, the new classes take every
    image.
    """
    return -(old_logits.softmax(1) * logits.log_softmax(1)[:, : old_logits.shape[1]]).sum(1).mean()


def pr_aucs(probabilities: Tensor, truth: Tensor) -> Tensor:
    """Returns each class's PR-AUC against all others, or 1 for a class with no case."""
    return torch.tensor(
        [
            float(average_precision_score(truth == index, column)) if (truth == index).any() else 1.0
            for index, column in enumerate(probabilities.T)
        ]
    )
