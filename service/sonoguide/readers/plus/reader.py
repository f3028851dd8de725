"""Reads a PLUS sequence: a MetaImage or NRRD file whose header holds each frame's time and pose.

SimpleITK is not used, because it loads every frame at once and follows a header to other files.
"""

import io
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from sonoguide import limits
from sonoguide.arrays import Floats, Pixels
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.imaging.geometry import CHANGING_SCALE, Geometry, mm_from_microns
from sonoguide.messages import Setup
from sonoguide.readers.footage import Footage, TimedFrame, check_limits, damaged, holds_volume
from sonoguide.readers.plus import poses
from sonoguide.readers.sensors import clocks
from sonoguide.readers.sensors.dropouts import check_gaps
from sonoguide.readers.tables import to_number

_KIND = "PLUS sequence"
_FIELD = re.compile(r"(?:seq_frame(\d+)_)?([^:=]+)(?::=|:|=)\s*(.*)")
_OF_FRAMES = ("timestamp", "imagestatus", "status", "micronsperpixel")
_MAX_FIELDS = 10_000
_MAX_CHANNELS = 4
_MAX_LINE_LENGTH = 2**16
_CHUNK_BYTES = 2**16


class _Header(NamedTuple):
    fields: dict[str, str]
    series: dict[str, dict[int, str]]  # the frames' own fields, by name and then by frame
    numbers: list[int]  # of the frames
    times_us: Floats  # since the first frame
    source: clocks.Source


def recognises(start: bytes) -> bool:
    """Returns whether a file that starts with these bytes is a MetaImage or a NRRD."""
    return start.startswith(b"NRRD000") or re.search(rb"(?m)^(ObjectType|NDims) *=", start) is not None


def read(file: BinaryIO) -> Footage:
    """Opens a sequence's frames, with the probe's orientations if it holds them."""
    notes: list[str] = []
    header = _read_header(file, notes)
    fields = header.fields
    channels, width, height, slices, count = _dimensions(fields)
    shape = height, width, channels
    if slices > 1:
        raise holds_volume()
    if width * height == 0:
        raise InvalidInput("bad_clip", f"The {_KIND} holds poses but no images. Give it as the IMU file.")
    if fields.get("elementdatafile", "local") != "local" or {"data file", "datafile"} & set(fields):
        raise InvalidInput("bad_clip", f"The {_KIND} keeps its pixels in another file. Save it as one .mha or .nrrd.")
    encoding = fields.get("encoding", "gz" if fields.get("compresseddata") == "true" else "raw")
    kind = fields.get("elementtype") or fields.get("type")
    if kind not in ("met_uchar", "uint8", "uchar", "unsigned char") or encoding not in ("raw", "gz", "gzip"):
        raise InvalidInput("bad_clip", f"The {_KIND} must hold 8-bit images, raw or gzipped.")
    if count != len(header.numbers) or min(shape) < 1 or shape[2] not in (1, 3):
        raise damaged(_KIND)
    check_limits(width, height, count, header.times_us.max() / 1e6)

    # The letters say where x and y point: to the marked or unmarked side, and far or near.
    axes = fields.get("ultrasoundimageorientation") or fields.get("ultrasound image orientation") or "mf"
    valid = _valid_images(header)
    image_notes = tuple(notes)
    orientations, _ = _orientations(header)
    contents = _contents(file, np.prod(shape).item(), deflated=encoding != "raw")
    return Footage(
        _frames(header.times_us, valid, contents, shape, axes[1:2] == "n"),
        count,
        Setup(flipped=axes.startswith("u")),
        _geometry(header, valid),
        orientations=orientations if len(orientations) else None,
        notes=image_notes,
        pose_notes=tuple(notes[len(image_notes) :]),
    )


def read_orientations(file: BinaryIO, notes: list[str]) -> Floats:
    """Returns the probe's orientations from a sequence that is given as the IMU file."""
    header = _read_header(file, notes)
    orientations, source = _orientations(header)
    if not len(orientations):
        raise InvalidInput("bad_table", f"The {_KIND} has no valid pose of the probe, such as ProbeToTrackerTransform.")
    if len(orientations) > 1 and not 100 <= clocks.Rate.estimate(header.times_us).period_us <= clocks.MAX_INTERVAL_US:
        raise InvalidInput("bad_table", f"The {_KIND}'s rate is not between 2 Hz and 10 kHz. Are its times in seconds?")
    clocks.check_start(header.times_us, header.source)
    check_gaps(orientations, source)
    return orientations


def _read_header(file: BinaryIO, notes: list[str]) -> _Header:
    fields: dict[str, str] = {}
    series: dict[str, dict[int, str]] = defaultdict(dict)
    for number, name, value in _entries(file):
        if number is None:
            fields[name] = value
        elif name in _OF_FRAMES or poses.concerns_probe(name):
            series[name][number] = value
            if len(series[name]) > limits.CLIP_FRAMES:
                raise TooLarge("clip_too_large", f"A {_KIND} may have at most {limits.CLIP_FRAMES:,} frames.")
        if len(fields) + len(series) > _MAX_FIELDS:
            raise damaged(_KIND)
    if not (stamps := series.get("timestamp")):
        if _is_volume(fields):
            raise holds_volume()
        raise InvalidInput("bad_clip", f"The file is no {_KIND}, or is cut off: its header has no frames' times.")
    numbers = sorted(set(stamps).union(*series.values()))
    source = clocks.Source(f"The {_KIND}", "bad_clip", lambda row: f"Seq_Frame{numbers[row]:04}", notes)
    try:
        times_us = np.array([to_number(stamps.get(number, "")) * 1e6 for number in numbers])
    except ValueError:
        raise damaged(_KIND) from None
    source.note(
        clocks.fix_times(times_us, source), "the time is missing or out of line, and is taken from its neighbours"
    )
    clocks.spread_batches(times_us, source)
    return _Header(fields, series, numbers, (times_us - times_us.min()).round(), source)


def _dimensions(fields: dict[str, str]) -> tuple[int, int, int, int, int]:
    """Returns the number of channels, columns, rows, slices and frames. A NRRD lists its channels as an axis."""
    try:
        sizes = list(map(int, (fields.get("dimsize") or fields["sizes"]).split()))
        has_channel_axis = "sizes" in fields and len(sizes) > 3 and sizes[0] <= _MAX_CHANNELS
        channels = sizes.pop(0) if has_channel_axis else int(fields.get("elementnumberofchannels", 1))
        width, height, *slices, count = sizes
    except (KeyError, ValueError):
        raise damaged(_KIND) from None
    return channels, width, height, math.prod(slices), count


def _is_volume(fields: dict[str, str]) -> bool:
    """Judges a header that gives no times. A sequence's third axis is a list, and a volume's is in space."""
    with suppress(InvalidInput):
        *_, slices, count = _dimensions(fields)
        is_whole = "elementdatafile" in fields or "encoding" in fields
        return slices > 1 or (count > 1 and is_whole and not {"list", "time"} & set(fields.get("kinds", "").split()))
    return False


def _geometry(header: _Header, valid: list[bool]) -> Geometry:
    """Returns the scale that a Clarius states for each frame. It changes whenever the user sets another depth."""
    stated = header.series.get("micronsperpixel", {})
    changes: list[tuple[int, float]] = []
    for number, time_us in compress(zip(header.numbers, header.times_us, strict=True), valid):
        mm = mm_from_microns(stated.get(number, header.fields.get("micronsperpixel")))
        if mm and not (changes and math.isclose(mm, changes[-1][1], rel_tol=1e-3)):
            changes.append((int(time_us), mm))
    if not changes:
        return Geometry()
    changing = Geometry(source="micronsPerPixel", doubt=CHANGING_SCALE, overridable=False, changes=tuple(changes))
    return changing if len(changes) > 1 else changing.at(0)


def _entries(file: BinaryIO) -> Iterator[tuple[int | None, str, str]]:
    """Yields each header line's frame number (or None), name and value, in lower case."""
    for line in iter(partial(file.readline, _MAX_LINE_LENGTH), b""):
        if file.tell() > limits.SIDE_FILE_BYTES:
            raise TooLarge("clip_too_large", f"A {_KIND}'s header may have at most {limits.SIDE_FILE_BYTES >> 20} MiB.")
        if line.isspace():
            return
        if match := _FIELD.match(line[:1024].decode("latin-1").lower().strip()):
            number, name, value = match.groups()
            yield None if number is None else int(number), name.strip(), value
            if name.strip() == "elementdatafile":
                return


def _orientations(header: _Header) -> tuple[Floats, clocks.Source]:
    """Returns a row for each frame in which the tracker saw the probe, and a way to name each row's frame."""
    seen, orientations = poses.orientations(header.fields, header.series, header.numbers, header.source)
    order = np.argsort(header.times_us[seen], kind="stable")
    rows = np.column_stack([header.times_us[seen], orientations])[order]
    return rows, replace(header.source, place=lambda row: header.source.place(seen[order[row]]))


def _valid_images(header: _Header) -> list[bool]:
    """Returns whether each image is valid. A MetaImage calls the field ImageStatus, and a NRRD calls it Status."""
    statuses = header.series.get("status", {}) | header.series.get("imagestatus", {})
    valid = [statuses.get(number, "ok") == "ok" for number in header.numbers]
    header.source.note(np.flatnonzero(np.logical_not(valid)), "the image is marked invalid, and is skipped")
    return valid


def _contents(file: BinaryIO, length: int, *, deflated: bool) -> Iterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either a zlib or a gzip header
    while True:
        content = io.BytesIO(b"" if deflated else file.read(length))
        while deflated and content.tell() < length:
            source = inflater.unconsumed_tail or file.read(_CHUNK_BYTES)
            try:
                if not content.write(inflater.decompress(source, length - content.tell())) and (
                    inflater.eof or not source
                ):
                    break
            except zlib.error:
                break
        if len(content.getvalue()) < length:
            raise damaged(_KIND)
        yield content.getvalue()


def _frames(
    times_us: Floats, valid: list[bool], contents: Iterator[bytes], shape: tuple[int, int, int], upside_down: bool
) -> Iterator[TimedFrame]:
    for time_us, is_valid, content in zip(times_us, valid, contents, strict=False):
        if is_valid:
            yield int(time_us), partial(_grey, content, shape, upside_down)


def _grey(content: bytes, shape: tuple[int, int, int], upside_down: bool) -> Pixels:
    image = Image.frombytes("L" if shape[2] == 1 else "RGB", (shape[1], shape[0]), content).convert("L")
    return np.asarray(image)[:: -1 if upside_down else 1]
