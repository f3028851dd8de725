"""From the landmark model's masks to outlines and a head circumference."""

from typing import NamedTuple

import numpy as np
from contourpy import contour_generator
from scipy import ndimage
from scipy.special import ellipe

from sonoguide.messages import Landmarks, Outline, Point
from sonoguide.views import View
from sonoguide.vocabulary import LANDMARKS, Floats, Pixels

_LEAST_AREA = {"head": 0.01, "csp": 0.0002, "ventricle": 0.0002}  # as a share of the view
_MOST_UNSEEN = 0.15  # of the head's ellipse, beyond the frame or the sector
_MOST_MISFIT = 0.04  # of the outline from its ellipse, as a share of the radius
_OUTLINE_POINTS = 64


class Look(NamedTuple):
    """What the landmark model saw, and its probabilities for each of LANDMARKS."""

    view: View
    frame: Pixels
    masks: Floats


class Ellipse(NamedTuple):
    points: Floats
    circumference: float
    misfit: float


def closer_view(look: Look) -> View | None:
    outline = _largest_outline(look, "head")
    closer = None if outline is None else look.view.around_head(outline)
    return closer if closer and closer.kept.area else None


def combined(first: Look, second: Look) -> Look:
    """The mean of both, on the second's grid."""
    shape = np.array(second.frame.shape)
    corners = (first.view.from_pixels(np.reshape(second.view.window, (2, 2)))[:, ::-1] + 0.5) * first.frame.shape
    zoom = (corners[1] - corners[0]) / shape
    earlier = [
        ndimage.affine_transform(mask, zoom, corners[0] + zoom / 2 - 0.5, tuple(shape), order=1, mode="grid-constant")
        for mask in first.masks
    ]
    return second._replace(masks=(second.masks + earlier) / 2)


def find_landmarks(look: Look, mm_per_pixel: tuple[float, float] | None) -> Landmarks:
    found = {name: outline for name in LANDMARKS if (outline := _largest_outline(look, name)) is not None}
    if "head" not in found:
        return Landmarks(outlines=[], missing=list(LANDMARKS))
    seen, circumference = found["head"][_in_frame(look, found["head"])], None
    ellipse = fit_ellipse(seen)
    if ellipse is not None and ellipse.misfit <= _MOST_MISFIT:
        found["head"] = ellipse.points
        unseen = ~(_in_frame(look, ellipse.points) & _in_sector(look, ellipse.points))
        if mm_per_pixel and unseen.mean() <= _MOST_UNSEEN and (in_mm := fit_ellipse(seen * mm_per_pixel)):
            circumference = in_mm.circumference
    return Landmarks(
        outlines=[Outline(name=name, points=_points(outline, look.view)) for name, outline in found.items()],
        missing=[name for name in LANDMARKS if name not in found],
        head_circumference_mm=circumference,
    )


def fit_ellipse(points: Floats) -> Ellipse | None:
    """The least-squares conic through the points, if it is an ellipse."""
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
    major, minor = values**-0.5
    angles = np.linspace(0, 2 * np.pi, _OUTLINE_POINTS, endpoint=False)
    radii = np.sqrt((((centred - centre) @ shape) * (centred - centre)).sum(axis=1))
    return Ellipse(
        np.stack([major * np.cos(angles), minor * np.sin(angles)], axis=1) @ axes.T + centre + points.mean(axis=0),
        float(4 * major * ellipe(1 - (minor / major) ** 2)),
        float(np.sqrt(np.mean((radii - 1) ** 2))),
    )


def _largest_outline(look: Look, name: str) -> Floats | None:
    """In the frame's pixels."""
    mask = look.masks[LANDMARKS.index(name)]
    regions, _ = ndimage.label(mask > 0.5)
    areas = np.bincount(regions.ravel())[1:]
    if areas.max(initial=0) < _LEAST_AREA[name] * mask.size:
        return None
    alone = np.where(ndimage.binary_dilation(regions == areas.argmax() + 1), mask, 0)
    lines = contour_generator(z=np.pad(alone, 1), line_type="Separate").lines(0.5)  # padded so that they close
    return look.view.to_pixels((max(map(np.asarray, lines), key=np.size)[:-1] - 0.5) / mask.shape[::-1] - 0.5)


def _in_frame(look: Look, points: Floats) -> np.ndarray:
    kept, margin = look.view.kept, np.divide(look.view.window.size, look.frame.shape[::-1])
    return ((points > kept[:2] + margin) & (points < kept[2:] - margin)).all(axis=1)


def _in_sector(look: Look, points: Floats) -> np.ndarray:
    """The model draws a whole ellipse even where the scanner shows nothing."""
    cells = (look.view.from_pixels(points)[:, ::-1] + 0.5) * look.frame.shape - 0.5
    return ndimage.map_coordinates(ndimage.maximum_filter(look.frame, 7), cells.T, order=0) > 3


def _points(outline: Floats, view: View) -> list[Point]:
    thinned = outline[:: max(len(outline) // _OUTLINE_POINTS, 1)].clip(0, view.frame)
    return [Point(x=x, y=y) for x, y in thinned.round(1).tolist()]
