"""Writing files so that a reader, or a rerun after a crash, never meets half of one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def whole_or_absent(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{time.monotonic_ns()}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with whole_or_absent(path) as draft:
        draft.write_text(text, encoding="utf-8")
