"""Holds a clip and its side files, and opens them for the command line."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.readers.archives import Opener
from sonoguide.stores.files import named, opened, readable

_CLIP_CODES = ("bad_clip", "bad_frame", "clip_too_large", "frame_too_large")


@dataclass(frozen=True)
class ClipFiles:
    """An open clip, with the logs of its IMU and eye tracker if it has them."""

    clip: BinaryIO
    imu: BinaryIO | None = None
    gaze: BinaryIO | None = None


class LocalFile(NamedTuple):
    """A file on the user's own disk, by itself or in a zip."""

    path: Path  # to show to the user; a zip's member has the zip's path followed by its own
    open: Opener

    @classmethod
    def at(cls, path: Path) -> "LocalFile":
        """Returns the ordinary file at this path."""
        return cls(path, partial(readable, path))


@contextmanager
def local_files(given: Path | LocalFile, imu: Path | None = None, gaze: Path | None = None) -> Iterator[ClipFiles]:
    """Opens a user's own files, and names the one at fault in any error. The service must never do that."""
    clip, open_clip = given if isinstance(given, LocalFile) else LocalFile.at(given)
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open_clip())
        except InvalidInput as error:
            raise named(clip, error) from None
        files = ClipFiles(
            file,
            stack.enter_context(opened(imu)) if imu else None,
            stack.enter_context(opened(gaze)) if gaze else None,
        )
        if not files.clip.seekable():
            raise named(clip, InvalidInput("unreadable_file", "A clip must be a file, not a pipe."))
        try:
            yield files
        except SonoguideError as error:
            blamed = getattr(error, "__notes__", [])
            if "IMU" in blamed or "gaze" in blamed:
                raise named((imu if "IMU" in blamed else gaze) or clip, error) from None
            raise named(clip, error) if error.code in _CLIP_CODES else error from None
