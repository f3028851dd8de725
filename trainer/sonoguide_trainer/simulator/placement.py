"""The probe's position relative to the anatomy, and the true pose and advice that follow from it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats
from sonoguide.sensors import rotations
from sonoguide.simulation.phantom import PROBE_DEPTH


@dataclass(frozen=True)
class Placement:
    """The orientation and pivot of a probe, in the anatomy's frame."""

    axes: Floats  # probe frame to anatomy frame; a reflection when the fetus is mirrored
    pivot: Floats  # the point that the probe turns about, in the anatomy frame

    @classmethod
    def on_plane(cls, rng: Generator, depth: float) -> "Placement":
        """Returns a random placement on the standard plane.

        The fetus usually lies across the beam, as experts arrange.
        """
        lie = rng.uniform(-180, 180) if rng.random() < 0.12 else rng.normal(0, 12)
        mirror = rng.choice([-1, 1], 3, p=[0.5, 0.5])
        mirror[2] = -1 if rng.random() < 0.25 else 1  # upside down, the volume's shadows fall the wrong way
        axes = mirror[:, None] * rotations.from_degrees([0, lie, 0]).as_matrix()
        return cls(axes, -depth * axes[:, 2])

    @classmethod
    def at(cls, pose: Rotation) -> "Placement":
        """Returns the placement of the service's virtual probe, when it is turned by `pose` away from the plane."""
        return cls(pose.as_matrix(), np.array([0, 0, -PROBE_DEPTH]))

    def turned(self, turn: Rotation) -> "Placement":
        """Returns the placement after the probe turns about its own axes."""
        return Placement(self.axes @ turn.as_matrix(), self.pivot)

    def slid(self, shift: Floats) -> "Placement":
        """Returns the placement after the probe slides along its own axes."""
        return Placement(self.axes, self.pivot + self.axes @ shift)

    def after_fetus_turns(self, turn: Rotation) -> "Placement":
        """Returns the placement after the fetus turns and the probe stays still."""
        return Placement(turn.as_matrix() @ self.axes, turn.apply(self.pivot))

    def seen_from_probe(self, point: Floats) -> Floats:
        """Converts a point from the anatomy's frame to the probe's."""
        return (point - self.pivot) @ self.axes

    @property
    def centre(self) -> Floats:
        """Returns the anatomy's centre, in the probe's frame."""
        return -self.pivot @ self.axes

    @property
    def side(self) -> float:
        """Returns +1 if the feet lie towards the probe's +y, and −1 if not. No single frame shows which."""
        return 1.0 if self.axes[1, 1] >= 0 else -1.0

    @property
    def elevation_deg(self) -> float:
        """Returns how far towards the feet the image cuts the anatomy, as a tilt at the usual depth."""
        return float(np.degrees(np.arcsin(np.clip(-self.side * self.centre[1] / PROBE_DEPTH, -1, 1))))

    @property
    def nod_deg(self) -> float:
        """Returns how much lower the image cuts the back of the anatomy than its front."""
        return float(-np.degrees(np.arcsin(np.clip(self.side * self.axes[0, 1], -1, 1))))

    @property
    def distance_deg(self) -> float:
        """Returns the angle from the standard plane."""
        return float(np.hypot(self.elevation_deg, self.nod_deg))

    @property
    def facing(self) -> Floats:
        """Returns the direction from the anatomy's front to its back, in the image."""
        direction = self.axes[0, [0, 2]]
        return direction / (np.linalg.norm(direction) + 1e-9)

    @property
    def to_target(self) -> Rotation:
        """Returns the turn that aims the beam at the anatomy, and comes as near the plane as a turn alone can."""
        beam = self.centre / np.linalg.norm(self.centre)
        normal = self.side * self.axes[1]
        normal = normal - (normal @ beam) * beam
        normal /= np.linalg.norm(normal)
        return Rotation.from_matrix(np.stack([np.cross(normal, beam), normal, beam], axis=1))


def off_plane(rng: Generator, degrees: float) -> Rotation:
    """Returns a turn away from the plane: a random mix of tilt and twist of that size, with some rock."""
    heading = rng.uniform(0, 2 * np.pi)
    return rotations.from_degrees([degrees * np.cos(heading), rng.normal(0, 6), degrees * np.sin(heading)])
