"""Reads video files with FFmpeg, and times each frame by when it is to be shown."""

import io
import struct
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer
from av.video import VideoStream
from av.video.reformatter import VideoReformatter

from sonoguide import limits
from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput
from sonoguide.imaging.geometry import Geometry, Orientation
from sonoguide.readers.footage import Footage, check_limits, damaged

_NAMES = {
    "mp4": "MP4 or MOV",
    "avi": "AVI",
    "matroska": "WebM",
    "gif": "GIF",
    "asf": "WMV",
    "flv": "FLV",
    "mpeg": "MPG",
    "mpegvideo": "MPG",
    "mpegts": "TS",
}
_BROADCAST = ("mpeg", "mpegvideo", "mpegts")  # may start at any frame, and be joined end to end
_WITH_SPARSE_TIMESTAMPS = (*_BROADCAST, "asf")
_WRAPPED_SECONDS = 2**32 / 90_000  # a broadcast that seems this long has a clock that went back
_SPLICE_SECONDS = 10  # as FFmpeg's own player takes it
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_START_BYTES = 2**16
_MAY_END_EARLY_SECONDS = 0.25
_PREFETCH_FRAMES = 5  # a step's worth, at the usual rate
_DECODING_THREADS = 3
_MAX_PIXELS_IN_PARALLEL = 1920 * 1200
_PREFETCH_BYTES = 16 * 2**20

_Decoded = tuple[int | None, av.VideoFrame]  # microseconds since the first frame


def recognises(start: bytes) -> bool:
    """Returns whether a file that starts with these bytes is a video."""
    return _demuxer_for(start) is not None


def read(file: BinaryIO, bare_stream: str | None = None) -> Footage:
    """Opens a video. If the stream is in no container, `bare_stream` gives FFmpeg's name for its format."""
    file.seek(0)
    start = file.read(_START_BYTES)
    demuxer = _demuxer_for(start) or str(bare_stream)
    kind = _NAMES.get(demuxer, "video")
    if not start or _is_cut_off(file, start, demuxer):
        raise damaged(kind)
    file.seek(0)
    try:
        # With its format named and no protocol allowed, a file cannot pose as a playlist or point at another.
        options = {"protocol_whitelist": "none", "max_pixels": str(limits.FRAME_PIXELS * 2)}
        container = av.open(file, "r", format=demuxer, options=options, metadata_errors="ignore")
    except (av.FFmpegError, OSError):
        raise damaged(kind) from None
    if not container.streams.video:
        raise InvalidInput("bad_clip", f"The {kind} has no video in it, or is cut off.")
    stream = max(container.streams.video, key=lambda each: each.frames != 1)  # a cover picture may come first
    if stream.codec_context is None or stream.time_base is None:
        raise InvalidInput("bad_clip", f"The {kind}'s video codec is not supported, or the file is cut off.")
    seconds = float(stream.duration * stream.time_base) if stream.duration else (container.duration or 0) / av.time_base
    if demuxer == "mpegvideo" or (demuxer in _BROADCAST and seconds > _WRAPPED_SECONDS):
        seconds = 0  # it is only a guess
    check_limits(stream.width, stream.height, stream.frames, seconds)
    if stream.width * stream.height <= _MAX_PIXELS_IN_PARALLEL:  # each thread holds frames of its own
        stream.thread_type = "FRAME"
        stream.thread_count = _DECODING_THREADS
    count = stream.frames or round(seconds * (stream.average_rate or 0)) or None
    aspect = stream.sample_aspect_ratio or Fraction(1)

    decoded = _decoded(container, stream, demuxer, kind)
    first = next(decoded)
    geometry = Geometry(aspect.numerator, aspect.denominator, "aspect ratio", _orientation(first[1]))
    converter = VideoReformatter()
    frames = ((time_us, partial(_grey, converter, frame)) for time_us, frame in chain(iter([first]), decoded))
    return Footage(frames, count, geometry=geometry)


def _demuxer_for(start: bytes) -> str | None:
    matches = {
        "mp4": start[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"),
        "avi": start.startswith(b"RIFF") and start[8:12] == b"AVI ",
        "matroska": start.startswith(b"\x1a\x45\xdf\xa3"),
        "gif": start.startswith((b"GIF87a", b"GIF89a")),
        "asf": start.startswith(_ASF_HEADER),
        "flv": start.startswith(b"FLV\x01"),
        "mpeg": start.startswith(b"\0\0\x01\xba"),
        "mpegvideo": start.startswith(b"\0\0\x01\xb3"),
        "mpegts": b"GGGG" in (start[0:752:188], start[4:768:192]),  # each packet's first byte; camcorders add a time
    }
    return next((name for name, seen in matches.items() if seen), None)


def _is_cut_off(file: BinaryIO, start: bytes, demuxer: str) -> bool:
    """Checks a file's length, for the formats that FFmpeg plays in part without an error."""
    length = file.seek(-1, io.SEEK_END) + 1
    if demuxer == "asf":
        properties = start.partition(_ASF_FILE_PROPERTIES)[2]
        is_live = int.from_bytes(properties[72:73]) & 1
        return not is_live and int.from_bytes(properties[24:32], "little") > length
    if demuxer == "mpegts":
        return length % 188 != 0 and length % 192 != 0
    if demuxer == "avi":
        return int.from_bytes(start[4:8], "little") > length
    return demuxer == "gif" and file.read(1) != b";"


def _orientation(frame: av.VideoFrame) -> Orientation:
    """Reads the display matrix, which takes (x, y) to (ax + cy, bx + dy). It may mirror as well as turn."""
    # `frame.side_data` would keep the frame's pixels in a reference cycle.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return Orientation()
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)


class _Clock:
    """Turns a stream's timestamps into times since its first frame."""

    def __init__(self, stream: VideoStream, demuxer: str) -> None:
        assert stream.time_base is not None
        self._tick = stream.time_base
        self._interval = 1 / Fraction(stream.guessed_rate or stream.average_rate or 25)
        self._demuxer = demuxer
        self._origin = Fraction(0)
        self._last: Fraction | None = None

    def seconds(self, stamp: int | None) -> Fraction | None:
        """Returns the next frame's time, or None if it cannot be known."""
        expected = Fraction(0) if self._last is None else self._last + self._interval
        if self._demuxer == "mpegvideo" or (stamp is None and self._demuxer in _WITH_SPARSE_TIMESTAMPS):
            self._last = expected
            return expected
        if stamp is None:
            return None
        time = stamp * self._tick
        if self._last is None or (
            self._demuxer in _BROADCAST and not 0 < time - self._origin - self._last < _SPLICE_SECONDS
        ):
            self._origin = time - expected
        self._last = time - self._origin
        return self._last


def _decoded(container: InputContainer, stream: VideoStream, demuxer: str, kind: str) -> Iterator[_Decoded]:
    """Decodes the next frames while the models look at these. Decoding takes most of a clip's time.

    Only the caller's thread reads the file, so the caller may stop and close it at any moment.
    """
    packets = _packets(container, stream, demuxer, kind)
    decoder = _Decoder(stream, demuxer, kind)
    ready: list[_Decoded] = []
    try:
        with ThreadPoolExecutor(1, "video") as thread:
            # Very large frames are not decoded ahead, to save memory.
            while batch := list(islice(packets, max(room := decoder.frames_that_fit, 1))):
                coming = thread.submit(decoder.decode, batch).result if room else partial(decoder.decode, batch)
                while ready:
                    yield ready.pop(0)
                ready = coming()
        if not decoder.has_begun:
            raise damaged(kind)
        yield from ready
    except av.FFmpegError:
        raise damaged(kind) from None
    finally:
        container.close()


def _packets(container: InputContainer, stream: VideoStream, demuxer: str, kind: str) -> "Iterator[av.Packet[Any]]":
    """Yields the stream's packets, and then refuses a file that ends sooner than it says."""
    count = 0
    ends_at = 0.0
    for packet in container.demux():
        ends_at = max(ends_at, float(((packet.pts or 0) + (packet.duration or 0)) * packet.time_base))
        if packet.stream is stream and (count or packet.is_keyframe or demuxer not in _BROADCAST):
            count += packet.size > 0
            yield packet
    # The index, unlike the header's count, leaves out frames that were trimmed on purpose.
    short = demuxer == "mp4" and count < len(stream.index_entries)
    stated = (container.duration or 0) / av.time_base if demuxer in ("matroska", "flv") else 0
    if not count or short or ends_at < stated - min(_MAY_END_EARLY_SECONDS, stated / 10) - stated / count:
        raise damaged(kind)


class _Decoder:
    """Turns one stream's packets into timed frames, and refuses a damaged one."""

    def __init__(self, stream: VideoStream, demuxer: str, kind: str) -> None:
        self.has_begun = False
        self.frames_that_fit = 0  # in a batch that is decoded ahead, going by the last frame's size
        self._stream = stream
        self._demuxer = demuxer
        self._kind = kind
        self._clock = _Clock(stream, demuxer)
        self._packets = 0
        self._slots: deque[int | None] = deque(maxlen=64)  # an AVI has no presentation times: frames fill these

    def decode(self, packets: "list[av.Packet[Any]]") -> list[_Decoded]:
        """Returns the frames that these packets complete."""
        return [frame for packet in packets for frame in self._frames_of(packet)]

    def _frames_of(self, packet: "av.Packet[Any]") -> Iterator[_Decoded]:
        self._packets += packet.size > 0
        self._slots.append(packet.dts)
        for frame in self._stream.decode(packet):
            has_slot = self._demuxer == "avi" and self._slots
            seconds = self._clock.seconds(self._slots.popleft() if has_slot else frame.pts)
            # Where two broadcasts were joined, a packet is marked as corrupt though its picture is whole.
            is_corrupt = frame.is_corrupt or (packet.is_corrupt and self._demuxer not in _BROADCAST)
            if is_corrupt or (seconds is None and self._demuxer in _NAMES):
                raise damaged(self._kind)
            check_limits(frame.width, frame.height, self._packets, float(seconds or 0))
            size = frame.width * frame.height * frame.format.padded_bits_per_pixel // 8
            self.frames_that_fit = min(_PREFETCH_BYTES // max(size, 1), _PREFETCH_FRAMES)
            self.has_begun = True
            yield None if seconds is None else round(seconds * 1_000_000), frame


def _grey(converter: VideoReformatter, frame: av.VideoFrame) -> Pixels:
    return converter.reformat(frame, format="gray", threads=1).to_ndarray().astype(np.uint8, copy=False)
