"""What every reader of clips gives."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sonoguide import limits
from sonoguide.arrays import Floats, Pixels
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.imaging import frames
from sonoguide.imaging.geometry import Geometry
from sonoguide.messages import Region, Setup

# Microseconds since the first frame, if the file says, and a function that converts the frame when it is needed.
TimedFrame = tuple[int | None, Callable[[], Pixels]]

_FRAMES_SAMPLED = 32


class NotAClip(InvalidInput):
    """The file is whole, as far as can be told, but is no picture that can be read."""


class Pane(NamedTuple):
    """One of the ultrasound images on a screen."""

    region: Region
    geometry: Geometry
    insets: tuple[Region, ...] = ()  # images at another scale that lie over it


class Footage(NamedTuple):
    """A reader gives the frames as they are stored, and `read_clip` gives them as they are displayed."""

    frames: Iterator[TimedFrame]
    length: int | None  # as far as the header tells
    setup: Setup = Setup()
    geometry: Geometry = Geometry()
    orientations: Floats | None = None  # rows as `read_imu` gives them
    notes: tuple[str, ...] = ()
    pose_notes: tuple[str, ...] = ()  # on its orientations
    panes: tuple[Pane, ...] = ()  # largest first, if the file says where they are
    display_rate: float | None = None  # at which a cine with no timing asks to be played


def spread_over(count: int) -> range:
    """The indices of a few frames from all parts of a cine."""
    return range(0, count, -(-count // _FRAMES_SAMPLED))


def check_extent(width: int, height: int, count: int, seconds: float = 0) -> None:
    frames.check_size(width, height)
    if count > limits.CLIP_FRAMES or seconds > limits.CLIP_SECONDS or count * width * height > limits.CLIP_PIXELS:
        most = f"{limits.CLIP_SECONDS // 60} minutes, {limits.CLIP_FRAMES:,} frames and {limits.CLIP_PIXELS:,} pixels"
        raise TooLarge("clip_too_large", f"A clip may have at most {most}.")


def damaged(kind: str) -> InvalidInput:
    return InvalidInput("bad_clip", f"The {kind} is cut off or damaged.")
