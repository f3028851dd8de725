"""PNG, JPEG, BMP and TIFF. The pages of a TIFF are a cine with no timing."""

from collections.abc import Iterator
from typing import BinaryIO

from PIL import Image

from sonoguide.imaging import frames
from sonoguide.readers.footage import Footage, TimedFrame, check_extent

_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"BM", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF")


def recognises(start: bytes) -> bool:
    return start.startswith(_SIGNATURES)


def read(file: BinaryIO) -> Footage:
    with frames.refusing_damage(_FORMATS):
        image = Image.open(file, formats=_FORMATS)
        count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    check_extent(*image.size, count)
    return Footage(_pages(image, count), count)


def _pages(image: Image.Image, count: int) -> Iterator[TimedFrame]:
    for page in range(count):
        with frames.refusing_damage(_FORMATS):
            image.seek(page)
            pixels = frames.upright_grey(image)
        yield None, pixels.view
