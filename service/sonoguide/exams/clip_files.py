"""A clip and its side files, and how the command line opens them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.stores.files import named, opened

_CLIP_CODES = ("bad_clip", "bad_frame", "clip_too_large", "frame_too_large")


@dataclass(frozen=True)
class ClipFiles:
    """An open clip, with the logs of its IMU and eye tracker if it has them."""

    clip: BinaryIO
    imu: BinaryIO | None = None
    gaze: BinaryIO | None = None


@contextmanager
def local_files(clip: Path, imu: Path | None = None, gaze: Path | None = None) -> Iterator[ClipFiles]:
    """Opens a user's own files, and names the one at fault in any error. The service must never do that."""
    with ExitStack() as stack:
        files = ClipFiles(
            stack.enter_context(opened(clip)),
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
