"""GuideNet's input and output tensors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from sonoguide.anatomy import Target
from sonoguide.arrays import Floats
from sonoguide.messages import Include, Quaternion, RotationDistribution
from sonoguide.releases.manifest import Manifest
from sonoguide.sensors import quaternions


def target_input(target: Target, targets: Sequence[Target]) -> Floats:
    """Returns the target as a one-hot vector. A target that the release lacks is all zeros, and is never familiar."""
    return np.array([name == target for name in targets], dtype=np.float32)


def turn_input(turn: Floats | None) -> Floats:
    """Returns the quaternion of the turn since the last step, and a flag for whether it is known."""
    return np.array([*quaternions.NO_TURN, 0] if turn is None else [*turn, 1], dtype=np.float32)


def gaze_input(gaze: Floats | None) -> Floats:
    """Returns the gaze position from −0.5 to 0.5, and a flag for whether it is known."""
    return np.array([0, 0, 0] if gaze is None else [*(gaze - 0.5), 1], dtype=np.float32)


def blank_inputs(manifest: Manifest) -> dict[str, Floats]:
    """Returns every input of a step but the frame, for an image that is part of no scan."""
    size = manifest.preparation.gaze_map_size
    return {
        "target": np.zeros(len(manifest.contract.targets), np.float32),
        "turn": turn_input(None),
        "gaze": gaze_input(None),
        "state": np.zeros(manifest.guidance.state_size, np.float32),
    } | ({"gaze_map": np.zeros(size[::-1], np.float32)} if size else {})


class Prediction(NamedTuple):
    """GuideNet's outputs for one step."""

    familiarity: Floats  # the higher, the more the imagery is like the target's training data
    distance_deg: Floats
    remaining_deg: Floats  # the tilt and twist still needed, from the whole scan so far
    side_confidence: Floats
    to_target_mean: Floats
    to_target_covariance: Floats
    next_step_mean: Floats
    next_step_covariance: Floats
    gaze_mean: Floats
    gaze_covariance: Floats
    centre_weights: Floats
    centre_means: Floats
    centre_covariances: Floats
    next_state: Floats


def rotations_of(prediction: Prediction, include: Include) -> list[RotationDistribution]:
    """Returns the messages for `to_target` and `next_step`."""
    rng = np.random.default_rng([include.seed, 0]) if include.samples else None
    messages = []
    for mean, covariance in (
        (prediction.to_target_mean, prediction.to_target_covariance),
        (prediction.next_step_mean, prediction.next_step_covariance),
    ):
        units = ([part / math.hypot(*each) for part in each] for each in drawn(mean, covariance, rng, include.samples))
        first, *samples = (Quaternion(w=w, x=x, y=y, z=z) for w, x, y, z in units)
        messages.append(RotationDistribution(mean=first, covariance=covariance.tolist(), samples=samples))
    return messages


def drawn(mean: Floats, covariance: Floats, rng: Generator | None, count: int) -> list[list[float]]:
    """Returns a Gaussian's mean, followed by `count` samples of it."""
    samples = rng.multivariate_normal(mean, covariance, count, method="cholesky").tolist() if rng else []
    return [mean.tolist(), *samples]
