"""What every reader of clips gives."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sonoguide import limits
from sonoguide.arrays import Floats, Pixels
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.imaging import frames
from sonoguide.messages import Setup

# Microseconds since the first frame, if the file says, and a function that converts the frame when it is needed.
TimedFrame = tuple[int | None, Callable[[], Pixels]]


class Footage(NamedTuple):
    frames: Iterator[TimedFrame]
    length: int | None  # as far as the header tells
    setup: Setup = Setup()
    mm_per_pixel: tuple[float, float] | None = None
    orientations: Floats | None = None  # rows as `read_imu` gives them
    notes: tuple[str, ...] = ()


def check_extent(width: int, height: int, count: int, seconds: float = 0) -> None:
    frames.check_size(width, height)
    if count > limits.CLIP_FRAMES or seconds > limits.CLIP_SECONDS or count * width * height > limits.CLIP_PIXELS:
        most = f"{limits.CLIP_SECONDS // 60} minutes, {limits.CLIP_FRAMES:,} frames and {limits.CLIP_PIXELS:,} pixels"
        raise TooLarge("clip_too_large", f"A clip may have at most {most}.")


def damaged(kind: str) -> InvalidInput:
    return InvalidInput("bad_clip", f"The {kind} is cut off or damaged.")
