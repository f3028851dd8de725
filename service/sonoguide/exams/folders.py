"""Finds the clips in the files, folders and zips that a user gives."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.exams.clip_files import LocalFile
from sonoguide.readers import zips
from sonoguide.readers.archives import Member, expand, is_hidden, why_skipped
from sonoguide.readers.footage import NotAClip, start_of
from sonoguide.readers.formats import FORMATS
from sonoguide.stores.files import named, readable

OnSkip = Callable[[Path, str], None]  # is given a file that was passed over, and the reason


def files_among(
    paths: Sequence[Path], on_skip: OnSkip = lambda *_: None, *, with_reports: bool = False
) -> list[LocalFile]:
    """Returns the stills and clips in these paths. Folders and zips are searched by content, at any depth.

    Each file that is passed over goes to `on_skip`. `with_reports` is as for `why_skipped`.
    """
    if not paths:
        raise InvalidInput("bad_request", "Give at least one file.")
    files = []
    for given in paths:
        path = given.parent if _is_dicom_index(given) else given
        for entry, reason in sorted(_entries(path, with_reports)) if path.is_dir() else [(path, None)]:
            if reason:
                on_skip(entry, reason)
            else:
                files += _unzipped(entry, on_skip, with_reports) if _is_zip(entry) else [LocalFile.at(entry)]
    if not files:
        raise named(paths[0], InvalidInput("bad_clip", f"The folder holds no {FORMATS} file."))
    return files


def is_collection(path: Path) -> bool:
    """Returns whether a path stands for several files: a folder, a zip or a DICOMDIR."""
    return path.is_dir() or _is_zip(path) or _is_dicom_index(path)


def _entries(folder: Path, with_reports: bool) -> Iterator[tuple[Path, str | None]]:
    """Yields each file with the reason to leave it out, if there is one. Hidden files get no mention."""
    unreadable: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unreadable.append):
        folders[:] = [name for name in folders if not is_hidden(Path(name))]
        links = (path for name in folders if (path := Path(parent, name)).is_symlink())
        yield from ((link, "It is a link to a folder. Give it by itself.") for link in links)
        files = (Path(parent, name) for name in names if not is_hidden(Path(name)))
        yield from ((path, _why_left_out(path, with_reports)) for path in files)
    yield from ((Path(error.filename), f"It cannot be read: {error.strerror}.") for error in unreadable)


def _why_left_out(path: Path, with_reports: bool) -> str | None:
    if not path.is_file():
        return "It is not an ordinary file."
    if _is_dicom_index(path):
        return "It is an index, not an image."
    try:
        # Of a zip this judges the first image, or else the refusal that says that it holds none.
        return why_skipped(expand([partial(readable, path)])[0], with_reports)
    except TooLarge as error:
        return error.message
    except OSError:  # it may be a clip, so it fails when its turn comes
        return None


def _unzipped(path: Path, on_skip: OnSkip, with_reports: bool) -> list[LocalFile]:
    def place(member: Member) -> Path:
        return path / (member.name or "")

    def skip(member: Member, reason: str) -> None:
        on_skip(place(member), reason)

    try:
        members = expand([partial(readable, path)], skip, with_reports=with_reports)
    except TooLarge as error:
        raise named(path, error) from None
    return [LocalFile(place(member), member.open) for member in members]


def _is_zip(path: Path) -> bool:
    """A damaged zip counts, so that it is reported as one. A document that is stored as a zip does not."""
    if path.is_file():  # reading a pipe would use it up
        with suppress(OSError, NotAClip), path.open("rb") as file:
            if zips.recognises(start_of(file)):
                zips.check_not_document(file)
                return True
    return False


def _is_dicom_index(path: Path) -> bool:
    return path.name.upper() == "DICOMDIR" and path.is_file()
