"""Turns what a scanner sends into the pixels that a model sees."""

import io
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from sonoguide import limits
from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput, TooLarge

FORMATS = ("PNG", "JPEG")

warnings.filterwarnings("ignore", module="PIL")  # they quote a file's metadata


class Size(NamedTuple):
    width: int
    height: int


def check_size(width: int, height: int) -> None:
    if width * height > limits.FRAME_PIXELS:
        raise _too_many_pixels()


def decode(file: BinaryIO) -> Pixels:
    with refusing_damage(FORMATS), Image.open(file, formats=FORMATS) as image:
        return upright_grey(image)


def upright_grey(image: Image.Image) -> Pixels:
    """As a viewer shows it."""
    check_size(*image.size)
    image.draft("L", None)  # a JPEG then decodes its brightness alone
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return to_8_bits(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "L" else image.convert("L"))


def to_8_bits(values: NDArray[Any]) -> Pixels:
    """Pillow clips deeper images instead of scaling them, and scanners often fill only 10 or 12 of 16 bits."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0) * (255 if np.nanmax(values) <= 1 else 1)
    deep = values.astype(np.int64) - min(int(values.min()), 0)
    return (deep >> max(int(deep.max()).bit_length() - 8, 0)).astype(np.uint8)


@contextmanager
def refusing_damage(formats: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise _too_many_pixels() from None
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, KeyError, OverflowError, struct.error):
        names = f"{', '.join(formats[:-1])} or {formats[-1]}"
        raise InvalidInput("bad_frame", f"The image is cut off, damaged or not a {names}.") from None


def encode_jpeg(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=80)
    return file.getvalue()


def encode_png(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def prepare(pixels: Pixels, size: Size) -> Pixels:
    """Stretches a frame to a model's size, so that a fraction of one is the same fraction of the other."""
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR, reducing_gap=2))


def _too_many_pixels() -> TooLarge:
    return TooLarge("frame_too_large", f"A frame may have at most {limits.FRAME_PIXELS:,} pixels.")
