"""MP4, MOV, AVI, WebM and GIF, by presentation time."""

import io
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoStream
from av.video.reformatter import VideoReformatter

from sonoguide import limits
from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput
from sonoguide.readers.footage import Footage, TimedFrame, check_extent, damaged

_NAMES = {"mp4": "MP4 or MOV", "avi": "AVI", "matroska": "WebM", "gif": "GIF"}
_MAY_END_EARLY_SECONDS = 0.25
_FRAMES_AHEAD = 5  # a step's worth, at the usual rate


def recognises(start: bytes) -> bool:
    return demuxer_for(start) is not None


def demuxer_for(start: bytes) -> str | None:
    signs = {
        "mp4": start[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"),
        "avi": start.startswith(b"RIFF") and start[8:12] == b"AVI ",
        "matroska": start.startswith(b"\x1a\x45\xdf\xa3"),
        "gif": start.startswith((b"GIF87a", b"GIF89a")),
    }
    return next((name for name, seen in signs.items() if seen), None)


def read(file: BinaryIO, demuxer: str | None = None) -> Footage:
    file.seek(0)
    start = file.read(12)
    demuxer = demuxer or str(demuxer_for(start))
    kind = _NAMES.get(demuxer, "video")
    length = file.seek(-1, io.SEEK_END) + 1
    # FFmpeg plays what there is of these two without a word.
    if (demuxer == "gif" and file.read(1) != b";") or (
        demuxer == "avi" and int.from_bytes(start[4:8], "little") > length
    ):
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
    stream = container.streams.video[0]
    if stream.codec_context is None or stream.time_base is None:
        raise InvalidInput("bad_clip", f"The {kind}'s video codec is not supported, or the file is cut off.")
    seconds = float(stream.duration * stream.time_base) if stream.duration else (container.duration or 0) / av.time_base
    check_extent(stream.width, stream.height, stream.frames, seconds)
    count = stream.frames or round(seconds * (stream.average_rate or 0)) or None
    return Footage(_ahead(_frames(container, stream, demuxer, kind)), count)


def _ahead(frames: Iterator[TimedFrame]) -> Iterator[TimedFrame]:
    """Decodes the next frames while the models look at these. Each job takes about half of a clip's time."""
    with ThreadPoolExecutor(1, "video") as decoder:
        coming = decoder.submit(list, islice(frames, _FRAMES_AHEAD))
        while decoded := coming.result():
            coming = decoder.submit(list, islice(frames, _FRAMES_AHEAD))
            yield from decoded


def _frames(container: InputContainer, stream: VideoStream, demuxer: str, kind: str) -> Iterator[TimedFrame]:
    assert stream.time_base is not None
    first = None
    packets = 0
    ends_at = 0.0
    converter = VideoReformatter()
    slots: deque[int | None] = deque(maxlen=64)  # an AVI has no presentation times: frames fill its packets' slots
    try:
        for packet in container.demux():
            ends_at = max(ends_at, float(((packet.pts or 0) + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not stream:
                continue
            packets += packet.size > 0
            slots.append(packet.dts)
            for frame in stream.decode(packet):
                time = slots.popleft() if demuxer == "avi" and slots else frame.pts
                if frame.is_corrupt or packet.is_corrupt or (time is None and demuxer in _NAMES):
                    raise damaged(kind)
                first = (time or 0) if first is None else first
                seconds = ((time or first) - first) * stream.time_base
                check_extent(frame.width, frame.height, packets, float(seconds))
                yield None if time is None else round(seconds * 1_000_000), partial(_grey, converter, frame)
        # The index, unlike the header's count, leaves out frames that were trimmed on purpose.
        short = demuxer == "mp4" and packets < len(stream.index_entries)
        stated = (container.duration or 0) / av.time_base if demuxer == "matroska" else 0
        if first is None or short or ends_at < stated - min(_MAY_END_EARLY_SECONDS, stated / 10) - stated / packets:
            raise damaged(kind)
    except av.FFmpegError:
        raise damaged(kind) from None
    finally:
        container.close()


def _grey(converter: VideoReformatter, frame: av.VideoFrame) -> Pixels:
    grey = converter.reformat(frame, format="gray", threads=1).to_ndarray()
    return np.rot90(grey, round(frame.rotation / 90)).astype(np.uint8, copy=False)
