"""One labelled frame, which is what the image models train on."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from jaxtyping import Bool, Float
from numpy.random import Generator

from sonoguide.arrays import Floats, Pixels
from sonoguide_trainer.augment.faults import add_fault
from sonoguide_trainer.augment.painting import to_floats, to_pixels
from sonoguide_trainer.augment.still_cache import Layers
from sonoguide_trainer.labels import FAULTS, LANDMARKS, PLANES, TARGETS
from sonoguide_trainer.recipe.sampling import FrameSampling

UNLABELLED = -1
NO_TARGET = len(TARGETS)


class Origin(IntEnum):
    """Where a frame's pixels came from."""

    REAL = 0
    VOLUME = 1
    GENERATED = 2


def one_of(*labels: str) -> Bool[np.ndarray, " planes"]:
    """Returns a mask over PLANES that allows only these labels."""
    return np.isin(PLANES, labels)


def _unknown(*shape: int) -> Floats:
    return np.full(shape, np.nan, dtype=np.float32)


@dataclass
class Example:
    """A frame and its labels. NaN marks a label that is not known."""

    frame: Pixels
    masks: Layers
    coordinates: Float[np.ndarray, "2 rows columns"]  # each pixel's place along the anatomy, and above the plane
    planes: Bool[np.ndarray, " planes"] = field(default_factory=lambda: one_of(*PLANES))  # the planes that it may be
    origin: Origin = Origin.GENERATED
    target: int = UNLABELLED  # the index of the target to which this imagery is familiar
    pose_deg: Float[np.ndarray, "2"] = field(default_factory=lambda: _unknown(2))
    pose_slack_deg: float = 0.0
    distance_deg: float = np.nan  # all that a recording tells of the pose
    facing: Float[np.ndarray, "2"] = field(default_factory=lambda: _unknown(2))
    # The centre, and two places to look at.
    points: Float[np.ndarray, "3 2"] = field(default_factory=lambda: _unknown(3, 2))
    faults: Float[np.ndarray, " faults"] = field(default_factory=lambda: np.zeros(len(FAULTS), dtype=np.float32))
    upside_down: float = np.nan
    # 1 for a landmark that has no mask, but that the frame's plane is defined by.
    implied: Float[np.ndarray, " landmarks"] = field(default_factory=lambda: _unknown(len(LANDMARKS)))
    early: float = np.nan  # whether the fetus is too young to have its inner landmarks
    other_mode: float = 0.0  # whether it is a screen of Doppler, M-mode or a 3D rendering

    @classmethod
    def unlabelled(cls, frame: Pixels) -> "Example":
        """Returns an example whose labels are all unknown, and which has no fault."""
        return cls(frame, masks=_unknown(len(LANDMARKS), *frame.shape), coordinates=_unknown(2, *frame.shape))

    @property
    def plane(self) -> int:
        """Returns the index of its plane, or UNLABELLED if several are allowed."""
        return int(self.planes.argmax()) if self.planes.sum() == 1 else UNLABELLED

    def clear_pose(self) -> None:
        """Marks its target and pose as unknown."""
        self.target = UNLABELLED
        self.pose_deg[:] = self.facing[:] = self.coordinates[:] = np.nan

    def add_fault(self, sampling: FrameSampling, rng: Generator) -> None:
        """Adds a random fault. The frame keeps its plane, unless the fault leaves almost nothing to see."""
        fault = sampling.fault_odds.choose(rng)
        severity = rng.uniform(0.25, 0.75 if rng.random() < sampling.mild_fault else 1)
        self.frame = to_pixels(add_fault(to_floats(self.frame), fault, severity, rng))
        self.faults[FAULTS.index(fault)] = max(severity, self.faults[FAULTS.index(fault)])
        self.implied[:] = np.nan
        if severity > 0.6:
            self.clear_pose()
        if severity > 0.8:
            self.planes = self.planes | one_of(PLANES[-1])

    def flip_vertically(self) -> None:
        """Turns the frame and its labels upside down."""
        self.frame = self.frame[::-1].copy()
        self.masks = self.masks[:, ::-1].copy()
        self.coordinates = self.coordinates[:, ::-1].copy()
        self.points[:, 1] *= -1
        self.facing[1] *= -1
        self.upside_down = 1 - self.upside_down
