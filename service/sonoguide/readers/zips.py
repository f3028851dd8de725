"""Lists and opens the members of a zip file, within limits on how far it may expand."""

import io
import struct
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipExtFile, ZipFile, ZipInfo

from sonoguide import limits
from sonoguide.errors import InvalidInput, SonoguideError, TooLarge
from sonoguide.readers.footage import NotAClip, damaged

MAX_ENTRIES = 4 * limits.EXAM_FILES  # macOS adds a hidden entry for each file, and a CD adds its viewer
MAX_EXPANDED_BYTES = limits.CLIP_BYTES
MAX_RATIO = 200  # ultrasound images compress far less than this

_ANY_RATIO_BYTES = 64 * 2**20
_MAX_DIRECTORY_BYTES = 1024 * MAX_ENTRIES
_CHUNK_BYTES = 2**20
_ENTRY_SIGNATURE = b"PK\x03\x04"
_ENTRY_HEADER = struct.Struct("<4s22xHH")
_DOCUMENT_MARKS = {"[Content_Types].xml", "mimetype", "META-INF/MANIFEST.MF"}  # Office, OpenDocument and Java
_DAMAGE = (BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError)


def recognises(start: bytes) -> bool:
    """Returns whether a file that starts with these bytes is a zip. It may be empty, or one part of several."""
    return start.startswith((_ENTRY_SIGNATURE, b"PK\x05\x06", b"PK\x07\x08", b"PK00"))


def check_not_document(file: BinaryIO) -> None:
    """Raises `NotAClip` for a document that is stored as a zip, such as a Word file. Its pictures are no scans."""
    names: list[str] = []
    with suppress(SonoguideError), _archive(file) as archive:
        names = archive.namelist()
    if _DOCUMENT_MARKS.intersection(names):
        raise NotAClip("bad_clip", "The file is a document or a program, not an image.")


def entries_of(file: BinaryIO) -> list[ZipInfo]:
    """Returns a zip's entries, in its own order."""
    check_not_document(file)
    with _archive(file) as archive:
        entries = archive.infolist()
    if sum(entry.compress_size for entry in entries) > file.seek(0, io.SEEK_END):  # the entries overlap
        raise damaged("zip")
    return entries


def check_expansion(entries: Sequence[ZipInfo], zipped_bytes: int) -> None:
    """Refuses too many entries, or ones that would expand too far. No entry can give more than the size it states."""
    if len(entries) > MAX_ENTRIES:
        raise _too_many_entries()
    if sum(entry.file_size for entry in entries) > min(MAX_EXPANDED_BYTES, _ANY_RATIO_BYTES + MAX_RATIO * zipped_bytes):
        limit = f"{MAX_EXPANDED_BYTES >> 30} GiB, and to at most {MAX_RATIO} times their own size"
        raise TooLarge("clip_too_large", f"Zips may expand to at most {limit}. Unzip the files first.")


@contextmanager
def open_entry(file: BinaryIO, entry: ZipInfo) -> Iterator[BinaryIO]:
    """Opens one member as a file that can seek. Only as much as is read is expanded, into a file with no name."""
    if entry.flag_bits & 1:
        raise InvalidInput("bad_clip", "The zip is protected by a password. Unzip it first.")
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # `zipfile` cannot limit what the others expand to
        raise InvalidInput("bad_clip", "The zip uses a compression other than the usual Deflate. Unzip it first.")
    with (
        _stream(file, entry) as stream,
        tempfile.TemporaryFile() as copy,
        io.BufferedReader(_Seekable(stream, entry.file_size, copy)) as member,
    ):
        yield member


def _stream(file: BinaryIO, entry: ZipInfo) -> ZipExtFile:
    """Skips the entry's own header. `ZipFile.open` would need the whole directory parsed again for every member."""
    if not 0 <= entry.header_offset < file.seek(0, io.SEEK_END) - _ENTRY_HEADER.size:
        raise damaged("zip")
    file.seek(entry.header_offset)
    signature, name_length, extra_length = _ENTRY_HEADER.unpack(file.read(_ENTRY_HEADER.size))
    if signature != _ENTRY_SIGNATURE:
        raise damaged("zip")
    file.seek(name_length + extra_length, io.SEEK_CUR)
    return ZipExtFile(file, "r", entry)


class _Seekable(io.RawIOBase):
    """Keeps a copy of what a stream has given. A zip's own stream starts again whenever a reader seeks backwards."""

    name = ""  # pydicom and PyAV ask for one

    def __init__(self, stream: ZipExtFile, size: int, copy: IO[bytes]) -> None:
        self._stream = stream
        self._size = size
        self._copy = copy
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        while (missing := end - self._copy.seek(0, io.SEEK_END)) > 0:
            with _refusing_damage():
                if not (chunk := self._stream.read(min(missing, _CHUNK_BYTES))):
                    raise EOFError
            self._copy.write(chunk)
        self._copy.seek(min(self._position, end))
        content = self._copy.read(max(end - self._position, 0))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


class _ShortReads:
    """Stands between `zipfile` and a file, because `zipfile` reads and parses a directory of any size at once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        if size > _MAX_DIRECTORY_BYTES:
            raise _too_many_entries()
        return self._file.read(size)


def _archive(file: BinaryIO) -> ZipFile:
    with _refusing_damage():
        return ZipFile(_ShortReads(file))


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise damaged("zip") from None


def _too_many_entries() -> TooLarge:
    return TooLarge("clip_too_large", f"Zips may have at most {MAX_ENTRIES:,} entries. Unzip the files first.")
