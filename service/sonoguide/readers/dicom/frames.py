"""Splits a DICOM file's pixel data into frames. It counts them itself, since the header may be wrong."""

import io
import re
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import BinaryIO, NamedTuple

from pydicom import uid
from pydicom.dataset import Dataset

from sonoguide import limits
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.readers import video
from sonoguide.readers.dicom import pixels
from sonoguide.readers.dicom.pixels import refusing_damage, syntax_of
from sonoguide.readers.footage import Footage, check_limits, damaged, sample_indices

_KIND = "DICOM file"
_BYTE_ORDERS = {b"\xe0\x7f\x10\x00": "<", b"\x7f\xe0\x00\x10": ">"}  # by the pixel data's tag
_ITEM = b"\xfe\xff\x00\xe0"
_END_OF_ITEMS = b"\xfe\xff\xdd\xe0"
_START_OF_IMAGE = re.compile(rb"\xff+\xd8\xff|\xff\x4f\xff\x51|\0\0\0\x0cjP  ")  # of JPEG, and of JPEG 2000's two forms
_MAX_FRAGMENTS = limits.CLIP_FRAMES
_MAX_FRAME_BYTES = 8 * limits.FRAME_PIXELS
_CHUNK_BYTES = 2**20


class _Fragment(NamedTuple):
    offset: int
    length: int


def holds_video(tags: Dataset) -> bool:
    """Returns whether the pixel data is an MPEG video stream."""
    return syntax_of(tags) in uid.MPEGTransferSyntaxes


def read_frames(file: BinaryIO, tags: Dataset, stated: int) -> Footage:
    """Returns the frames as they are stored. There is at least one.

    `file` must be at the pixel data's tag. `stated` is the number of frames according to the header.
    """
    with refusing_damage():
        syntax = syntax_of(tags)
        header = file.read(8 if tags.original_encoding[0] else 12)
        (length,) = struct.unpack(_BYTE_ORDERS[header[:4]] + "I", header[-4:])
    if holds_video(tags):
        return _video(file, _fragments(file)[0], syntax)
    if not pixels.is_supported(syntax):
        raise InvalidInput("bad_clip", "The DICOM file's transfer syntax is not supported.")
    with refusing_damage():
        content: Callable[[int], bytes]
        if syntax.is_compressed:
            count, content = _encapsulated(file, syntax, stated)
        else:
            count, content = _native(file, tags, length, stated)
        if count < 1:
            raise damaged(_KIND)
        check_limits(tags.Columns, tags.Rows, count)
        decoder = pixels.Decoder(tags, map(content, sample_indices(count)))
    return Footage(((None, partial(decoder.grey, content(index))) for index in range(count)), count)


def _native(file: BinaryIO, tags: Dataset, length: int, stated: int) -> tuple[int, Callable[[int], bytes]]:
    plane_bytes = tags.Rows * tags.Columns * tags.BitsAllocated // 8
    frame_bytes = plane_bytes * tags.SamplesPerPixel
    # Two pixels may share their colour. A program that decompressed the file may have left that in the tags wrongly.
    is_subsampled = tags.SamplesPerPixel == 3 and tags.PhotometricInterpretation.endswith("_422")
    if is_subsampled and length - stated * frame_bytes not in (0, 1):
        frame_bytes = 2 * plane_bytes
    held, left_over = divmod(length, frame_bytes)
    count = held if left_over <= 1 else stated  # an odd length is padded
    start = file.tell()
    if count > held or file.seek(0, io.SEEK_END) - start < count * frame_bytes:
        raise damaged(_KIND)
    return count, lambda index: _content(file, [_Fragment(start + index * frame_bytes, frame_bytes)])


def _encapsulated(file: BinaryIO, syntax: uid.UID, stated: int) -> tuple[int, Callable[[int], bytes]]:
    fragments, is_closed = _fragments(file)
    frames: list[list[_Fragment]] = []
    for fragment in fragments:
        file.seek(fragment.offset)
        if not frames or syntax == uid.RLELossless or _START_OF_IMAGE.match(file.read(min(fragment.length, 64))):
            frames.append([])
        frames[-1].append(fragment)
    if len(frames) < stated and not is_closed:
        raise damaged(_KIND)

    def content(index: int) -> bytes:
        joined = _content(file, frames[index])
        return joined if syntax == uid.RLELossless else pixels.without_padding(joined)

    return len(frames), content


def _fragments(file: BinaryIO) -> tuple[list[_Fragment], bool]:
    """Returns the pixel data's fragments, and whether their list has its end marker. pydicom tells neither."""
    at = file.tell()
    size = file.seek(0, io.SEEK_END)
    items: list[_Fragment] = []
    while (header := _content(file, [_Fragment(at, 8)])).startswith(_ITEM):
        items.append(_Fragment(at + 8, int.from_bytes(header[4:], "little")))
        at = sum(items[-1])
        if at > size:
            raise damaged(_KIND)
        if len(items) > _MAX_FRAGMENTS + 1:
            raise TooLarge(
                "clip_too_large", f"A DICOM file's pixels may be in at max_bytes {_MAX_FRAGMENTS:,} fragments."
            )
    return [item for item in items[1:] if item.length], header.startswith(_END_OF_ITEMS)  # the first is an index


def _content(file: BinaryIO, fragments: list[_Fragment]) -> bytes:
    if sum(fragment.length for fragment in fragments) > _MAX_FRAME_BYTES:
        raise damaged(_KIND)
    return b"".join(_chunks(file, fragments, _MAX_FRAME_BYTES))


def _chunks(file: BinaryIO, fragments: list[_Fragment], max_bytes: int) -> Iterator[bytes]:
    for offset, length in fragments:
        file.seek(offset)
        for done in range(0, length, max_bytes):
            yield file.read(min(length - done, max_bytes))


def _video(file: BinaryIO, fragments: list[_Fragment], syntax: uid.UID) -> Footage:
    with ExitStack() as stack:
        joined = stack.enter_context(tempfile.TemporaryFile())
        joined.writelines(_chunks(file, fragments, _CHUNK_BYTES))
        bare = "hevc" if "HEVC" in syntax.name else "mpegvideo" if "MPEG2" in syntax.name else "h264"
        return video.read(joined, bare).closing(stack)
