"""Finds the clips in the files and folders that a user gives, and says what it leaves out."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import typer

from sonoguide.errors import InvalidInput
from sonoguide.readers.formats import FORMATS, why_not_a_clip
from sonoguide.stores.files import named, quoted


def clips_among(paths: Sequence[Path]) -> list[Path]:
    """A folder is searched by content, at any depth. Each file that is passed over gets a line on standard error."""
    clips = []
    for path in paths:
        for entry, reason in sorted(_entries(path)) if path.is_dir() else [(path, None)]:
            if reason:
                typer.echo(f"sonoguide: left out {quoted(entry)}: {reason}", err=True)
            else:
                clips.append(entry)
    if not clips:
        raise named(paths[0], InvalidInput("bad_clip", f"The folder holds no {FORMATS} file."))
    return clips


def _entries(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Hidden files are an operating system's own, and get no mention."""
    unreadable: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unreadable.append):
        links = (path for name in folders if (path := Path(parent, name)).is_symlink())
        yield from ((link, "It is a link to a folder. Give it by itself.") for link in links)
        files = (Path(parent, name) for name in names if not name.startswith("."))
        yield from ((path, _why_left_out(path)) for path in files)
    yield from ((Path(error.filename), f"It cannot be read: {error.strerror}.") for error in unreadable)


def _why_left_out(path: Path) -> str | None:
    if not path.is_file():
        return "It is not an ordinary file."
    if path.name.upper() == "DICOMDIR":
        return "It is an index, not an image."
    try:
        with path.open("rb") as file:
            return why_not_a_clip(file)
    except OSError:  # it may be a clip, so it fails in its turn
        return None
