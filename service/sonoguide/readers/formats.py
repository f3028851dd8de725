"""Opens a clip with the reader that its content calls for."""

import io
from types import ModuleType
from typing import BinaryIO

from sonoguide import limits
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.readers.footage import Footage

FORMATS = "MP4, MOV, AVI, WebM, GIF, PNG, JPEG, BMP, TIFF, DICOM or PLUS"

_SIGNATURE_BYTES = 512


def is_clip(file: BinaryIO) -> bool:
    start = _start(file)
    return any(reader.recognises(start) for reader in _readers())


def read_clip(file: BinaryIO) -> Footage:
    if file.seek(0, io.SEEK_END) > limits.CLIP_BYTES:
        raise TooLarge("clip_too_large", f"A clip may have at most {limits.CLIP_BYTES >> 30} GiB.")
    start = _start(file)
    for reader in _readers():
        if reader.recognises(start):
            return reader.read(file)
    raise InvalidInput("bad_clip", f"The clip is not an {FORMATS} file." if start else "The clip is empty.")


def _readers() -> tuple[ModuleType, ...]:
    from sonoguide.readers import dicom, images, plus, video  # a server is ready sooner without their libraries

    return dicom, images, video, plus  # DICOM comes first, since its preamble may be a TIFF header


def _start(file: BinaryIO) -> bytes:
    file.seek(0)
    start = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    return start
