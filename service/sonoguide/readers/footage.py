"""Defines what every clip reader returns, and the checks and errors that the readers share."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import BinaryIO, NamedTuple

from sonoguide import limits
from sonoguide.arrays import Floats, Pixels
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.imaging import frames
from sonoguide.imaging.geometry import Geometry
from sonoguide.messages import Region, Setup

# Microseconds since the first frame, if the file says, and a function that converts the frame when it is needed.
TimedFrame = tuple[int | None, Callable[[], Pixels]]

_SIGNATURE_BYTES = 1024
_FRAMES_SAMPLED = 32
_MAX_BYTES_IN_MEMORY = 128 * 2**20


class NotAClip(InvalidInput):
    """The file seems undamaged, but it is not a still or a clip."""


class Pane(NamedTuple):
    """One ultrasound image on a scanner's screen. A split screen has several."""

    region: Region
    geometry: Geometry
    insets: tuple[Region, ...] = ()  # images at another scale that lie over it


class Footage(NamedTuple):
    """A clip's frames, and what its file says about them.

    A reader returns the frames as they are stored. `read_clip` returns them as they are displayed.
    """

    frames: Iterator[TimedFrame]
    length: int | None  # the number of frames, if the header says
    setup: Setup = Setup()
    geometry: Geometry = Geometry()
    orientations: Floats | None = None  # rows as `read_imu` gives them
    notes: tuple[str, ...] = ()
    pose_notes: tuple[str, ...] = ()  # notes that matter only if `orientations` is used
    panes: tuple[Pane, ...] = ()  # largest first, if the file says where they are
    display_rate: float | None = None  # the playback rate that a cine with no timing asks for

    def closing(self, stack: ExitStack) -> "Footage":
        """Returns footage that takes over the stack's files, and closes them after its last frame."""

        def frames_then_close(files: ExitStack) -> Iterator[TimedFrame]:
            with files:
                yield from self.frames

        return self._replace(frames=frames_then_close(stack.pop_all()))


def start_of(file: BinaryIO) -> bytes:
    """Returns the first bytes of a file, by which its format is recognised, and rewinds it."""
    file.seek(0)
    start = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    return start


def sample_indices(count: int) -> range:
    """Returns the indices of a few frames that are spread evenly over a clip of `count` frames."""
    return range(0, count, -(-count // _FRAMES_SAMPLED))


def check_limits(width: int, height: int, count: int, seconds: float = 0) -> None:
    """Refuses a clip that is larger or longer than the service accepts."""
    frames.check_size(width, height)
    if count > limits.CLIP_FRAMES or seconds > limits.CLIP_SECONDS or count * width * height > limits.CLIP_PIXELS:
        limit = f"{limits.CLIP_SECONDS // 60} minutes, {limits.CLIP_FRAMES:,} frames and {limits.CLIP_PIXELS:,} pixels"
        raise TooLarge("clip_too_large", f"A clip may have at most {limit}.")


def check_fits_in_memory(file: BinaryIO, kind: str) -> None:
    """Refuses a large file of a kind whose decoder must hold all of it at once, and rewinds any other."""
    if file.seek(0, io.SEEK_END) > _MAX_BYTES_IN_MEMORY:
        raise TooLarge("clip_too_large", f"A {kind} may have at most {_MAX_BYTES_IN_MEMORY >> 20} MiB.")
    file.seek(0)


def holds_volume() -> InvalidInput:
    """Returns the error for a volume. Its slices are no scan over time, and seldom lie on a standard plane."""
    remedy = "Find the plane in a 3D viewer, and export that slice as a still."
    return InvalidInput("bad_clip", f"The file holds a 3D volume, not a still or a clip. {remedy}")


def damaged(kind: str) -> InvalidInput:
    """Returns the error for a file of this kind that cannot be read to its end."""
    return InvalidInput("bad_clip", f"The {kind} is cut off or damaged.")
