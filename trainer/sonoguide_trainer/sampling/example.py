"""One labelled frame for the image models."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from jaxtyping import Bool, Float
from numpy.random import Generator

from sonoguide.arrays import Floats, Pixels
from sonoguide_trainer.augment.faults import spoil
from sonoguide_trainer.augment.painting import to_floats, to_pixels
from sonoguide_trainer.augment.still_cache import Layers
from sonoguide_trainer.labels import FAULTS, LANDMARKS, PLANES, TARGETS
from sonoguide_trainer.recipe.sampling import FrameSampling

UNLABELLED = -1
NO_TARGET = len(TARGETS)


class Origin(IntEnum):
    REAL = 0
    VOLUME = 1
    GENERATED = 2


def one_of(*labels: str) -> Bool[np.ndarray, " planes"]:
    return np.isin(PLANES, labels)


def _unknown(*shape: int) -> Floats:
    return np.full(shape, np.nan, dtype=np.float32)


@dataclass
class Example:
    """A frame and whatever is known of it. NaN marks what is not."""

    frame: Pixels
    masks: Layers
    coordinates: Float[np.ndarray, "2 rows columns"]  # of each pixel in the anatomy: along it, and above the plane
    planes: Bool[np.ndarray, " planes"] = field(default_factory=lambda: one_of(*PLANES))  # it is one of these
    origin: Origin = Origin.GENERATED
    target: int = UNLABELLED  # whose guidance should know this imagery
    pose_deg: Float[np.ndarray, "2"] = field(default_factory=lambda: _unknown(2))
    pose_slack_deg: float = 0.0
    distance_deg: float = np.nan  # all that a recording tells of the pose
    facing: Float[np.ndarray, "2"] = field(default_factory=lambda: _unknown(2))
    points: Float[np.ndarray, "3 2"] = field(default_factory=lambda: _unknown(3, 2))  # the centre, and two to look at
    faults: Float[np.ndarray, " faults"] = field(default_factory=lambda: np.zeros(len(FAULTS), dtype=np.float32))
    upside_down: float = np.nan

    @classmethod
    def unlabelled(cls, frame: Pixels) -> "Example":
        return cls(frame, masks=_unknown(len(LANDMARKS), *frame.shape), coordinates=_unknown(2, *frame.shape))

    @property
    def plane(self) -> int:
        return int(self.planes.argmax()) if self.planes.sum() == 1 else UNLABELLED

    def forget_pose(self) -> None:
        self.target = UNLABELLED
        self.pose_deg[:] = self.facing[:] = self.coordinates[:] = np.nan

    def spoil(self, sampling: FrameSampling, rng: Generator) -> None:
        """Gives it a fault. A poor image of a plane is still of that plane, until next to nothing is left."""
        fault = sampling.fault_odds.choose(rng)
        severity = rng.uniform(0.25, 0.75 if rng.random() < sampling.mild_fault else 1)
        self.frame = to_pixels(spoil(to_floats(self.frame), fault, severity, rng))
        self.faults[FAULTS.index(fault)] = max(severity, self.faults[FAULTS.index(fault)])
        if severity > 0.6:
            self.forget_pose()
        if severity > 0.8:
            self.planes = self.planes | one_of(PLANES[-1])

    def turn_over(self) -> None:
        """Mirrors it top to bottom."""
        self.frame = self.frame[::-1].copy()
        self.masks = self.masks[:, ::-1].copy()
        self.coordinates = self.coordinates[:, ::-1].copy()
        self.points[:, 1] *= -1
        self.facing[1] *= -1
        self.upside_down = 1 - self.upside_down
