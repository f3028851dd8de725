"""Examines an exam's stills a few at a time. A clip needs no such help, since its decoder has threads of its own."""

import io
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.exams.one_file import ExaminedFile
from sonoguide.exams.studies import ExamFile
from sonoguide.readers.formats import read_clip

_THREADS = 2  # about half of the work on a still holds the interpreter's lock, so a third would gain little
_MAX_STILL_BYTES = 8 * 2**20  # a full HD screen in colour, not compressed


def examined_in_order(
    files: Mapping[int, ExamFile], examine: Callable[[ExamFile, int], ExaminedFile]
) -> Iterator[tuple[int, Callable[[], ExaminedFile]]]:
    """Yields each file's position, with a function that returns its result or raises. Call that before going on.

    Only the caller's thread opens a file, since the members of a zip share one.
    """
    begun: deque[tuple[int, Callable[[], ExaminedFile]]] = deque()
    with ThreadPoolExecutor(_THREADS, "still") as pool:
        for position, file in files.items():
            if still := _copy_if_still(file):
                begun.append((position, pool.submit(examine, still, position).result))
            else:
                begun.append((position, partial(examine, file, position)))
            while len(begun) > (_THREADS + 1 if still else 0):
                yield begun.popleft()
        yield from begun


def _copy_if_still(file: ExamFile) -> ExamFile | None:
    """Returns a small still as a file in memory. Any other file, or one that cannot be read, gives None."""
    with suppress(InvalidInput, TooLarge), file.open() as opened:
        if opened.seek(0, io.SEEK_END) <= _MAX_STILL_BYTES:
            opened.seek(0)
            copy = file._replace(open=partial(io.BytesIO, opened.read()))
            with copy.open() as copied:
                return copy if read_clip(copied).length == 1 else None
    return None
