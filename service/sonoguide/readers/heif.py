"""Reads a phone's HEIC photo, which is stored as a grid of HEVC tiles that are then cropped, turned and mirrored.

FFmpeg decodes the tiles, but PyAV does not say how they fit together, so the file's boxes are read here. The Python
packages for libheif either bundle an encoder that is under the GPL, or are no longer maintained.
"""

import io
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import BinaryIO

import av
import numpy as np
from av.video.reformatter import ColorRange

from sonoguide import limits
from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput
from sonoguide.imaging import frames
from sonoguide.readers.footage import Footage, check_fits_in_memory, damaged

_KIND = "HEIC image"
_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"mif1", b"mif2")
_MAX_META_BYTES = 2**20
_MAX_TILES = 1024
_MAX_EXTENTS = 4 * _MAX_TILES


def recognises(start: bytes) -> bool:
    """Returns whether a file that starts with these bytes is a HEIF still."""
    return start[4:8] == b"ftyp" and start[8:12] in _BRANDS


def read(file: BinaryIO) -> Footage:
    """Decodes the file's main picture as a viewer shows it. Thumbnails, depth maps and alpha are ignored."""
    check_fits_in_memory(file, _KIND)
    try:
        items = _Items(memoryview(file.read()))
        pixels = np.ascontiguousarray(items.picture(items.primary))
    except (av.FFmpegError, LookupError, ValueError, ArithmeticError, struct.error):
        raise damaged(_KIND) from None
    return Footage(iter([(None, pixels.view)]), 1)


class _Fields(io.BytesIO):
    """Reads the big-endian numbers in a box."""

    def number(self, size: int) -> int:
        if len(content := self.read(size)) < size:
            raise ValueError("The box is cut off.")
        return int.from_bytes(content)


def _boxes(content: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yields the type and the body of each box in a row of boxes."""
    while content:
        size, kind = struct.unpack_from(">I4s", content)
        header_size = 16 if size == 1 else 8
        size = int.from_bytes(content[8:16]) if size == 1 else size or len(content)
        if not header_size <= size <= len(content):
            raise ValueError("The box is cut off.")
        yield kind, content[header_size:size]
        content = content[size:]


class _Items:
    """The pictures that a file's `meta` box lists. Each is either coded, or made of other items."""

    def __init__(self, content: memoryview) -> None:
        meta = next((body for _, (kind, body) in zip(range(16), _boxes(content), strict=False) if kind == b"meta"), b"")
        if len(meta) > _MAX_META_BYTES:
            raise ValueError("The list of items is too long.")
        boxes = dict(_boxes(memoryview(meta)[4:]))
        self.primary = int.from_bytes(boxes[b"pitm"][4:])
        self._types = dict(_item_types(boxes[b"iinf"]))
        self._extents = dict(_item_extents(boxes[b"iloc"], content, boxes.get(b"idat", memoryview(b""))))
        self._sources = dict(_item_sources(boxes[b"iref"])) if b"iref" in boxes else {}
        self._properties = _item_properties(boxes[b"iprp"])
        self._bytes_left = 2 * len(content)  # items may share bytes, which must not multiply the work

    def picture(self, item: int, may_be: tuple[bytes, ...] = (b"iden", b"grid", b"hvc1")) -> Pixels:
        """Returns an item's pixels. `may_be` narrows at each level, so that items cannot refer to each other."""
        if (kind := self._types[item]) not in may_be:
            raise InvalidInput("bad_clip", f"The {_KIND} is of a kind that is not supported. Save it as a JPEG.")
        if kind == b"iden":
            pixels = self.picture(self._sources[item][0], may_be[1:])
        else:
            pixels = self._grid(item) if kind == b"grid" else self._decoded(item)
        for name, body in self._properties[item]:
            pixels = _transformed(pixels, name, body)
        return pixels

    def _grid(self, item: int) -> Pixels:
        fields = _Fields(self._content(item))
        _, flags, last_row, last_column = (fields.number(1) for _ in range(4))
        width, height = (fields.number(4 if flags & 1 else 2) for _ in range(2))
        frames.check_size(width, height)
        tiles = self._sources[item]
        if not len(tiles) == (last_row + 1) * (last_column + 1) <= _MAX_TILES:
            raise ValueError("The tiles do not make the grid.")
        canvas = np.zeros((height, width), np.uint8)
        for position, source in enumerate(tiles):
            tile = self.picture(source, (b"hvc1",))
            rows, columns = tile.shape
            if not (last_row < height / rows <= last_row + 1 and last_column < width / columns <= last_column + 1):
                raise ValueError("The tiles do not cover the picture.")
            top, left = np.multiply(divmod(position, last_column + 1), tile.shape)
            canvas[top : top + rows, left : left + columns] = tile[: height - top, : width - left]
        return canvas

    def _decoded(self, item: int) -> Pixels:
        properties = dict(self._properties[item])
        width, height = struct.unpack_from(">II", properties[b"ispe"], 4)
        frames.check_size(width, height)
        codec = av.CodecContext.create("hevc", "r")
        codec.extradata = bytes(properties[b"hvcC"])
        codec.thread_count = 1
        # The stream has a size of its own, which is the stated one rounded up to whole blocks.
        codec.options = {"max_pixels": str(min((width + 128) * (height + 128), 2 * limits.FRAME_PIXELS))}
        frame = [*codec.decode(av.Packet(self._content(item))), *codec.decode(None)][0]
        if frame.is_corrupt:
            raise ValueError("The tile is damaged.")
        for name, body in (*self._properties[self.primary], *self._properties[item]):
            if name == b"colr" and bytes(body[:4]) == b"nclx":  # it overrides what the stream says
                frame.color_range = ColorRange.JPEG if body[10] & 0x80 else ColorRange.MPEG
        return frame.reformat(format="gray", threads=1).to_ndarray().astype(np.uint8, copy=False)[:height, :width]

    def _content(self, item: int) -> bytes:
        self._bytes_left -= sum(map(len, self._extents[item]))
        if self._bytes_left < 0:
            raise ValueError("The items overlap.")
        return b"".join(self._extents[item])


def _transformed(pixels: Pixels, name: bytes, body: memoryview) -> Pixels:
    """Applies one of an item's properties, if it turns, mirrors or crops the picture."""
    if name == b"irot":
        return np.rot90(pixels, body[0] & 3)
    if name == b"imir":
        return np.flip(pixels, body[0] & 1)
    if name == b"clap":  # four fractions: the size that is kept, and its centre's offset from the picture's
        parts = struct.unpack(">IIIIiIiI", body)
        width, height, x, y = (parts[at] / parts[at + 1] for at in range(0, 8, 2))
        top = max(int((pixels.shape[0] - height) / 2 + y), 0)
        left = max(int((pixels.shape[1] - width) / 2 + x), 0)
        pixels = pixels[top : top + round(height), left : left + round(width)]
    if not pixels.size:
        raise ValueError("The picture is empty.")
    return pixels


def _item_types(iinf: memoryview) -> Iterator[tuple[int, bytes]]:
    for _, entry in _boxes(iinf[8 if iinf[0] else 6 :]):
        yield struct.unpack_from(">I2x4s" if entry[0] > 2 else ">H2x4s", entry, 4)


def _item_sources(iref: memoryview) -> Iterator[tuple[int, list[int]]]:
    """Yields each item that is made of others, with those others in order."""
    id_size = 4 if iref[0] else 2
    for kind, body in _boxes(iref[4:]):
        if kind == b"dimg":
            fields = _Fields(body)
            yield fields.number(id_size), [fields.number(id_size) for _ in range(fields.number(2))]


def _item_extents(iloc: memoryview, file: memoryview, idat: memoryview) -> Iterator[tuple[int, list[memoryview]]]:
    """Yields each item with the pieces of its data, which lie either in the file or in the `idat` box."""
    version = iloc[0]
    offset_size, length_size = divmod(iloc[4], 16)
    base_size, index_size = divmod(iloc[5], 16)
    id_size = 4 if version > 1 else 2
    fields = _Fields(iloc[6:])
    total = 0
    for _ in range(fields.number(id_size)):
        item = fields.number(id_size)
        source = idat if version and fields.number(2) & 15 == 1 else file
        fields.number(2)  # which other file holds the data; none is ever opened
        base = fields.number(base_size)
        extents = []
        for _ in range(fields.number(2)):
            fields.number(index_size if version else 0)
            start = base + fields.number(offset_size)
            end = start + (fields.number(length_size) or len(source) - start)
            total += 1
            if end > len(source) or total > _MAX_EXTENTS:
                raise ValueError("The item is cut off.")
            extents.append(source[start:end])
        yield item, extents


def _item_properties(iprp: memoryview) -> dict[int, list[tuple[bytes, memoryview]]]:
    """Returns each item's properties, in the order in which they apply."""
    listed = list(_boxes(dict(_boxes(iprp))[b"ipco"]))
    properties = defaultdict(list)
    for ipma in (body for kind, body in _boxes(iprp) if kind == b"ipma"):
        index_size = 2 if ipma[3] & 1 else 1
        fields = _Fields(ipma[4:])
        for _ in range(fields.number(4)):
            item = fields.number(4 if ipma[0] else 2)
            # An index counts from 1. Its top bit only says whether the property is essential.
            indices = [fields.number(index_size) % 2 ** (8 * index_size - 1) for _ in range(fields.number(1))]
            properties[item] = [listed[index - 1] for index in indices if index]
    return properties
