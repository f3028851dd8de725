"""DICOM stills and cines. Only the tags below are read: the rest may be malformed, and are patient data."""

import logging
import warnings
from collections.abc import Iterator
from itertools import accumulate
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom.dataset import Dataset

from sonoguide.errors import InvalidInput
from sonoguide.messages import Region, Setup
from sonoguide.readers import dicom_pixels
from sonoguide.readers.footage import Footage, TimedFrame, check_extent, damaged

# pydicom quotes the values that it dislikes.
logging.getLogger("pydicom").disabled = True
logging.getLogger("pydicom").setLevel(logging.CRITICAL)
warnings.filterwarnings("ignore", module="pydicom")

_IMAGE_PIXEL_GROUP = [
    *range(0x0028_0002, 0x0028_0012),
    *range(0x0028_0100, 0x0028_0104),
    *range(0x0028_1101, 0x0028_1224),
]
_TAGS = [*_IMAGE_PIXEL_GROUP, *map(pydicom.tag.Tag, ("FrameTime", "FrameTimeVector", "SequenceOfUltrasoundRegions"))]
_PICTURE = 1  # a region's spatial format, and its unit
_CENTIMETRES = 3


def recognises(start: bytes) -> bool:
    """Old scanners write no preamble, and begin with a tag of group 2 or 8."""
    return start[128:132] == b"DICM" or (
        start[:2] in (b"\x02\0", b"\x08\0") and start[3:4] == b"\0" and len(start) > 200
    )


def read(file: BinaryIO) -> Footage:
    if pydicom.uid.DeflatedExplicitVRLittleEndian.encode() in file.read(1024):  # pydicom would inflate all of it
        raise InvalidInput("bad_clip", "The DICOM file's transfer syntax, deflate, is not supported.")
    file.seek(0)
    with dicom_pixels.refusing_damage():
        tags = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=_TAGS)
        if "Rows" not in tags:
            raise InvalidInput("bad_clip", "The DICOM file holds no image, or is cut off.")
        count = int(tags.get("NumberOfFrames") or 1)
        check_extent(tags.Columns, tags.Rows, count)
        times_us = _times_us(tags, count)
        region, scale = _picture_region(tags)
        check_extent(tags.Columns, tags.Rows, count, times_us[-1] / 1e6 if times_us else 0)
    return Footage(
        _timed(dicom_pixels.read_frames(file, tags, count), times_us, count), count, Setup(region=region), scale
    )


def _timed(frames: Iterator[TimedFrame], times_us: list[int] | None, count: int) -> Iterator[TimedFrame]:
    for index in range(count):
        if (frame := next(frames, None)) is None:
            raise damaged("DICOM file")
        yield times_us[index] if times_us else frame[0], frame[1]


def _times_us(tags: Dataset, count: int) -> list[int] | None:
    """The vector holds the time since the frame before; some scanners leave out its leading zero."""
    vector = np.atleast_1d(np.array(tags.get("FrameTimeVector") or [], dtype=float))
    if len(vector) >= count - 1 > 0 and vector.any():
        intervals_ms = vector[1:count] if len(vector) >= count else vector
    else:
        intervals_ms = np.full(count - 1, float(tags.get("FrameTime") or 0))
    if not (intervals_ms >= 0).all() or not intervals_ms.any():
        return None
    return [round(1000 * time) for time in accumulate(intervals_ms.tolist(), initial=0)]


def _picture_region(tags: Dataset) -> tuple[Region | None, tuple[float, float] | None]:
    """The largest 2D region, and its own scale."""
    found: list[tuple[Region, tuple[float, float] | None]] = []
    for item in tags.get("SequenceOfUltrasoundRegions") or []:
        corners = [item.get(f"RegionLocation{name}") for name in ("MinX0", "MinY0", "MaxX1", "MaxY1")]
        if item.get("RegionSpatialFormat") != _PICTURE or None in corners:
            continue
        left, top, right, bottom = (np.add(corners, [0, 0, 1, 1]) / ([tags.Columns, tags.Rows] * 2)).clip(0, 1).tolist()
        x, y = (
            10
            * abs(item.get(f"PhysicalDelta{axis}") or 0)
            * (item.get(f"PhysicalUnits{axis}Direction") == _CENTIMETRES)
            for axis in "XY"
        )
        if left < right and top < bottom:
            scale = (x, y) if 0 < x <= 10 and 0 < y <= 10 else None
            found.append((Region(left=left, top=top, right=right, bottom=bottom), scale))
    if not found:
        return None, None
    return max(found, key=lambda pair: (pair[0].right - pair[0].left) * (pair[0].bottom - pair[0].top))
