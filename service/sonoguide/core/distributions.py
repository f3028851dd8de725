"""Turns the models' Gaussians into messages, with seeded samples on request.

Positions come in from −0.5 to 0.5, and go out as fractions of the frame.
"""

import numpy as np
from numpy.random import Generator

from sonoguide import frames
from sonoguide.messages import GazeCentre, Point, PointDistribution, Quaternion, RotationDistribution
from sonoguide.views import View
from sonoguide.vocabulary import Floats

_SALIENCY_SIZE = frames.Size(144, 112)


def rotation(mean: Floats, covariance: Floats, draws: int, rng: Generator) -> RotationDistribution:
    return RotationDistribution(
        mean=_quaternion(mean),
        covariance=covariance.tolist(),
        samples=[_quaternion(sample) for sample in _draw(mean, covariance, draws, rng)],
    )


def point(mean: Floats, covariance: Floats, draws: int, rng: Generator) -> PointDistribution:
    return PointDistribution(
        mean=_point(mean),
        covariance=covariance.tolist(),
        samples=[_point(sample) for sample in _draw(mean, covariance, draws, rng)],
    )


def in_frame(view: View, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """From the models' view to the whole frame. Both run from −0.5 to 0.5."""
    return view.to_fractions(mean) - 0.5, covariance * np.outer(view.scale, view.scale)


def centres(weights: Floats, means: Floats, covariances: Floats, draws: int, rng: Generator) -> list[GazeCentre]:
    """The draws are shared out by weight, so that all the centres' samples together are a sample of the mixture."""
    shares = rng.multinomial(draws, weights.astype(float) / weights.astype(float).sum())
    return [
        GazeCentre(weight=float(weights[i]), **dict(point(means[i], covariances[i], int(shares[i]), rng)))
        for i in np.argsort(-weights, kind="stable")
    ]


def mixture_density(weights: Floats, means: Floats, covariances: Floats, size: frames.Size) -> Floats:
    """A mixture's density at the centre of each pixel of an image that covers the frame."""
    x, y = ((np.arange(length) + 0.5) / length - 0.5 for length in size)
    offsets = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2) - means[:, None]
    squared = ((offsets @ np.linalg.inv(covariances)) * offsets).sum(axis=-1)
    peaks = weights / (2 * np.pi * np.sqrt(np.linalg.det(covariances)))
    return (peaks @ np.exp(-squared / 2)).reshape(size.height, size.width)


def saliency_png(weights: Floats, means: Floats, covariances: Floats) -> bytes:
    density = mixture_density(weights, means, covariances, _SALIENCY_SIZE)
    return frames.encode_png(np.round(255 * density / max(density.max(), 1e-30)).astype(np.uint8))


def _draw(mean: Floats, covariance: Floats, draws: int, rng: Generator) -> Floats:
    if draws == 0:
        return np.empty((0, len(mean)))
    return rng.multivariate_normal(mean, covariance, draws, method="cholesky")


def _quaternion(wxyz: Floats) -> Quaternion:
    w, x, y, z = (wxyz / np.linalg.norm(wxyz.astype(float))).tolist()
    return Quaternion(w=w, x=x, y=y, z=z)


def _point(centred: Floats) -> Point:
    x, y = centred.tolist()
    return Point(x=x + 0.5, y=y + 0.5)
