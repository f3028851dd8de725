"""A clip's result as files. Each writer takes the events as they come, so a long clip needs no more memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from sonoguide.messages import ClipEvent
from sonoguide.reports import documents, overlay


class Writer(NamedTuple):
    suffix: str
    open: Callable[[Path], AbstractContextManager[Callable[[ClipEvent], object]]]


WRITERS = {
    "json": Writer("json", documents.json_writer),
    "csv": Writer("csv", documents.csv_writer),
    "html": Writer("html", documents.html_writer),
    "video": Writer("webm", overlay.video_writer),
}
