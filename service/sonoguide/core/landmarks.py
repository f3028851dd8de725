"""From the landmark model's masks to outlines and a head circumference."""

from dataclasses import dataclass

import numpy as np
from contourpy import contour_generator
from scipy import ndimage
from scipy.special import ellipe

from sonoguide.frames import Size
from sonoguide.messages import Landmarks, Outline, Point
from sonoguide.vocabulary import LANDMARKS, Floats

_LEAST_AREA = {"head": 0.01, "csp": 0.0002, "ventricle": 0.0002}  # as a share of the frame
_MOST_CUT_OFF = 0.12  # of the outline, by the frame's edge
_MOST_MISFIT = 0.04  # of the outline from its ellipse, as a share of the radius


@dataclass(frozen=True)
class Ellipse:
    circumference: float
    misfit: float


def find_landmarks(masks: Floats, frame: Size, mm_per_pixel: float | None) -> Landmarks:
    """`masks` holds a probability for each of LANDMARKS, at any resolution."""
    found = {
        name: outline
        for name, mask in zip(LANDMARKS, masks, strict=True)
        if (outline := _largest_outline(mask, _LEAST_AREA[name])) is not None
    }
    if "head" not in found:
        return Landmarks(outlines=[], missing=list(LANDMARKS))
    circumference = None
    if mm_per_pixel is not None:
        cut_off = (np.abs(found["head"] - 0.5) * masks.shape[:0:-1] > np.divide(masks.shape[:0:-1], 2) - 0.6).any(
            axis=1
        )
        if cut_off.mean() <= _MOST_CUT_OFF:
            ellipse = fit_ellipse(found["head"][~cut_off] * frame)
            if ellipse is not None and ellipse.misfit <= _MOST_MISFIT:
                circumference = ellipse.circumference * mm_per_pixel
    return Landmarks(
        outlines=[
            Outline(name=name, points=[Point(x=x, y=y) for x, y in _thinned(outline * frame).round(1).tolist()])
            for name, outline in found.items()
        ],
        missing=[name for name in LANDMARKS if name not in found],
        head_circumference_mm=circumference,
    )


def fit_ellipse(points: Floats) -> Ellipse | None:
    """The least-squares conic through the points, if it is an ellipse."""
    centred = points - points.mean(axis=0)
    x, y = centred.T
    (a, b, c, *linear), *_ = np.linalg.lstsq(np.stack([x * x, x * y, y * y, x, y], axis=1), np.ones_like(x))
    shape = np.array([[a, b / 2], [b / 2, c]])
    if np.linalg.eigvalsh(shape)[0] <= 0:
        return None
    centre = np.linalg.solve(-2 * shape, linear)
    shape /= 1 + centre @ shape @ centre
    major, minor = np.linalg.eigvalsh(shape) ** -0.5
    radii = np.sqrt((((centred - centre) @ shape) * (centred - centre)).sum(axis=1))
    return Ellipse(float(4 * major * ellipe(1 - (minor / major) ** 2)), float(np.sqrt(np.mean((radii - 1) ** 2))))


def _largest_outline(mask: Floats, least_area: float) -> Floats | None:
    """In fractions of the frame."""
    regions, _ = ndimage.label(mask > 0.5)
    areas = np.bincount(regions.ravel())[1:]
    if areas.max(initial=0) < least_area * mask.size:
        return None
    alone = np.where(ndimage.binary_dilation(regions == areas.argmax() + 1), mask, 0)
    lines = contour_generator(z=np.pad(alone, 1), line_type="Separate").lines(0.5)  # padded so that they close
    return (max(map(np.asarray, lines), key=np.size)[:-1] - 0.5) / mask.shape[::-1]


def _thinned(outline: Floats) -> Floats:
    return outline[:: max(len(outline) // 64, 1)]
