"""Adds an acquisition fault to an image: a shadow, lost contact, blur or wrong gain."""

import numpy as np
from numpy.random import Generator

from sonoguide.imaging.grid import pixel_centres
from sonoguide_trainer.augment.painting import Image, blurred, shadow, size_of

ADDED_FAULTS = ("shadow", "blur", "too_bright", "too_dark")


def add_fault(image: Image, fault: str, severity: float, rng: Generator) -> Image:
    """Returns the image with one of ADDED_FAULTS. `severity` runs from 0 (no change) to 1 (hardly usable)."""
    size = size_of(image)
    if fault == "blur":
        sigma = 0.01 + severity**1.5 * size.width / 40
        return blurred(image, sigma, sigma * rng.choice([1, rng.uniform(0.3, 1)], p=[0.75, 0.25]))
    if fault == "shadow" and rng.random() < 0.25:  # one end of the probe is off the skin
        x, _ = pixel_centres(size)
        return image * np.clip((rng.choice([-1, 1]) * x + 0.45 - 0.6 * severity) * 12, 0.04, 1).astype(np.float32)
    if fault == "shadow":
        darkness = min(0.5 + severity * rng.uniform(0.6, 1.2), 0.99) * min(severity * 10, 1)
        return image * shadow(rng, size, width=0.04 + 0.16 * severity, darkness=darkness, spread=0.22)
    sign = 1 if fault == "too_bright" else -1
    if rng.random() < 0.2:  # gain acts before the logarithm, so on some scanners it shifts the greys
        return np.clip(
            image * 2.5 ** (sign * severity) + (0.3 if sign > 0 else -0.15) * severity * (image > 0.01), 0, 1
        )
    return np.clip(image * 7 ** (sign * severity), 0, 1)
