"""Turns GuideNet's Gaussians over the gaze into messages. They come in on the crop, and go out on the whole frame."""

import numpy as np
from numpy.random import Generator

from sonoguide.arrays import Floats
from sonoguide.guidance.guidenet import Prediction, drawn
from sonoguide.imaging import frames
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.grid import pixel_centres
from sonoguide.messages import Gaze, GazeCentre, GazeStatus, Include, Point, PointDistribution

_SALIENCY_SIZE = frames.Size(144, 112)


def gaze_of(prediction: Prediction, status: GazeStatus, include: Include, crop: Crop) -> Gaze:
    """Returns the gaze's answer. The centres share the samples by weight, so together they sample the mixture."""
    rng = np.random.default_rng([include.seed, 1]) if include.samples else None
    scale, middle = crop.scale, crop.to_fractions((0, 0)) - 0.5
    weights = prediction.centre_weights.astype(float)
    means = np.vstack([prediction.centre_means, prediction.gaze_mean]) * scale + middle
    covariances = np.vstack([prediction.centre_covariances, [prediction.gaze_covariance]]) * np.outer(scale, scale)
    shares = rng.multinomial(include.samples, weights / weights.sum()) if rng else [0] * len(weights)
    centres = [
        GazeCentre(weight=weight, **vars(_point(means[i], covariances[i], rng, shares[i])))
        for i, weight in sorted(enumerate(weights.tolist()), key=lambda centre: -centre[1])
    ]
    saliency = None
    if include.saliency:
        density = mixture_density(weights, means[:-1], covariances[:-1], _SALIENCY_SIZE)
        saliency = frames.encode_png(np.round(255 * density / max(density.max(), 1e-30)).astype(np.uint8))
    following = _point(means[-1], covariances[-1], rng, include.samples) if status == "ok" else None
    return Gaze(status=status, centres=centres, next=following, saliency=saliency)


def mixture_density(weights: Floats, means: Floats, covariances: Floats, size: frames.Size) -> Floats:
    """Returns a mixture's density at each pixel of an image that covers the frame, from −0.5 to 0.5."""
    x, y = (centres - means[:, axis, None, None].astype(float) for axis, centres in enumerate(pixel_centres(size)))
    (xx, xy), (_, yy) = np.linalg.inv(covariances).transpose(1, 2, 0)[..., None, None] / -2
    peaks = weights / (2 * np.pi * np.sqrt(np.linalg.det(covariances)))
    return np.tensordot(peaks, np.exp(xx * x * x + yy * y * y + 2 * xy * x * y), 1)


def _point(mean: Floats, covariance: Floats, rng: Generator | None, count: int) -> PointDistribution:
    first, *samples = (Point(x=x + 0.5, y=y + 0.5) for x, y in drawn(mean, covariance, rng, count))
    return PointDistribution(mean=first, covariance=covariance.tolist(), samples=samples)
