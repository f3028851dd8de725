"""Replaces each zip among a user's files with the stills and clips that it holds."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import PurePath, PurePosixPath
from typing import BinaryIO, NamedTuple
from zipfile import ZipInfo

from sonoguide.errors import InvalidInput
from sonoguide.readers import zips
from sonoguide.readers.footage import NotAClip, start_of
from sonoguide.readers.formats import FORMATS, why_not_a_clip

Opener = Callable[[], AbstractContextManager[BinaryIO]]  # so that only one file is open at a time


class Member(NamedTuple):
    """A file that was given by itself or in a zip. If it cannot be read, `open` raises `InvalidInput`."""

    open: Opener
    upload: int  # the position, among the files given, of this file or its zip
    entry: int | None = None  # its position in the zip's own listing
    name: PurePath | None = None  # its path in the zip, which may hold a patient's name


def expand(
    openers: Sequence[Opener], on_skip: Callable[[Member, str], None] = lambda *_: None, *, with_reports: bool = False
) -> list[Member]:
    """Returns the files in order, with each zip replaced by its stills and clips, sorted by their paths.

    Any other member is passed to `on_skip` with the reason. Whatever may hold an image but cannot be read keeps a
    position, so that it is reported and not missed. The limits on expansion hold for all the zips together.
    `with_reports` is as for `why_skipped`.
    """
    members = []
    entries: list[ZipInfo] = []
    zipped_bytes = 0
    for upload, opener in enumerate(openers):
        try:
            with opener() as file:
                if not zips.recognises(start_of(file)):
                    members.append(Member(opener, upload))
                    continue
                listed = zips.entries_of(file)
                entries += listed
                zipped_bytes += file.seek(0, io.SEEK_END)
            zips.check_expansion(entries, zipped_bytes)
            members += _clips_in(_members_of(opener, upload, listed), on_skip, with_reports)
        except InvalidInput as error:
            members.append(Member(partial(_refuse, error), upload))
    return members


def is_hidden(path: PurePath) -> bool:
    """Returns whether a relative path is one that an operating system made for itself, and hides from its user."""
    hidden = ("__MACOSX", "Thumbs.db", "desktop.ini")
    return any(part in hidden or (part.startswith(".") and part != "..") for part in path.parts)


def why_skipped(member: Member, with_reports: bool) -> str | None:
    """Returns why a file that was found in a zip or a folder is of no use, or None if it may be of use.

    With `with_reports`, a scanner's structured report is of use if it gives the last period or the due date.
    """
    try:
        with member.open() as file:
            reason = why_not_a_clip(file)
            return None if reason and with_reports and _gives_age(file) else reason
    except NotAClip as error:
        return error.message
    except InvalidInput:  # it may be a clip, so it fails when its turn comes
        return None


def _gives_age(file: BinaryIO) -> bool:
    from sonoguide.readers.dicom.studies import dates_of  # its library is slow to load

    dates = dates_of(file)
    return bool(dates.lmp or dates.edd)


def _members_of(opener: Opener, upload: int, entries: Sequence[ZipInfo]) -> Iterator[Member]:
    """Yields a zip's files in the order of their paths, without folders and hidden files."""
    paths = (PurePosixPath(entry.filename.replace("\\", "/").lstrip("/")) for entry in entries)
    for path, position in sorted((path, position) for position, path in enumerate(paths)):
        if not entries[position].filename.endswith(("/", "\\")) and not is_hidden(path):
            yield Member(partial(_open_member, opener, entries[position]), upload, position, path)


def _clips_in(members: Iterable[Member], on_skip: Callable[[Member, str], None], with_reports: bool) -> list[Member]:
    clips = []
    for member in members:
        if reason := why_skipped(member, with_reports):
            on_skip(member, reason)
        else:
            clips.append(member)
    if not clips:
        raise NotAClip("bad_clip", f"The zip holds no {FORMATS} file.")
    return clips


@contextmanager
def _open_member(opener: Opener, entry: ZipInfo) -> Iterator[BinaryIO]:
    with opener() as archive, zips.open_entry(archive, entry) as file:
        if zips.recognises(start_of(file)):
            zips.check_not_document(file)
            raise InvalidInput("bad_clip", "It is a zip inside a zip. Unzip the outer one first.")
        yield file


def _refuse(error: InvalidInput) -> AbstractContextManager[BinaryIO]:
    raise type(error)(error.code, error.message)
