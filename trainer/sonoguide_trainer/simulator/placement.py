"""Where a probe is, relative to the anatomy, and the true answers that follow from it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats
from sonoguide.sensors import rotations
from sonoguide.simulation.phantom import PROBE_DEPTH


@dataclass(frozen=True)
class Placement:
    axes: Floats  # probe frame to anatomy frame; a reflection when the fetus is mirrored
    pivot: Floats  # the point that the probe turns about, in the anatomy frame

    @classmethod
    def on_plane(cls, rng: Generator, depth: float) -> "Placement":
        """The fetus lies any way round, though most often across the beam, as sonographers arrange."""
        lie = rng.uniform(-180, 180) if rng.random() < 0.12 else rng.normal(0, 12)
        mirror = rng.choice([-1, 1], 3, p=[0.5, 0.5])
        mirror[2] = -1 if rng.random() < 0.25 else 1  # upside down, the volume's shadows fall the wrong way
        axes = mirror[:, None] * rotations.from_degrees([0, lie, 0]).as_matrix()
        return cls(axes, -depth * axes[:, 2])

    def turned(self, turn: Rotation) -> "Placement":
        return Placement(self.axes @ turn.as_matrix(), self.pivot)

    def slid(self, shift: Floats) -> "Placement":
        return Placement(self.axes, self.pivot + self.axes @ shift)

    def after_fetus_turns(self, turn: Rotation) -> "Placement":
        return Placement(turn.as_matrix() @ self.axes, turn.apply(self.pivot))

    def seen_from_probe(self, point: Floats) -> Floats:
        return (point - self.pivot) @ self.axes

    @property
    def centre(self) -> Floats:
        return -self.pivot @ self.axes

    @property
    def side(self) -> float:
        """+1 when the feet lie towards the probe's +y, else −1. No single frame shows which."""
        return 1.0 if self.axes[1, 1] >= 0 else -1.0

    @property
    def elevation_deg(self) -> float:
        """How far towards the feet the image cuts the anatomy, as a tilt at the usual depth."""
        return float(np.degrees(np.arcsin(np.clip(-self.side * self.centre[1] / PROBE_DEPTH, -1, 1))))

    @property
    def nod_deg(self) -> float:
        """How much lower the image cuts the back of the anatomy than its front."""
        return float(-np.degrees(np.arcsin(np.clip(self.side * self.axes[0, 1], -1, 1))))

    @property
    def distance_deg(self) -> float:
        return float(np.hypot(self.elevation_deg, self.nod_deg))

    @property
    def facing(self) -> Floats:
        """The direction from front to back in the image."""
        direction = self.axes[0, [0, 2]]
        return direction / (np.linalg.norm(direction) + 1e-9)

    @property
    def to_target(self) -> Rotation:
        """The turn that aims the beam at the anatomy and comes as near the plane as turning alone can."""
        beam = self.centre / np.linalg.norm(self.centre)
        normal = self.side * self.axes[1]
        normal = normal - (normal @ beam) * beam
        normal /= np.linalg.norm(normal)
        return Rotation.from_matrix(np.stack([np.cross(normal, beam), normal, beam], axis=1))


def off_plane(rng: Generator, degrees: float) -> Rotation:
    """A tilt and twist of that size in a random mix, with some rock."""
    heading = rng.uniform(0, 2 * np.pi)
    return rotations.from_degrees([degrees * np.cos(heading), rng.normal(0, 6), degrees * np.sin(heading)])
