"""Small image operations for augmentation. An image here is float32, from 0 to 1."""

import cv2
import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.frames import Size
from sonoguide.imaging.grid import pixel_centres

Image = Float[np.ndarray, "rows columns"]


def size_of(image: np.ndarray) -> Size:
    """Returns an image's width and height."""
    return Size(image.shape[-1], image.shape[-2])


def to_pixels(image: Floats) -> Pixels:
    """Converts an image to 8 bits."""
    return (np.clip(image, 0, 1) * 255 + 0.5).astype(np.uint8)


def to_floats(pixels: np.ndarray) -> Floats:
    """Converts 8-bit pixels to an image from 0 to 1."""
    return pixels.astype(np.float32) / 255


def blurred(image: Image, sigma: float, sigma_down: float = 0) -> Image:
    """Returns the image under a Gaussian blur. `sigma_down` is the vertical sigma, if that differs."""
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma, sigmaY=sigma_down), dtype=np.float32)


def resized(image: Floats, size: Size, interpolation: int = cv2.INTER_LINEAR) -> Floats:
    """Returns the image stretched to `size`."""
    return np.asarray(cv2.resize(image, size, interpolation=interpolation), dtype=np.float32)


def smooth_noise(rng: Generator, size: Size, cells: int) -> Image:
    """Returns noise of about unit variance that changes `cells` times across the image."""
    return resized(rng.standard_normal((cells, cells + 1), dtype=np.float32), size, cv2.INTER_CUBIC)


def shadow(rng: Generator, size: Size, *, width: float, darkness: float, spread: float = 0.35) -> Image:
    """Returns a multiplier that darkens a wedge along the beam, as bone or lost contact does."""
    x, y = pixel_centres(size)
    ray = x / (1 + y * rng.uniform(0, 1)) - rng.uniform(-spread, spread)
    onset = np.clip((y - rng.uniform(-0.7, -0.05)) * 10, 0, 1)
    return (1 - darkness * onset * np.exp(-np.square(np.minimum(np.square(ray / width), 4)))).astype(np.float32)
