"""Splits a screen into panes, which are separate ultrasound images that may each have their own scale."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonoguide.arrays import Pixels
from sonoguide.imaging.crops import Box
from sonoguide.imaging.geometry import Geometry
from sonoguide.messages import Region
from sonoguide.readers.footage import Pane

_MIN_SHARE_INSIDE = 0.9  # a region lies in another if this much of its area does
_MIN_PANE_AREA = 0.15  # as a share of the largest pane's; anything smaller is a thumbnail
_MIN_SHARE_FILLED = 0.6  # a region that other panes fill this much is only a border around them
_SCALE_TOLERANCE = 0.02
_TWO_SCALES = "The file gives two different scales for the same image. Give the pixel size."


class StatedRegion(NamedTuple):
    """A region that shows a two-dimensional image, as the file describes it."""

    region: Region
    geometry: Geometry
    is_tissue: bool  # and not colour flow or the like, which is painted over tissue at the tissue's scale


def find_panes(stated: Sequence[StatedRegion]) -> tuple[Pane, ...]:
    """Returns the regions that are separate images, largest first, each with its scale."""
    ordered = sorted(stated, key=lambda each: (-_area(each.region), not each.is_tissue))
    images = [each for each in ordered if not _is_only_a_border(each, ordered)]
    panes: list[Pane] = []
    for region, geometry, is_tissue in images:
        index = next((i for i, pane in reversed(list(enumerate(panes))) if _contains(pane.region, region)), None)
        if index is None:
            panes.append(Pane(region, geometry))
            continue
        outer = panes[index]
        if not is_tissue and outer.geometry.pixel_size_mm is None and outer.geometry.doubt is None:
            panes[index] = outer._replace(geometry=geometry)
        elif not is_tissue or geometry.pixel_size_mm is None or same_scale(outer.geometry, geometry):
            continue
        elif _contains(region, outer.region):
            panes[index] = outer._replace(geometry=outer.geometry._replace(doubt=_TWO_SCALES))
        else:
            panes[index] = outer._replace(insets=(*outer.insets, region))
            panes.append(Pane(region, geometry))
    kept = [pane for pane in panes if _area(pane.region) >= _MIN_PANE_AREA * _area(panes[0].region)]
    scaled = [pane.geometry for pane in kept if pane.geometry.pixel_size_mm]
    if all(same_scale(scaled[0], geometry) for geometry in scaled):
        return tuple(kept)
    # One pixel size from the user cannot be true of them all.
    return tuple(
        pane._replace(geometry=pane.geometry._replace(overridable=not pane.geometry.pixel_size_mm)) for pane in kept
    )


def same_scale(one: Geometry, other: Geometry) -> bool:
    """Returns whether two geometries have about the same pixel width and height."""
    return all(math.isclose(a, b, rel_tol=_SCALE_TOLERANCE) for a, b in zip(one[:2], other[:2], strict=True))


def most_like(region: Region, panes: Sequence[Pane]) -> Pane:
    """Returns the pane that best matches a region that the user gave."""
    return max(panes, key=lambda pane: _overlap(pane.region, region) / max(_area(pane.region), _area(region)))


def isolate(pixels: Pixels, pane: Pane, panes: Sequence[Pane]) -> Pixels:
    """Returns the frame with the other panes blacked out, so that none is measured at this pane's scale."""
    if len(panes) == 1 and not pane.insets:
        return pixels
    own = Box.of(pixels, pane.region.corners)
    shown = np.zeros_like(pixels)
    own.cut(shown)[:] = own.cut(pixels)
    for inset in pane.insets:
        if (box := Box.of(pixels, inset.corners)) != Box.of(pixels):
            box.cut(shown)[:] = 0
    return shown


def place_of(region: Region, panes: Sequence[Pane]) -> str:
    """Returns words for where a pane is among the others, such as `left` or `upper right`."""
    others = [pane.region for pane in panes if pane.region != region]
    if any(_contains(other, region) for other in others):
        return "inner"
    x = (region.left + region.right) / 2
    y = (region.top + region.bottom) / 2
    row = _side(any(o.bottom < y for o in others), any(o.top > y for o in others), "upper", "lower")
    column = _side(any(o.right < x for o in others), any(o.left > x for o in others), "left", "right")
    return "outer" if any(_contains(region, other) for other in others) else f"{row} {column}".strip() or "middle"


def _side(has_before: bool, has_after: bool, first: str, last: str) -> str:
    return "" if has_before == has_after else last if has_before else first


def _is_only_a_border(outer: StatedRegion, stated: Sequence[StatedRegion]) -> bool:
    inner = {
        each.region
        for each in stated
        if each is not outer and each.is_tissue and each.geometry.pixel_size_mm and _contains(outer.region, each.region)
    }
    if outer.geometry.pixel_size_mm is None:
        return any(_area(region) >= _MIN_PANE_AREA * _area(outer.region) for region in inner)
    apart = [region for region in inner if not any(_contains(other, region) for other in inner - {region})]
    return len(apart) > 1 and sum(map(_area, apart)) >= _MIN_SHARE_FILLED * _area(outer.region)


def _contains(outer: Region, inner: Region) -> bool:
    return _overlap(outer, inner) >= _MIN_SHARE_INSIDE * _area(inner)


def _overlap(one: Region, other: Region) -> float:
    width = min(one.right, other.right) - max(one.left, other.left)
    height = min(one.bottom, other.bottom) - max(one.top, other.top)
    return max(width, 0) * max(height, 0)


def _area(region: Region) -> float:
    return _overlap(region, region)
