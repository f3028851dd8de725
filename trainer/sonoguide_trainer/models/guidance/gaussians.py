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


class CholeskyFactor(nn.Module):
    """Turns unconstrained outputs into a Cholesky factor.

    The diagonal has a floor, because the w of a quaternion near the identity hardly varies.
    """

    units: Tensor
    floors: Tensor
    placing: Tensor
    identity: Tensor

    def __init__(self, units: list[float], floors: list[float], *, learned: bool) -> None:
        super().__init__()
        size = len(units)
        rows, columns = torch.tril_indices(size, size)
        self.inputs = len(rows)
        self._learned = learned
        self.register_buffer("placing", torch.eye(size * size)[rows * size + columns], persistent=False)
        self.register_buffer("identity", torch.eye(size), persistent=False)
        self.register_buffer("units", torch.tensor(units)[:, None], persistent=False)
        self.register_buffer("floors", torch.tensor(floors).diag(), persistent=False)

    def forward(self, free: Tensor) -> Tensor:
        """Returns the lower triangular factor."""
        lower = (free * self._learned @ self.placing).unflatten(-1, self.identity.shape)
        diagonal = nn.functional.softplus(lower + 0.5) * self.identity
        return (0.3 * lower * (1 - self.identity) + diagonal) * self.units + self.floors


def moments_of_mixture(weights: Tensor, parts: Gaussian) -> tuple[Tensor, Tensor]:
    """Returns the mean and covariance of a mixture, whose parts are stacked along the first dimension."""
    mean = (weights[..., None] * parts.mean).sum(0)
    apart = parts.mean - mean
    return mean, (weights[..., None, None] * (parts.covariance + apart[..., :, None] * apart[..., None, :])).sum(0)


def squared_mahalanobis(mean: Tensor, covariance: Tensor, value: Tensor) -> Tensor:
    """Returns the squared Mahalanobis distance of `value` from a Gaussian."""
    apart = (value - mean).double()
    return (apart * torch.linalg.solve(covariance.double(), apart[..., None])[..., 0]).sum(-1)
