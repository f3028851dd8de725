"""The frames of a still or an MP4, recognised by content."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

import av
import numpy as np

from sonoguide import frames, limits
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.vocabulary import Pixels

TimedFrame = tuple[int, Callable[[], Pixels]]

_STILL_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")


def read_frames(file: BinaryIO) -> Iterator[TimedFrame]:
    """Yields each frame's microseconds since the first, and a function that converts it when it is needed."""
    length = file.seek(0, io.SEEK_END)
    if length > limits.CLIP_BYTES:
        raise TooLarge("clip_too_large", f"A clip may have at most {limits.CLIP_BYTES >> 30} GiB.")
    file.seek(0)
    start = file.read(8)
    file.seek(0)
    if start.startswith(_STILL_SIGNATURES):
        pixels = frames.decode(file)
        yield 0, lambda: pixels
    elif start[4:] == b"ftyp":
        try:
            yield from _video_frames(file)
        except av.FFmpegError:
            raise _damaged() from None
    else:
        raise InvalidInput("bad_clip", "The clip is not a PNG, JPEG or MP4." if length else "The clip is empty.")


def _video_frames(file: BinaryIO) -> Iterator[TimedFrame]:
    # Naming the format keeps FFmpeg from reading the file as a playlist, which could point at other files.
    with av.open(file, "r", format="mp4") as container:
        if not container.streams.video:
            raise InvalidInput("bad_clip", "The MP4 has no video in it, or is cut off.")
        stream = container.streams.video[0]
        if stream.codec_context is None or stream.time_base is None:
            raise InvalidInput("bad_clip", "The MP4's video codec is not supported, or the file is cut off.")
        frames.check_size(stream.width, stream.height)
        _check_length(stream.frames, float((stream.duration or 0) * stream.time_base))

        first_pts, packets = None, 0
        for packet in container.demux(stream):
            packets += packet.size > 0
            for frame in packet.decode():
                if frame.pts is None or frame.is_corrupt:
                    raise _damaged()
                first_pts = frame.pts if first_pts is None else first_pts
                seconds = (frame.pts - first_pts) * stream.time_base
                frames.check_size(frame.width, frame.height)
                _check_length(packets, float(seconds))
                yield round(seconds * 1_000_000), partial(_grey, frame)
        # The index, unlike the header's count, leaves out frames that were trimmed on purpose.
        if first_pts is None or packets < len(stream.index_entries):
            raise _damaged()


def _grey(frame: av.VideoFrame) -> Pixels:
    return np.rot90(frame.to_ndarray(format="gray"), round(frame.rotation / 90)).astype(np.uint8, copy=False)


def _check_length(frame_count: int, seconds: float) -> None:
    if frame_count > limits.CLIP_FRAMES or seconds > limits.CLIP_SECONDS:
        most = f"{limits.CLIP_SECONDS // 60} minutes and {limits.CLIP_FRAMES:,} frames"
        raise TooLarge("clip_too_large", f"A clip may have at most {most}.")


def _damaged() -> InvalidInput:
    return InvalidInput("bad_clip", "The MP4 is cut off or damaged.")
