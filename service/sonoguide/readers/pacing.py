"""Lets whoever reads a long file slow the reading down, or stop it."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

between_chunks: ContextVar[Callable[[], None]] = ContextVar("between_chunks", default=lambda: None)

_HANDOVER_SECONDS = 1e-5
_ITEMS_PER_PAUSE = 256


def pause() -> None:
    """A reader calls this every few milliseconds. It may wait, or raise."""
    # A file read frees the GIL too briefly for a waiting thread to take it, and also restarts that thread's wait.
    time.sleep(_HANDOVER_SECONDS)
    between_chunks.get()()


def paced(items: Iterable[Item]) -> Iterator[Item]:
    """For a loop that spends some microseconds on each item."""
    for count, item in enumerate(items, start=1):
        if count % _ITEMS_PER_PAUSE == 0:
            pause()
        yield item
