"""Turns the models' Gaussians into messages, with seeded samples on request.

Positions come in from −0.5 to 0.5 of the crop, and go out as fractions of the frame.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from sonoguide.arrays import Floats
from sonoguide.imaging import frames
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.grid import pixel_centres
from sonoguide.messages import GazeCentre, Include, Point, PointDistribution, Quaternion, RotationDistribution

_SALIENCY_SIZE = frames.Size(144, 112)


class Draws(NamedTuple):
    """How many samples to draw, and the generator to draw them with."""

    number: int
    rng: Generator


def draws_for(include: Include, stream: int) -> Draws | None:
    """Returns the draws that a packet asks for, if any. Each `stream` has its own generator."""
    return Draws(include.samples, np.random.default_rng([include.seed, stream])) if include.samples else None


def rotation(mean: Floats, covariance: Floats, draws: Draws | None) -> RotationDistribution:
    """Returns the message for a Gaussian over a quaternion."""
    return RotationDistribution(
        mean=_quaternion(*mean.tolist()),
        covariance=covariance.tolist(),
        samples=[_quaternion(*sample) for sample in _drawn(mean, covariance, draws)],
    )


def point(mean: Floats, covariance: Floats, draws: Draws | None) -> PointDistribution:
    """Returns the message for a Gaussian over a position."""
    return PointDistribution(
        mean=_point(*mean.tolist()),
        covariance=covariance.tolist(),
        samples=[_point(*sample) for sample in _drawn(mean, covariance, draws)],
    )


def in_frame(crop: Crop, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """Moves a Gaussian from the crop to the whole frame. Positions in both run from −0.5 to 0.5."""
    scale, middle, squared_scale = _placing(crop)
    return mean * scale + middle, covariance * squared_scale


@lru_cache(1024)  # a scan keeps its crop
def _placing(crop: Crop) -> tuple[Floats, Floats, Floats]:
    return crop.scale, crop.to_fractions((0, 0)) - 0.5, np.outer(crop.scale, crop.scale)


def centres(weights: Floats, means: Floats, covariances: Floats, draws: Draws | None) -> list[GazeCentre]:
    """Returns the gaze centres, heaviest first. Draws are shared by weight, so together they sample the mixture."""
    shares = draws.rng.multinomial(draws.number, weights.astype(float) / weights.astype(float).sum()) if draws else ()
    return [
        GazeCentre(weight=weight, **vars(point(means[i], covariances[i], draws and Draws(shares[i], draws.rng))))
        for i, weight in sorted(enumerate(weights.tolist()), key=lambda centre: -centre[1])
    ]


def mixture_density(weights: Floats, means: Floats, covariances: Floats, size: frames.Size) -> Floats:
    """Returns a mixture's density at each pixel of an image that covers the frame."""
    x, y = (centres - means[:, axis, None, None].astype(float) for axis, centres in enumerate(pixel_centres(size)))
    (xx, xy), (_, yy) = np.linalg.inv(covariances).transpose(1, 2, 0)[..., None, None] / -2
    peaks = weights / (2 * np.pi * np.sqrt(np.linalg.det(covariances)))
    return np.tensordot(peaks, np.exp(xx * x * x + yy * y * y + 2 * xy * x * y), 1)


def saliency_png(weights: Floats, means: Floats, covariances: Floats) -> bytes:
    """Returns the mixture's density as a grey PNG."""
    density = mixture_density(weights, means, covariances, _SALIENCY_SIZE)
    return frames.encode_png(np.round(255 * density / max(density.max(), 1e-30)).astype(np.uint8))


def _drawn(mean: Floats, covariance: Floats, draws: Draws | None) -> list[list[float]]:
    return draws.rng.multivariate_normal(mean, covariance, draws.number, method="cholesky").tolist() if draws else []


def _quaternion(w: float, x: float, y: float, z: float) -> Quaternion:
    length = math.hypot(w, x, y, z)
    return Quaternion(w=w / length, x=x / length, y=y / length, z=z / length)


def _point(x: float, y: float) -> Point:
    return Point(x=x + 0.5, y=y + 0.5)
