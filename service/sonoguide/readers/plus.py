"""The PLUS toolkit's tracked sequences: a MetaImage or NRRD whose header holds each frame's time and pose.

They are read here, not by SimpleITK, which loads every frame at once and follows a header to other files.
"""

import io
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from sonoguide import limits
from sonoguide.arrays import Floats, Pixels
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.messages import Setup
from sonoguide.readers.footage import Footage, TimedFrame, check_extent, damaged
from sonoguide.sensors import quaternions

_KIND = "PLUS sequence"
_FIELD = re.compile(r"(?:seq_frame(\d+)_)?([^:=]+?)\s*(?::=|:|=)\s*(.*)")
_POSE = "probetotrackertransform"
_IMAGE_TO_PROBE = "imagetoprobetransform"
_OF_FRAMES = ("timestamp", "imagestatus", _POSE, f"{_POSE}status")
_LONGEST_LINE = 2**16
_CHUNK_BYTES = 2**16
# PLUS images have y down the beam, where the probe frame has z.
_PROBE_TO_IMAGE = quaternions.from_degrees([-90, 0, 0])


class _Header(NamedTuple):
    fields: dict[str, str]
    frames: list[dict[str, str]]
    times_us: Floats  # since the first frame


def recognises(start: bytes) -> bool:
    return start.startswith(b"NRRD000") or re.search(rb"(?m)^(ObjectType|NDims) *=", start) is not None


def read(file: BinaryIO) -> Footage:
    header = _read_header(file)
    fields = header.fields
    try:
        *channels, width, height, count = map(int, (fields.get("dimsize") or fields["sizes"]).split())
        shape = height, width, int(fields.get("elementnumberofchannels", channels[0] if channels else 1))
    except (KeyError, ValueError):
        raise damaged(_KIND) from None
    if width * height == 0:
        raise InvalidInput("bad_clip", f"The {_KIND} holds poses but no images. Give it as the IMU file.")
    if fields.get("elementdatafile", "local") != "local" or {"data file", "datafile"} & set(fields):
        raise InvalidInput("bad_clip", f"The {_KIND} keeps its pixels in another file. Save it as one .mha or .nrrd.")
    encoding = fields.get("encoding", "gz" if fields.get("compresseddata") == "true" else "raw")
    kind = fields.get("elementtype") or fields.get("type")
    if kind not in ("met_uchar", "uint8", "uchar", "unsigned char") or encoding not in ("raw", "gz", "gzip"):
        raise InvalidInput("bad_clip", f"The {_KIND} must hold 8-bit images, raw or gzipped.")
    if count != len(header.frames) or min(shape) < 1 or shape[2] not in (1, 3):
        raise damaged(_KIND)
    check_extent(width, height, count, header.times_us.max() / 1e6)

    # The letters say where x and y point: to the marked or unmarked side, and far or near.
    axes = fields.get("ultrasoundimageorientation") or fields.get("ultrasound image orientation") or "mf"
    orientations = _orientations(header)
    uncalibrated = len(orientations) > 0 and _IMAGE_TO_PROBE not in fields
    return Footage(
        _frames(header, _contents(file, np.prod(shape).item(), deflated=encoding != "raw"), shape, axes[1:2] == "n"),
        count,
        Setup(flipped=axes.startswith("u")),
        orientations=orientations if len(orientations) else None,
        notes=("The sequence has no ImageToProbe transform, so advice assumes that the marker's axes are the probe's.",)
        * uncalibrated,
    )


def read_orientations(file: BinaryIO) -> Floats:
    return _orientations(_read_header(file))


def _read_header(file: BinaryIO) -> _Header:
    fields: dict[str, str] = {}
    frames: dict[int, dict[str, str]] = defaultdict(dict)
    while "elementdatafile" not in fields and (line := file.readline(_LONGEST_LINE).strip()):
        if file.tell() > limits.SIDE_FILE_BYTES:
            raise TooLarge("clip_too_large", f"A {_KIND}'s header may have at most {limits.SIDE_FILE_BYTES >> 20} MiB.")
        if match := _FIELD.match(line.decode("latin-1").lower()[:1024]):
            number, name, value = match.groups()
            if number is None or name == _IMAGE_TO_PROBE:
                fields[name] = value
            elif name in _OF_FRAMES:
                frames[int(number)][name] = value
    if not frames:
        raise InvalidInput("bad_clip", f"The file is no {_KIND}, or is cut off: its header has no frames' times.")
    ordered = [frames[number] for number in sorted(frames)]
    try:
        seconds = np.array([float(frame["timestamp"]) for frame in ordered])
    except (KeyError, ValueError):
        raise damaged(_KIND) from None
    if not np.isfinite(seconds).all():
        raise damaged(_KIND)
    return _Header(fields, ordered, ((seconds - seconds.min()) * 1e6).round())


def _orientations(header: _Header) -> Floats:
    """Of the frames at which the tracker saw the probe."""
    seen = [i for i, frame in enumerate(header.frames) if _POSE in frame and frame.get(f"{_POSE}status", "ok") == "ok"]
    if not seen:
        return np.empty((0, 5))
    orientations = _rotations([header.frames[index][_POSE] for index in seen])
    if _IMAGE_TO_PROBE in header.fields:
        orientations = orientations * _rotations([header.fields[_IMAGE_TO_PROBE]])[0] * _PROBE_TO_IMAGE
    rows = np.column_stack([header.times_us[seen], quaternions.to_quaternion(orientations)])
    return rows[np.argsort(rows[:, 0], kind="stable")]


def _rotations(transforms: list[str]) -> Rotation:
    try:
        matrices = np.array([text.split() for text in transforms], dtype=float).reshape(len(transforms), 4, 4)[
            :, :3, :3
        ]
        return Rotation.from_matrix(np.asarray_chkfinite(matrices / np.linalg.norm(matrices, axis=1, keepdims=True)))
    except ValueError:
        raise InvalidInput("bad_clip", f"A transform of the {_KIND} is not a 4 × 4 pose.") from None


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
    header: _Header, contents: Iterator[bytes], shape: tuple[int, int, int], upside_down: bool
) -> Iterator[TimedFrame]:
    for frame, time_us, content in zip(header.frames, header.times_us, contents, strict=False):
        if frame.get("imagestatus", "ok") == "ok":
            yield int(time_us), partial(_grey, content, shape, upside_down)


def _grey(content: bytes, shape: tuple[int, int, int], upside_down: bool) -> Pixels:
    image = Image.frombytes("L" if shape[2] == 1 else "RGB", (shape[1], shape[0]), content).convert("L")
    return np.asarray(image)[:: -1 if upside_down else 1]
