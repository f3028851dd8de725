"""Varies a real thigh. Few stills show both femurs or the far one, which would pass for a forearm or a rib."""

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide_trainer.augment.painting import Image, blurred

_MIN_LENGTH = 12  # pixels


def vary_thigh(image: Image, femur: Image, rng: Generator) -> tuple[Image, Image]:
    """Returns the image and its femur's mask, with that bone bowed as the far femur is, or with the far thigh added."""
    rows, columns = np.nonzero(femur > 0.4)
    if not len(columns) or (length := np.ptp(columns)) < _MIN_LENGTH:
        return image, femur
    y, x = np.indices(image.shape, np.float32)
    along = (x - (columns.min() + columns.max()) / 2) / (length / 2)  # from −1 to 1 over the bone
    course = np.polyval(np.polyfit(columns, rows, 1), x)
    sag = rng.uniform(0.03, 0.11) * length * np.cos(along.clip(-2, 2) * np.pi / 2)

    def sampled(source: Image, down: np.ndarray) -> Image:
        return np.asarray(cv2.remap(source, np.asarray(x), down.astype(np.float32), cv2.INTER_LINEAR))

    if rng.random() < 0.4:
        bowed = y - sag * np.exp(-np.square((y - course) / length))
        return sampled(image, bowed), sampled(femur, bowed)
    # The other thigh is a mirror image of this one, and the two may part towards the knees.
    gap = length * rng.uniform(0.45, 0.9) * (1 + rng.uniform(-0.3, 0.3) * along.clip(-1, 1))
    below = y - course - gap - sag
    thigh = blurred(sampled(image, course - below), rng.uniform(0.4, 1.2), 0.4) * rng.uniform(0.55, 1)
    share = np.clip((1.25 - abs(along)) * 4, 0, 1) * np.clip((0.27 - abs(below) / length) * 8, 0, 1)
    return (image + share * (thigh - image)).astype(np.float32), femur
