"""Filters over a window, and connected regions, for masks and for grey levels. A window is rows × columns.

They are OpenCV's, which run several times as fast as SciPy's and load in a tenth of the time.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from sonoguide.arrays import Floats

Mask = NDArray[np.bool_]
Window = int | tuple[int, int]


def mean(values: NDArray[Any], window: Window) -> Floats:
    """Returns the mean of the window around each cell."""
    numbers = values.astype(np.float32, copy=False)
    return np.asarray(cv2.blur(numbers, _ones(window).shape[::-1], borderType=cv2.BORDER_REFLECT))


def erode(values: NDArray[Any], window: Window) -> NDArray[Any]:
    """Returns the minimum of the window around each cell."""
    return _morphed(values, cv2.MORPH_ERODE, window)


def dilate(values: NDArray[Any], window: Window) -> NDArray[Any]:
    """Returns the maximum of the window around each cell."""
    return _morphed(values, cv2.MORPH_DILATE, window)


def opened(values: NDArray[Any], window: Window) -> NDArray[Any]:
    """Removes the peaks that are smaller than the window."""
    return _morphed(values, cv2.MORPH_OPEN, window)


def regions(mask: Mask) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """Returns each cell's region number and each region's area. Region 0 is outside the mask, and has area 0."""
    count, numbers = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    return np.asarray(numbers, np.int32), np.bincount(numbers[mask], minlength=count)


def _morphed(values: NDArray[Any], operation: int, window: Window) -> NDArray[Any]:
    numbers = values.view(np.uint8) if values.dtype == bool else values
    return np.asarray(cv2.morphologyEx(numbers, operation, _ones(window))).view(values.dtype)


def _ones(window: Window) -> NDArray[np.uint8]:
    return np.ones((window, window) if isinstance(window, int) else window, np.uint8)
