"""Renders one virtual fetus on one virtual scanner.

A few volumes must stand for every fetus, so a scene blends, stretches and warps them. It also replaces their
surroundings and speckle, which would give the pose away.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.anatomy import ANATOMIES
from sonoguide.anatomy.records import Vector
from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_positions
from sonoguide_trainer.augment.painting import blurred, resized, smooth_noise
from sonoguide_trainer.augment.scanner_styles import ScannerStyle
from sonoguide_trainer.augment.still_cache import StillCache
from sonoguide_trainer.simulator.placement import Placement
from sonoguide_trainer.simulator.volumes import Volume, phantom_volume

_WARP_WAVES = 6
_WARP_AMPLITUDE = (0.022, 0.013, 0.022)  # less across the plane, where it would falsify the label
_PHANTOM_BRAIN = 0.15
_COARSE = 8  # pixels between the points at which the warp is computed


@dataclass(frozen=True)
class Slice:
    """A rendered frame, and where each of its pixels lies in the anatomy."""

    pixels: Pixels
    points: Floats  # the anatomy-frame position of each pixel


class Scene:
    """A volume with random changes and a scanner's style, which stay the same for a whole scan."""

    def __init__(self, volume: Volume, peers: Sequence[Volume], still_cache: StillCache, rng: Generator) -> None:
        self.volume = volume
        self._size = still_cache.size
        self.depth = rng.uniform(1.15, 1.75)
        width = np.exp(rng.uniform(np.log(2.3), np.log(4.1)))
        self._field = np.array([width, width / rng.uniform(1.15, 1.5)])
        self._middle = np.array([0, self.depth + rng.normal(0, 0.05) * self._field[1]])

        partners = [peer for peer in peers if peer is not volume and (peer.target, peer.real) == (volume.target, True)]
        blends = volume.real and partners and rng.random() < 0.4
        self._partner = partners[rng.integers(len(partners))] if blends else None
        self._partner_share = np.clip(rng.uniform(0.1, 0.5) + 0.3 * smooth_noise(rng, self._size, 3), 0, 1)
        self._stretch = np.exp(rng.normal(0, (0.03, 0.07, 0.07)))
        self._waves = rng.normal(0, 2.2, (3, _WARP_WAVES))
        self._phases = rng.uniform(0, 2 * np.pi, _WARP_WAVES)
        self._amplitudes = rng.normal(0, _WARP_AMPLITUDE, (_WARP_WAVES, 3)) * (1 if volume.real else 0.4)

        self._surroundings = still_cache.surroundings(rng)
        margin = rng.uniform(1.08, 1.4) if rng.random() < 0.75 else 9
        self._margin = margin + 0.06 * smooth_noise(rng, self._size, 4)
        # Fetuses differ most in how much of the inside shows, so its contrast varies apart from the outline's.
        self._inner_gain = np.exp(rng.normal(-0.1, 0.3) + rng.uniform(0, 0.35) * smooth_noise(rng, self._size, 5))
        self._inner_haze = np.clip(rng.uniform(-0.5, 0.6) + 0.4 * smooth_noise(rng, self._size, 4), 0, 1)
        self._style = ScannerStyle.draw(rng, self._size, sector_chance=0.55, max_speckle=0.28 if volume.real else 0.4)

        # A modern scanner shows a darker, smoother and crisper head than these volumes do, as every real still is.
        self._is_modern = volume.real and ANATOMIES[volume.target].has_midline and rng.random() < 0.5
        if self._is_modern:
            self._amplitudes *= 0.6
            self._inner_gain = self._inner_gain**0.5
            self._inner_haze = 0.5 * self._inner_haze
            self._style = ScannerStyle.draw(rng, self._size, sector_chance=0.55, max_speckle=0.1)
        self._crispness = np.clip(rng.uniform(-0.15, 0.35) + 0.1 * smooth_noise(rng, self._size, 4), 0, 1)
        self._smoothing = rng.uniform(0.05, 0.25)
        self._gamma = rng.uniform(1, 1.8)

    @property
    def has_sector(self) -> bool:
        """Returns whether the sector's outline shows which way the beam runs."""
        sector = self._style.sector
        return sector is not None and bool(sector[len(sector) // 8].sum() < 0.85 * sector[-len(sector) // 3].sum())

    def render(self, placement: Placement, rng: Generator) -> Slice:
        """Returns the frame that a probe sees from `placement`."""
        points = self._points(placement)
        image = self.volume.sample(points)
        if self._partner is not None:
            other = self._partner.sample(points)
            image = np.where(np.minimum(image, other) > 0, image + self._partner_share * (other - image), image)
        from_centre = self.from_centre(points)
        inner = np.clip((0.9 - from_centre) * 6, 0, 1)
        hazy = image + self._inner_haze * (blurred(image, 3) - image)
        if self._is_modern:  # the phantom's lines stand in for the anatomy that the volume blurs
            lines = blurred(phantom_volume(self.volume.target).sample(points), 0.6) / _PHANTOM_BRAIN
            hazy *= np.where(from_centre < 0.85, lines, 1) ** self._crispness
        image = np.where(image < 0, 0.25 * self._surroundings, image + inner * (hazy * self._inner_gain - image))
        # Measured in the image, so that the size of what is kept says little about the height of the cut.
        outside = np.clip((from_centre - 0.5 * max(from_centre.min(), 0) ** 2 - self._margin) * 6 + 0.5, 0, 1)
        image += outside * (self._surroundings - image)
        if self._is_modern:
            image = (image / (np.quantile(image[::4, ::4], 0.995) + 1e-3)).clip(0, 1.2).astype(np.float32)
            image = 0.85 * cv2.bilateralFilter(image, 5, self._smoothing, 1.5) ** self._gamma
        return Slice(self._style.apply(image.astype(np.float32), rng), points)

    def from_centre(self, points: Floats) -> Floats:
        """Returns each point's distance from the anatomy's centre, scaled to be 1 on its surface."""
        return ellipsoid_distance(points, self.volume.radii)

    def landmark_centres(self, placement: Placement) -> Floats:
        """Returns the landmarks in the anatomy's frame.

        Of a pair it takes the deeper, as the skull hides the nearer.
        """
        deeper = np.array([1, 1, np.sign(placement.axes[2, 2])])
        return np.array(
            [
                np.array([*part.centre[:2], abs(part.centre[2])]) * deeper if part.paired else part.centre
                for part in self.volume.landmarks
            ]
        )

    def in_image(self, placement: Placement, points: Floats) -> Floats:
        """Projects points from the anatomy's frame into the image, from −0.5 to 0.5."""
        unwarped = (points - self._warp(points)) / self._stretch
        return (placement.seen_from_probe(unwarped)[..., [0, 2]] - self._middle) / self._field

    def _points(self, placement: Placement) -> Floats:
        across = placement.axes[:, 0]
        down = placement.axes[:, 2]
        middle = placement.pivot + self._middle[1] * down
        to_anatomy = np.array([self._field[0] * across, self._field[1] * down, middle] * self._stretch, np.float32)

        def plane(size: Size) -> Floats:
            return (_pixel_grid(size) @ to_anatomy).reshape(size.height, size.width, 3)

        coarse = Size(self._size.width // _COARSE, self._size.height // _COARSE)
        return plane(self._size) + resized(self._warp(plane(coarse)).astype(np.float32), self._size)

    def _warp(self, points: Floats) -> Floats:
        return np.sin(points @ self._waves + self._phases) @ self._amplitudes


def ellipsoid_distance(offsets: Floats, radii: Vector) -> Floats:
    """Returns each offset's length, scaled to be 1 on the ellipsoid with these radii."""
    return np.sqrt(np.square(offsets) @ np.array(radii, dtype=np.float32) ** -2)


@cache
def _pixel_grid(size: Size) -> Floats:
    """Returns x, y and 1 for each pixel."""
    return np.pad(pixel_positions(size), ((0, 0), (0, 1)), constant_values=1)
