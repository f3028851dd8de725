"""Erases a real head's landmarks, so that it looks like a cut above the standard plane.

Every real still shows a standard plane. Without this, the encoder would learn that any real image is on the plane, and
would say "hold" above it.
"""

import cv2
import numpy as np
from numpy.random import Generator
from scipy.ndimage import center_of_mass

from sonoguide.arrays import Floats
from sonoguide.imaging.frames import Size
from sonoguide_trainer.augment.painting import blurred, smooth_noise


def erase_head_landmarks(image: Floats, head: Floats, csp: Floats, where: Floats, rng: Generator) -> Floats:
    """Smears the inside of the `head` along its midline, which runs through the `csp`.

    Only the pixels in `where` change. They get new speckle, so that blur does not give the change away.
    """
    centre, front = (np.array(center_of_mass(mask + 1e-9))[::-1] for mask in (head, csp))
    angle = np.arctan2(*(front - centre)[::-1])
    radius = np.sqrt(head.sum() / np.pi)
    inside = np.clip((blurred(head, 0.2 * radius + 0.1) - 0.75) * 7, 0, 1)

    half = max(round(radius * rng.uniform(0.4, 0.8)), 1)
    line = np.zeros((2 * half + 1,) * 2, np.float32)
    reach = half * np.array([np.cos(angle), np.sin(angle)])
    start, end = ((half + side * reach).round().astype(int).tolist() for side in (-1, 1))
    cv2.line(line, start, end, 1.0)
    smeared = cv2.filter2D(image * inside, -1, line) / (cv2.filter2D(inside, -1, line) + 1e-3)

    grains = cv2.GaussianBlur(rng.standard_normal(image.shape, dtype=np.float32), (0, 0), 1.2, sigmaY=0.6)
    roughness = np.median(np.abs(image / (blurred(image, 2) + 0.01) - 1)[head > 0.5])
    rows, columns = np.indices(image.shape)
    aside = (rows - centre[1]) * np.cos(angle) - (columns - centre[0]) * np.sin(angle)
    strength = rng.uniform(0.3, 2) * np.exp(0.4 * smooth_noise(rng, Size(*image.shape[::-1]), 8))
    smeared *= 1 + strength * np.exp(-np.square(aside / rng.uniform(0.7, 1.4)))
    smeared *= 1 + rng.uniform(0.4, 1) * roughness * grains / grains.std()
    return (image + inside * where * (smeared - image)).astype(np.float32)
