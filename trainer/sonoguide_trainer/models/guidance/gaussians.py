"""Multivariate Gaussians, as GuideNet predicts them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Gaussian(NamedTuple):
    """A Gaussian, given by its mean and the Cholesky factor of its covariance."""

    mean: Tensor
    factor: Tensor  # lower triangular

    @property
    def covariance(self) -> Tensor:
        """Returns the covariance matrix."""
        return self.factor @ self.factor.transpose(-1, -2)

    def log_density(self, value: Tensor) -> Tensor:
        """Returns the logarithm of the density at `value`."""
        whitened = torch.linalg.solve_triangular(self.factor, (value - self.mean)[..., None], upper=False)[..., 0]
        log_volume = self.factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return -whitened.square().sum(-1) / 2 - log_volume - self.mean.shape[-1] * math.log(2 * math.pi) / 2


class CholeskyFactors(nn.Module):
    """Turns unconstrained outputs into the Cholesky factors of several Gaussians, with a row of `units` for each.

    The diagonal has a floor, because the w of a quaternion near the identity hardly varies.
    """

    on_diagonal: Tensor
    units: Tensor
    floors: Tensor
    placing: Tensor

    def __init__(self, units: list[list[float]], floors: list[list[float]], *, learned: bool) -> None:
        super().__init__()
        self._size = size = len(units[0])
        self._learned = learned
        rows, columns = torch.tril_indices(size, size)
        on_diagonal = rows == columns
        self.register_buffer("on_diagonal", on_diagonal, persistent=False)
        self.register_buffer("units", torch.tensor(units)[:, rows] * torch.where(on_diagonal, 1, 0.3), persistent=False)
        self.register_buffer("floors", torch.tensor(floors)[:, rows] * on_diagonal, persistent=False)
        self.register_buffer("placing", torch.eye(size * size)[rows * size + columns], persistent=False)

    def forward(self, free: Tensor) -> Tensor:
        """Maps … × Gaussians × entries to the lower triangular factors."""
        free = free if self._learned else 0 * free
        entries = torch.where(self.on_diagonal, nn.functional.softplus(free + 0.5), free) * self.units + self.floors
        return (entries @ self.placing).unflatten(-1, (self._size, self._size))


def moments_of_mixture(weights: Tensor, parts: Gaussian, dim: int) -> tuple[Tensor, Tensor]:
    """Returns the mean and covariance of a mixture, whose parts lie along `dim`. `weights` multiply the means."""
    mean = (weights * parts.mean).sum(dim, keepdim=True)
    # With its offset from the mean as one more column, a factor gives the part's second moment about that mean.
    factors = torch.cat([parts.factor, (parts.mean - mean)[..., None]], dim=-1)
    return mean.squeeze(dim), (weights[..., None] * (factors @ factors.transpose(-1, -2))).sum(dim)


def squared_mahalanobis(mean: Tensor, covariance: Tensor, value: Tensor) -> Tensor:
    """Returns the squared Mahalanobis distance of `value` from a Gaussian."""
    apart = (value - mean).double()
    return (apart * torch.linalg.solve(covariance.double(), apart[..., None])[..., 0]).sum(-1)
