"""Reads where a DICOM file's images lie on its screen, their scale, and whether that scale can be trusted."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import SecondaryCaptureImageStorage
from scipy import ndimage

from sonoguide.arrays import Pixels
from sonoguide.errors import TooLarge
from sonoguide.imaging.crops import Box
from sonoguide.imaging.geometry import CHANGING_SCALE, MAX_PIXEL_MM, Geometry
from sonoguide.imaging.screen import read_screen
from sonoguide.messages import Region
from sonoguide.readers.dicom.print_resolution import is_print_resolution
from sonoguide.readers.footage import Pane
from sonoguide.readers.panes import StatedRegion, find_panes, same_scale

GEOMETRY_TAGS = (
    "SequenceOfUltrasoundRegions",
    "PixelSpacing",
    "ImagerPixelSpacing",
    "PixelAspectRatio",
    "PixelSpacingCalibrationType",
    "ConversionType",
    "SharedFunctionalGroupsSequence",
    "PerFrameFunctionalGroupsSequence",
)
MAX_OVERRUN_PIXELS = 8  # scanners' own regions reach a little past the image

RESIZED = "The file's scale does not fit its image, which was resized or cropped afterwards. Give the pixel size."
_DISAGREEING = "The file's PixelSpacing and its ultrasound region give different scales. Give the pixel size."
_PLACEHOLDER = "The file's PixelSpacing is 1 mm, which converters write when they know none. Give the pixel size."
_PRINT_RESOLUTION = (
    "The file's PixelSpacing is only a picture's dots per inch, which converters write when they know no scale. "
    "Give the pixel size."
)

_MAX_REGIONS = 32
_PICTURE = 1  # a region's spatial format
_TISSUE = (None, 0, 1)  # its data type
_CENTIMETRES = 3
_MAX_SHARE_OUTSIDE = 0.08  # of an image's echoes, beyond all the regions


def read_geometry(
    tags: Dataset, otherwise: Geometry, first_frame: Callable[[], Pixels]
) -> tuple[Geometry, tuple[Pane, ...]]:
    """Returns the whole frame's geometry, and the panes. `otherwise` is used where the tags state no geometry."""
    whole = _whole_frame(tags) or otherwise
    items = [item for item in next(_all_values(tags, "SequenceOfUltrasoundRegions"), []) if _box(item).area]
    if len(items) > _MAX_REGIONS:
        raise TooLarge("clip_too_large", f"A DICOM file may have at most {_MAX_REGIONS} ultrasound regions.")
    pictures = [item for item in items if item.get("RegionSpatialFormat") == _PICTURE]
    if not pictures:
        return whole, ()
    scales = [scale for scale in map(_scale, pictures) if scale]
    frame = Box(0, 0, tags.Columns, tags.Rows)
    boxes = list(map(_box, items))
    if _regions_overrun(list(map(_box, pictures)), frame) or _echoes_overrun(boxes, frame, first_frame):
        return _without_regions(whole, scales), ()

    stated = [
        StatedRegion(
            _region(_box(item), frame), _scale(item) or _unscaled(whole, scales), item.get("RegionDataType") in _TISSUE
        )
        for item in pictures
        if _box(item).within(frame).area
    ]
    panes = find_panes(stated)
    if whole.doubt == CHANGING_SCALE:
        return whole, tuple(pane._replace(geometry=whole) for pane in panes)
    if whole.pixel_size_mm and scales and not _agrees(whole, scales):
        return whole, tuple(pane._replace(geometry=pane.geometry._replace(doubt=_DISAGREEING)) for pane in panes)
    return whole, panes


def _whole_frame(tags: Dataset) -> Geometry | None:
    pairs = {_pair(value) for value in _all_values(tags, "PixelSpacing")} - {None}
    spacings = [
        Geometry(pair[1], pair[0], "PixelSpacing")  # rows come first
        for pair in pairs or {_pair(tags.get("ImagerPixelSpacing"))}
        if pair and pair != (1, 1) and max(pair) <= MAX_PIXEL_MM
    ]
    regions = [[*map(_scale, items)] for items in _all_values(tags, "SequenceOfUltrasoundRegions")]
    if not all(same_scale(spacings[0], each) for each in spacings) or any(each != regions[0] for each in regions):
        return Geometry(doubt=CHANGING_SCALE, overridable=False)
    if spacings and not _is_print_resolution(tags, spacings[0]):
        return min(spacings)
    doubt = _PRINT_RESOLUTION if spacings else _PLACEHOLDER if (1, 1) in pairs else None
    unscaled = Geometry(doubt=doubt, is_placeholder=doubt is not None)
    if spacings and spacings[0].aspect != 1:
        return unscaled._replace(pixel_width=spacings[0].aspect, source="aspect ratio")
    if ratio := _pair(tags.get("PixelAspectRatio")):
        return unscaled._replace(pixel_width=ratio[1], pixel_height=ratio[0], source="aspect ratio")
    return unscaled if doubt else None


def _is_print_resolution(tags: Dataset, spacing: Geometry) -> bool:
    if tags.get("PixelSpacingCalibrationType"):  # someone calibrated it
        return False
    is_converted = "ConversionType" in tags or str(tags.get("SOPClassUID")).startswith(SecondaryCaptureImageStorage)
    return all(is_print_resolution(mm, is_converted=is_converted) for mm in spacing[:2])


def _all_values(tags: Dataset, keyword: str) -> Iterator[Any]:
    """Yields a tag's values from the top level, and from the functional groups of an enhanced image."""
    holders = [tags]
    for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in tags.get(name) or []:
            holders += [group, *islice(group.get("PixelMeasuresSequence") or [], 1)]
    return (value for holder in holders if (value := _value(holder, keyword)))


def _value(holder: Dataset, keyword: str) -> Any:
    try:
        return holder.get(keyword)
    except ValueError:  # such as a decimal comma
        return None


def _pair(value: Any) -> tuple[float, float] | None:
    try:
        first, second = np.broadcast_to(np.array(value, float), 2).tolist()
    except (TypeError, ValueError):
        return None
    return (first, second) if 0 < first < np.inf and 0 < second < np.inf else None


def _box(item: Dataset) -> Box:
    corners = [item.get(f"RegionLocation{name}") for name in ("MinX0", "MinY0", "MaxX1", "MaxY1")]
    return Box(0, 0, 0, 0) if None in corners else Box(*np.add(corners, [0, 0, 1, 1]).tolist())


def _region(box: Box, frame: Box) -> Region:
    left, top, right, bottom = np.divide(box.within(frame), frame.size * 2).tolist()
    return Region(left=left, top=top, right=right, bottom=bottom)


def _scale(item: Dataset) -> Geometry | None:
    if any(item.get(f"PhysicalUnits{axis}Direction") != _CENTIMETRES for axis in "XY"):
        return None
    size = _pair([10 * abs(item.get(f"PhysicalDelta{axis}") or 0) for axis in "XY"])
    return Geometry(*size, "ultrasound region") if size and max(size) <= MAX_PIXEL_MM else None


def _unscaled(whole: Geometry, scales: list[Geometry]) -> Geometry:
    """Returns the geometry of a region that states no scale. If others do, PixelSpacing is likely one of theirs."""
    return Geometry(whole.aspect, 1, "aspect ratio") if scales else whole


def _agrees(spacing: Geometry, scales: list[Geometry]) -> bool:
    """Returns whether PixelSpacing is some region's scale. Some programs copy the centimetres without converting."""
    as_centimetres = Geometry(10 * spacing.pixel_width, 10 * spacing.pixel_height)
    return any(same_scale(scale, spacing) or same_scale(scale, as_centimetres) for scale in scales)


def _without_regions(whole: Geometry, scales: list[Geometry]) -> Geometry:
    """Returns the geometry of a resized image. Its PixelSpacing may be as old as its regions, so it is in doubt."""
    shape = scales[0] if scales and whole.source == "assumed" else whole
    return shape._replace(doubt=RESIZED, is_placeholder=False) if scales or whole.pixel_size_mm else whole


def _regions_overrun(boxes: list[Box], frame: Box) -> bool:
    """Returns whether a region reaches past the image, which was then either shrunk or cropped."""
    return any(max(box.right - frame.right, box.bottom - frame.bottom) > MAX_OVERRUN_PIXELS for box in boxes)


def _echoes_overrun(boxes: list[Box], frame: Box, first_frame: Callable[[], Pixels]) -> bool:
    """Returns whether the echoes reach past the regions, to the right and below, as in an enlarged image."""
    right = max(box.right for box in boxes)
    bottom = max(box.bottom for box in boxes)
    if min(frame.right - right, frame.bottom - bottom) <= MAX_OVERRUN_PIXELS:
        return False
    patches, _ = ndimage.label(read_screen(first_frame()).echoes)
    rows, columns = np.ceil(np.divide((bottom, right), frame.size[::-1]) * patches.shape).astype(int)
    within = patches[:rows, :columns]
    image = np.isin(patches, within[within > 0])
    return bool(image.sum() - np.count_nonzero(within) > _MAX_SHARE_OUTSIDE * image.sum())
