"""Opens local files with clear errors, and writes them atomically."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sonoguide.errors import InvalidInput, SonoguideError

_drafts: set[Path] = set()


def quoted(path: Path | str) -> str:
    """Quotes a file's name, so that it cannot send escape codes to a terminal."""
    return repr(str(path))


def named(path: Path, error: SonoguideError, code: str | None = None) -> SonoguideError:
    """Puts the file's name before the error's message. A name may be a patient's, so this is only for the terminal."""
    return type(error)(code or error.code, f"{quoted(path)}: {error.message}")


def readable(path: Path) -> BinaryIO:
    """Opens a file, or raises an error that does not name it."""
    try:
        return path.open("rb")
    except OSError as error:
        raise InvalidInput("unreadable_file", f"It cannot be read: {error.strerror}.") from None


def opened(path: Path) -> BinaryIO:
    """Opens a file for the command line, or raises an error that names it."""
    try:
        return readable(path)
    except InvalidInput as error:
        raise named(path, error) from None


@contextmanager
def whole_or_absent(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{time.monotonic_ns()}-{path.name}")
    _drafts.add(draft)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
        _drafts.discard(draft)


def remove_drafts_when_terminated() -> None:
    """Deletes half-written files on SIGTERM or SIGHUP, and then lets the signal end the process.

    It raises no exception, since a decoder's callback could swallow one.
    """

    def terminate(number: int, _: object) -> None:
        for draft in list(_drafts):
            with suppress(OSError):
                draft.unlink()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup it is ignored
            signal.signal(number, terminate)


def write_text(path: Path, text: str) -> None:
    """Writes a UTF-8 file atomically."""
    with whole_or_absent(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
