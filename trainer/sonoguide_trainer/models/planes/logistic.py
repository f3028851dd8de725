"""Fits the logistic head that chooses among the first training's planes and `unknown`."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from sonoguide_trainer.models.planes.network import Descriptors

Logistic = Float[Tensor, "labels width_and_bias"]

_ITERATIONS = 150


def fit_logistic(descriptors: Descriptors, allowed: Bool[Tensor, "batch labels"], decay: float) -> Logistic:
    """Returns the head's weights and biases.

    Any of a row's `allowed` labels counts as right. Rare labels weigh more, so that none is lost to a commoner
    neighbour.
    """
    mean = descriptors.mean(0)
    spread = descriptors.std(0) + 0.3 * descriptors.std(0).mean()
    inputs = torch.nn.functional.pad((descriptors - mean) / spread, (0, 1), value=1)
    counts = (allowed & (allowed.sum(1, keepdim=True) == 1)).sum(0).clamp(min=1)
    row_weights = (allowed / counts**0.5).sum(1) / allowed.sum(1) ** 2
    weights = torch.zeros(allowed.shape[1], inputs.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        errors = -(inputs @ weights.T).log_softmax(1).masked_fill(~allowed, -torch.inf).logsumexp(1)
        total = errors @ row_weights / row_weights.sum() + decay * weights[:, :-1].square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    slopes = weights.detach()[:, :-1] / spread
    return torch.cat([slopes, weights.detach()[:, -1:] - slopes @ mean[:, None]], dim=1)
