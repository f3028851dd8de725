"""The continual-learning paper's measures of how much a classifier forgets when it learns new classes."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from sonoguide_trainer.models.planes.distillation import pr_aucs

Answers = Float[Tensor, "images classes"]  # probabilities, the old classes first
Truth = Int[Tensor, " images"]


def forgetting(before: Answers, after: Answers, truth: Truth, old: int) -> dict[str, float]:
    """Compares the answers before and after the second stage. The first `old` classes are the first stage's.

    "Own task" scores each stage's classes among themselves. "All competing" scores them together, as the service must.
    """
    is_old = truth < old
    classes = int(truth.max()) + 1
    was = _accuracy(before[is_old], truth[is_old])
    among_old = after[is_old, :old] / after[is_old, :old].sum(1, keepdim=True).clamp(min=1e-30)
    areas = pr_aucs(before[is_old, :old], truth[is_old])
    return {
        "first stage accuracy": was,
        "AccDiff, own task": _accuracy(before[is_old, :old], truth[is_old]) - _accuracy(among_old, truth[is_old]),
        "AUCDiff, own task": (areas - pr_aucs(among_old, truth[is_old])).mean().item(),
        "new accuracy, own task": _accuracy(after[~is_old, old:classes], truth[~is_old] - old),
        "AccDiff, all competing": was - _accuracy(after[is_old], truth[is_old]),
        "AUCDiff, all competing": (areas - pr_aucs(after, truth)[:old]).mean().item(),
        "new accuracy, all competing": _accuracy(after[~is_old], truth[~is_old]),
    }


def _accuracy(answers: Answers, truth: Truth) -> float:
    """Returns the mean of the classes' accuracies."""
    right = (answers.argmax(1) == truth).float()
    return torch.stack([right[truth == each].mean() for each in truth.unique()]).mean().item()
