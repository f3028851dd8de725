"""Reads DICOM stills and cines. It parses only the tags that it needs, since the rest may be malformed."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom.dataset import Dataset

from sonoguide.errors import InvalidInput
from sonoguide.readers.dicom.frames import holds_video, read_frames
from sonoguide.readers.dicom.geometry import GEOMETRY_TAGS, MAX_OVERRUN_PIXELS, RESIZED, read_geometry
from sonoguide.readers.dicom.pixels import refusing_damage
from sonoguide.readers.dicom.timing import TIMING_TAGS, display_rate, frame_times_us
from sonoguide.readers.dicom.volumes import VOLUME_TAGS, is_volume
from sonoguide.readers.footage import Footage, NotAClip, TimedFrame, check_limits, holds_volume, start_of

_IMAGE_PIXEL_GROUP = [
    *range(0x0028_0002, 0x0028_0012),
    *range(0x0028_0100, 0x0028_0104),
    *range(0x0028_1101, 0x0028_1224),
]
_TAGS = [*_IMAGE_PIXEL_GROUP, *map(pydicom.tag.Tag, ("SOPClassUID", *GEOMETRY_TAGS, *TIMING_TAGS, *VOLUME_TAGS))]


def recognises(start: bytes) -> bool:
    """Returns whether a file starts as DICOM does. Old scanners write no preamble, and begin with group 2 or 8."""
    return start[128:132] == b"DICM" or (
        start[:2] in (b"\x02\0", b"\x08\0") and start[3:4] == b"\0" and len(start) > 200
    )


def is_deflated(start: bytes) -> bool:
    """Returns whether the whole file is compressed. pydicom would inflate all of it, however large, for one tag."""
    return pydicom.uid.DeflatedExplicitVRLittleEndian.encode() in start


def check_holds_image(file: BinaryIO) -> None:
    """Raises `NotAClip` for a report, an index, a vendor's raw data and the like."""
    _read_tags(file)


def read(file: BinaryIO) -> Footage:
    """Opens a DICOM image, with its timing, its panes and its scale."""
    tags = _read_tags(file)
    with refusing_damage():
        stated = int(tags.get("NumberOfFrames") or 1)
        check_limits(tags.Columns, tags.Rows, stated)
    footage = read_frames(file, tags, stated)
    count = footage.length or stated
    first = next(footage.frames)
    with refusing_damage():
        has_own = first[0] is not None
        times_us = frame_times_us(tags, count, has_own=has_own)
        if count > 1 and is_volume(tags, is_timed=has_own or times_us is not None):
            raise holds_volume()
        geometry, panes = read_geometry(tags, footage.geometry, first[1])
        if holds_video(tags) and _is_resized(tags, first):
            geometry = footage.geometry._replace(doubt=RESIZED)
            panes = ()
        frames: Iterator[TimedFrame] = chain([first], footage.frames)
        if times_us:
            known = list(islice(times_us, count))
            check_limits(tags.Columns, tags.Rows, count, known[-1] / 1e6)
            frames = _retimed(frames, chain(known, times_us), tags)
        rate = display_rate(tags)
    miscounted = f"The file's NumberOfFrames is {stated}, but it holds {count}. Each of those was read."
    notes = (miscounted,) if count != stated and not holds_video(tags) else ()
    return Footage(frames, footage.length, geometry=geometry, notes=notes, panes=panes, display_rate=rate)


def _read_tags(file: BinaryIO) -> Dataset:
    """Reads the tags that describe the image, and leaves the file at its pixel data."""
    start = start_of(file)
    with refusing_damage():
        if is_deflated(start):
            _check_class(pydicom.filereader.read_dataset(_past_preamble(file), False, True, stop_when=_past_meta))
            raise InvalidInput("bad_clip", "The DICOM file's transfer syntax, deflate, is not supported.")
        tags = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=_TAGS)
        if "Rows" not in tags:
            _check_class(tags if "SOPClassUID" in tags else tags.file_meta)
            raise InvalidInput("bad_clip", "The DICOM file holds no image, or is cut off.")
    return tags


def _past_preamble(file: BinaryIO) -> BinaryIO:
    file.seek(132)
    return file


def _past_meta(tag: pydicom.tag.BaseTag, *_: object) -> bool:
    return tag.group != 2


def _check_class(tags: Dataset) -> None:
    """Raises `NotAClip` if the file's class is one with no image. A class that was cut short is not judged."""
    kind = tags.get("SOPClassUID") or tags.get("MediaStorageSOPClassUID")
    if kind and kind.keyword and "Storage" in kind.name and "Image" not in kind.name and "Volume" not in kind.name:
        raise NotAClip("bad_clip", f"The DICOM file holds no image: its class is {kind.name}.")
    if kind and kind.is_private and not "1.2.840.10008".startswith(kind):
        raise NotAClip("bad_clip", "The DICOM file holds no image: its class is a vendor's own.")


def _is_resized(tags: Dataset, frame: TimedFrame) -> bool:
    """Returns whether a video stream's own frame size differs from the size in the tags."""
    return bool(np.abs(np.subtract(frame[1]().shape, (tags.Rows, tags.Columns))).max() > MAX_OVERRUN_PIXELS)


def _retimed(frames: Iterator[TimedFrame], times_us: Iterator[int], tags: Dataset) -> Iterator[TimedFrame]:
    for (_, decode), time_us in zip(frames, times_us, strict=False):
        check_limits(tags.Columns, tags.Rows, 1, time_us / 1e6)
        yield time_us, decode
