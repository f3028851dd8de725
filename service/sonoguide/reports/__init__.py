"""Writes a clip's result to files. Each writer takes the events as they come, so a long clip needs no more memory."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from sonoguide.messages import ClipEvent
from sonoguide.reports import documents
from sonoguide.stores.files import whole_or_absent


class Writer(NamedTuple):
    """Gives a format's file suffix, and the function that opens a file of it for writing events."""

    suffix: str
    open: Callable[[Path], AbstractContextManager[Callable[[ClipEvent], object]]]


def _video_writer(path: Path) -> AbstractContextManager[Callable[[ClipEvent], object]]:
    from sonoguide.reports.overlay import video_writer  # FFmpeg is slow to load, and only video needs it

    return video_writer(path)


WRITERS = {
    "json": Writer("json", documents.json_writer),
    "csv": Writer("csv", documents.csv_writer),
    "html": Writer("html", documents.html_writer),
    "video": Writer("webm", _video_writer),
}


@contextmanager
def writing(paths: Mapping[str, Path]) -> Iterator[Callable[[ClipEvent], None]]:
    """Writes each kind in `WRITERS` to its path. No file appears until all of them are complete."""
    with ExitStack() as stack:
        drafts = {kind: stack.enter_context(whole_or_absent(path)) for kind, path in paths.items()}
        writers = [stack.enter_context(WRITERS[kind].open(draft)) for kind, draft in drafts.items()]

        def write(event: ClipEvent) -> None:
            for writer in writers:
                writer(event)

        yield write
