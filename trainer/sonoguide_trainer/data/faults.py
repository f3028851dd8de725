"""What goes wrong in an acquisition: blur, shadow, lost contact and bad gain."""

import numpy as np
from numpy.random import Generator

from sonoguide.frames import Size
from sonoguide.vocabulary import Floats
from sonoguide_trainer.data.looks import blurred, fractions, shadow

FAULTS = ("blur", "shadow", "contact", "gain")


def spoil(image: Floats, fault: str, severity: float, rng: Generator) -> Floats:
    """`severity` runs from 0, no change, to 1, hardly usable."""
    size = Size(image.shape[1], image.shape[0])
    if fault == "blur":
        return blurred(image, 0.01 + severity * size.width / 40)
    if fault == "shadow":
        darkness = min(0.4 + severity, 0.97) * min(severity * 10, 1)
        return image * shadow(rng, size, width=0.04 + 0.2 * severity, darkness=darkness, spread=0.22)
    if fault == "contact":
        x, _ = fractions(size)
        return image * np.clip((rng.choice([-1, 1]) * x + 0.6 - 0.8 * severity) * 10, 0.04, 1).astype(np.float32)
    return np.clip(image * 6 ** (severity * float(rng.choice([-1.3, 1]))), 0, 1)
