"""Reads a connection's IMAGE and TRANSFORM messages."""

import asyncio
import struct
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from pyigtl import MessageBase

from sonoguide import limits
from sonoguide.arrays import Floats

NAME_LENGTH = 20  # the protocol cuts a device's name there
MAX_DEVICES = 64

_HEADER_VERSIONS = (1, 2, 3)
_BODY_SECONDS = 10
_CHUNK_BYTES = 2**16
_MAX_REPEATS = 2  # of a timestamp
# pyigtl checks nothing, so a damaged body fails wherever it happens to.
_DAMAGE = (struct.error, ValueError, KeyError, TypeError, NotImplementedError)

_TOO_LARGE = f"A message of over {limits.PACKET_BYTES >> 20} MiB was skipped."
_DAMAGED = "A message was skipped: it is damaged, or holds only part of an image."
_NOT_2D = "An image with several slices was skipped. Send each frame as width × height × 1."
_NOT_A_PICTURE = f"An image was skipped: it must be grey, RGB or RGBA, with 1 to {limits.FRAME_PIXELS:,} pixels."


class NotOpenIgtLink(Exception):
    """The bytes are not a message header, so nothing after them can be read."""


@dataclass(frozen=True)
class Transform:
    """A TRANSFORM message, with the time at which it arrived."""

    name: str  # may be a patient's, so it is never shown
    matrix: Floats
    stamp: float  # as sent, in seconds
    time_us: int  # the stamp or, if the device does not keep time, the arrival
    arrival_us: int
    metadata: dict[str, str]


@dataclass(frozen=True)
class Image(Transform):
    """An IMAGE message. Its matrix maps a pixel's column and row to millimetres."""

    values: NDArray[Any]  # rows, columns, and perhaps colours


class Skipped(NamedTuple):
    """A message that cannot be used, and why."""

    name: str
    reason: str


Received = Transform | Skipped


def now_us() -> int:
    """Returns the time on this machine's monotonic clock."""
    return time.monotonic_ns() // 1000


class Incoming:
    """Reads and decodes one connection's messages."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self._clocks: LRUCache[tuple[str, str], _Clock] = LRUCache(MAX_DEVICES)

    async def header(self) -> dict[str, Any]:
        """Waits for the next message's header. Nothing is lost if the wait is cancelled."""
        return _parsed(await self._reader.readexactly(MessageBase.IGTL_HEADER_SIZE))

    async def message(self, header: dict[str, Any]) -> Received | None:
        """Reads the body that follows a header, and returns the message, or None if it is of another type."""
        size = header["body_size"]
        is_wanted = header["message_type"] in ("IMAGE", "TRANSFORM") and size > 0
        async with asyncio.timeout(_BODY_SECONDS):
            if is_wanted and size <= limits.PACKET_BYTES:
                return self._decoded(header, await self._reader.readexactly(size))
            while size:
                size -= len(await self._reader.readexactly(min(size, _CHUNK_BYTES)))
        return Skipped(header["device_name"], _TOO_LARGE) if is_wanted else None

    def _decoded(self, header: dict[str, Any], body: bytes) -> Received:
        arrival_us = now_us()
        kind = header["message_type"]
        name = header["device_name"]
        message = MessageBase.create_message(kind)
        try:
            with np.errstate(all="ignore"):
                message.unpack(header, body if header["header_version"] == 1 else _with_ascii_metadata(body))
        except _DAMAGE:
            return Skipped(name, _DAMAGED)
        time_us = self._clocks.setdefault((kind, name), _Clock()).read(message.timestamp, arrival_us)
        if kind == "TRANSFORM":
            return Transform(name, message.matrix, message.timestamp, time_us, arrival_us, message.metadata)
        slices, height, width, *colours = message.image.shape
        if slices > 1:
            return Skipped(name, _NOT_2D)
        if colours not in ([], [3], [4]) or not 0 < slices * height * width <= limits.FRAME_PIXELS:
            return Skipped(name, _NOT_A_PICTURE)
        matrix = message.ijk_to_world_matrix
        return Image(name, matrix, message.timestamp, time_us, arrival_us, message.metadata, message.image[0])


def _parsed(header: bytes) -> dict[str, Any]:
    # pyigtl fails on a name that is not UTF-8, which one that was cut in mid-letter is not.
    name = header[14 : 14 + NAME_LENGTH].partition(b"\0")[0].decode(errors="ignore")
    try:
        fields = MessageBase.parse_header(header[:14] + bytes(NAME_LENGTH) + header[14 + NAME_LENGTH :])
    except UnicodeDecodeError:
        raise NotOpenIgtLink from None
    if fields["header_version"] not in _HEADER_VERSIONS or fields["body_size"] > limits.CLIP_BYTES:
        raise NotOpenIgtLink
    return fields | {"device_name": name}


def _with_ascii_metadata(body: bytes) -> bytes:
    """Replaces the metadata's non-ASCII letters. PLUS and Slicer mark all text as ASCII, and pyigtl then fails."""
    (length,) = struct.unpack_from(">I", body, 4)
    start = max(len(body) - length, 0)
    text = body[start:]
    return body if text.isascii() else body[:start] + text.decode("latin-1").encode("ascii", "replace")


class _Clock:
    """Times one device's messages. Some senders leave every timestamp at zero, or never move it on."""

    def __init__(self) -> None:
        self._stamp = 0.0
        self._repeats = 0

    def read(self, stamp: float, arrival_us: int) -> int:
        """Returns the message's own time or, if the device does not keep time, its arrival."""
        if self._repeats <= _MAX_REPEATS:
            self._repeats = self._repeats + 1 if stamp == self._stamp else 0
        self._stamp = stamp
        return round(stamp * 1e6) if stamp and self._repeats <= _MAX_REPEATS else arrival_us
