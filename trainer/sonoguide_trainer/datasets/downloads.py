"""Walks through downloaded archives, and the archives inside them, without unpacking them to disk."""

import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, cast

from sonoguide.errors import InvalidInput
from sonoguide.readers.archives import is_hidden
from sonoguide.stores.files import named, opened

ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error, EOFError)

_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_ZIP_ENDINGS = (".zip", "files-archive")  # Zenodo's "Download all" has no ending
_MAX_DEPTH = 4  # how deep archives may lie inside each other


class Download(NamedTuple):
    """One file among the downloads. It must be read before the next one is asked for."""

    path: str  # from the downloads folder, with each archive as if it were a folder
    open: Callable[[], IO[bytes]]


def walk(folder: Path, skip: Callable[[str], bool]) -> Iterator[Download]:
    """Yields every file in the folder and in its archives, but for the paths that `skip` refuses."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    for path in files:
        try:
            yield from _expanded(Download(path.relative_to(folder).as_posix(), partial(opened, path)), skip, 0)
        except ARCHIVE_ERRORS:
            raise named(path, InvalidInput("bad_download", "It is cut off or damaged. Download it again.")) from None


def _expanded(download: Download, skip: Callable[[str], bool], depth: int) -> Iterator[Download]:
    name = download.path.lower()
    if is_hidden(PurePosixPath(download.path)) or skip(download.path):
        return
    if depth == _MAX_DEPTH or not name.endswith((*_ZIP_ENDINGS, *_TAR_ENDINGS)):
        yield download
        return
    with download.open() as file, tempfile.TemporaryFile() as copy:
        if depth:  # going back in a compressed member would decompress it again from its start
            shutil.copyfileobj(file, copy)
            copy.seek(0)
        for member in (_zip_members if name.endswith(_ZIP_ENDINGS) else _tar_members)(copy if depth else file):
            yield from _expanded(member._replace(path=f"{download.path}/{member.path}"), skip, depth + 1)


def _zip_members(file: IO[bytes]) -> Iterator[Download]:
    with zipfile.ZipFile(file) as archive:
        yield from (Download(x.filename, partial(archive.open, x)) for x in archive.infolist() if not x.is_dir())


def _tar_members(file: IO[bytes]) -> Iterator[Download]:
    with tarfile.open(fileobj=file) as archive:
        for member in (member for member in archive if member.isfile()):
            yield Download(member.name, cast(Callable[[], IO[bytes]], partial(archive.extractfile, member)))
