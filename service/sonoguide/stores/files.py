"""Local files. Errors name them, and neither a reader nor a rerun after a crash ever meets half of one."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sonoguide.errors import InvalidInput, SonoguideError

_drafts: set[Path] = set()


def quoted(path: Path | str) -> str:
    """So that a name cannot hold a terminal's escape codes."""
    return repr(str(path))


def named(path: Path, error: SonoguideError, code: str | None = None) -> SonoguideError:
    """The error, led by the file's name. That may be a patient's, so it is for the user's own terminal alone."""
    return type(error)(code or error.code, f"{quoted(path)}: {error.message}")


def readable(path: Path) -> BinaryIO:
    """The open file, or a refusal that does not name it."""
    try:
        return path.open("rb")
    except OSError as error:
        raise InvalidInput("unreadable_file", f"It cannot be read: {error.strerror}.") from None


def opened(path: Path) -> BinaryIO:
    """For a command line: a failure names the file."""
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
    """The process still ends by the signal. An exception instead could be swallowed by a decoder's callback."""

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
    with whole_or_absent(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
