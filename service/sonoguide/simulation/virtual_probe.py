"""A probe that turns about a point above the anatomy, for the demo and for practice."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats
from sonoguide.sensors import rotations


class VirtualProbe:
    """A probe that starts 15° to 25° off the plane, with the fetus and the IMU's world frame in any direction."""

    def __init__(self, rng: np.random.Generator) -> None:
        heading = rng.uniform(0, 2 * np.pi)
        degrees = rng.uniform(15, 25)
        self._pose = rotations.from_degrees([degrees * np.cos(heading), rng.uniform(-5, 5), degrees * np.sin(heading)])
        self._start = self._pose
        self._lie = rotations.from_degrees([0, 0, rng.choice([0, 180])])
        self._mirror = rng.choice([-1, 1]) ** np.array([1, 0, 1])
        self._room = Rotation.from_quat(rng.normal(size=4))

    def turn(self, turn: Rotation) -> None:
        """Turns the probe about its own axes."""
        self._pose = self._pose * turn

    def go_back(self) -> None:
        """Puts the probe where it started, over the same fetus."""
        self._pose = self._start

    @property
    def bearing_deg(self) -> float:
        """The angle from the beam to the middle of the anatomy, which is positive towards the image's right."""
        across, _, down = self._pose.as_matrix()[2].tolist()
        return math.degrees(math.atan2(across, down))

    @property
    def seen_as(self) -> Rotation:
        """The pose to render, which includes how the fetus lies."""
        return self._lie * rotations.from_degrees(self._pose.as_rotvec(degrees=True) * self._mirror)

    @property
    def orientation(self) -> Floats:
        """The quaternion that its IMU reads."""
        return rotations.to_quaternion(self._room * self._pose)

    @property
    def to_plane_deg(self) -> Floats:
        """The shortest turn onto the plane, which is the same plane after half a twist."""
        normal = self._pose.as_matrix()[1]
        x, y, z = (normal * np.copysign(1, normal[1])).tolist()
        sine = math.hypot(x, z)
        return np.array([z, 0, -x]) * math.degrees(math.atan2(sine, y)) / max(sine, 1e-12)

    @property
    def distance_deg(self) -> float:
        """The angle between the image and the plane."""
        return float(np.linalg.norm(self.to_plane_deg))
