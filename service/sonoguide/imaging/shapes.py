"""Fits an ellipse or a bone's shaft to an outline, as a sonographer's calipers would."""

from typing import NamedTuple

import numpy as np

from sonoguide.arrays import Points

ELLIPSE_POINTS = 64


class Ellipse(NamedTuple):
    """An ellipse, given by its centre and two radius vectors."""

    centre: Points
    long_radius: Points  # from the centre to one end of that axis
    short_radius: Points
    misfit: float = 0.0  # of the outline, as a share of the radius

    @classmethod
    def on_axes(cls, ends: Points) -> "Ellipse":
        """Returns the ellipse through four points: the two ends of one axis, then those of the other."""
        radii = sorted((ends[1::2] - ends[::2]) / 2, key=np.linalg.norm, reverse=True)
        return cls(ends.mean(axis=0), radii[0], radii[1])

    @property
    def points(self) -> Points:
        """Points all around the ellipse."""
        angles = np.linspace(0, 2 * np.pi, ELLIPSE_POINTS, endpoint=False)[:, None]
        return self.centre + np.cos(angles) * self.long_radius + np.sin(angles) * self.short_radius

    @property
    def long_axis(self) -> Points:
        """The two ends of the long axis."""
        return np.array([self.centre - self.long_radius, self.centre + self.long_radius])

    @property
    def short_axis(self) -> Points:
        """The two ends of the short axis."""
        return np.array([self.centre - self.short_radius, self.centre + self.short_radius])

    @property
    def area(self) -> float:
        """The area inside it."""
        return float(np.pi * abs(np.linalg.det([self.long_radius, self.short_radius])))

    def contains(self, other: "Ellipse") -> bool:
        """Returns whether another ellipse lies wholly inside this one."""
        in_radii = (other.points - self.centre) @ np.linalg.inv([self.long_radius, self.short_radius])
        return bool(np.linalg.norm(in_radii, axis=1).max() <= 1)

    @property
    def perimeter(self) -> float:
        """The perimeter by Ramanujan's second formula, which is right to a millionth for any head or abdomen."""
        major, minor = np.linalg.norm([self.long_radius, self.short_radius], axis=1)
        flatness = 3 * ((major - minor) / (major + minor)) ** 2
        return float(np.pi * (major + minor) * (1 + flatness / (10 + np.sqrt(4 - flatness))))


def fit_ellipse(points: Points) -> Ellipse | None:
    """Fits a conic to the points by least squares. Returns None if that is not an ellipse."""
    if len(points) < 8:
        return None
    centred = points - points.mean(axis=0)
    x, y = centred.T
    (a, b, c, *linear), *_ = np.linalg.lstsq(np.stack([x * x, x * y, y * y, x, y], axis=1), np.ones_like(x))
    shape = np.array([[a, b / 2], [b / 2, c]])
    if np.linalg.eigvalsh(shape)[0] <= 0:
        return None
    centre = np.linalg.solve(-2 * shape, linear)
    shape /= 1 + centre @ shape @ centre
    values, axes = np.linalg.eigh(shape)
    long_radius, short_radius = axes.T * values[:, None] ** -0.5
    radii = np.sqrt((((centred - centre) @ shape) * (centred - centre)).sum(axis=1))
    return Ellipse(centre + points.mean(axis=0), long_radius, short_radius, float(np.sqrt(np.mean((radii - 1) ** 2))))


class Shaft(NamedTuple):
    """A long bone, given by its two ends."""

    ends: Points
    slenderness: float  # its length over its mean width

    @property
    def slope_deg(self) -> float:
        """The angle from horizontal, from 0° to 90°."""
        across, down = np.abs(self.ends[1] - self.ends[0])
        return float(np.degrees(np.arctan2(down, across)))


def fit_shaft(outline: Points) -> Shaft:
    """Finds the two ends of a long, closed outline. Each is the middle of a tip, moved out to where the tip ends."""
    centre = outline.mean(axis=0)
    direction = np.linalg.svd(outline - centre, full_matrices=False).Vh[0]
    along = (outline - centre) @ direction
    length = np.ptp(along)
    ends = []
    for extreme in (along.min(), along.max()):
        middle = outline[abs(along - extreme) <= 0.02 * length].mean(axis=0)
        ends.append(middle + (extreme - (middle - centre) @ direction) * direction)
    x, y = outline.T
    area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    return Shaft(np.array(ends), float(length**2 / max(area, 1e-9)))
