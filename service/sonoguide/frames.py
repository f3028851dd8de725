"""Turns what a scanner sends into the pixels that a model sees."""

import io
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from sonoguide import limits
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.vocabulary import Pixels

FORMATS = ("PNG", "JPEG")


class Size(NamedTuple):
    width: int
    height: int


def check_size(width: int, height: int) -> None:
    if width * height > limits.FRAME_PIXELS:
        raise _too_many_pixels()


def decode(file: BinaryIO) -> Pixels:
    """Reads a PNG or JPEG as 8-bit grey, the way up that a viewer shows it."""
    try:
        with Image.open(file, formats=FORMATS) as image:
            check_size(*image.size)
            ImageOps.exif_transpose(image, in_place=True)
            return _grey(image)
    except Image.DecompressionBombError:
        raise _too_many_pixels() from None
    except (OSError, SyntaxError, ValueError):
        raise InvalidInput("bad_frame", "The image is not a complete PNG or JPEG.") from None


def encode_png(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def prepare(pixels: Pixels, size: Size) -> Pixels:
    """Stretches a frame to a model's size, so that a fraction of one is the same fraction of the other."""
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))


def _grey(image: Image.Image) -> Pixels:
    if image.mode.startswith("I"):
        # Pillow clips 16 bits instead of scaling them, and scanners often fill only 10 or 12.
        deep = np.asarray(image, dtype=np.uint16)
        return (deep >> max(int(deep.max()).bit_length() - 8, 0)).astype(np.uint8)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image.convert("L"))


def _too_many_pixels() -> TooLarge:
    return TooLarge("frame_too_large", f"A frame may have at most {limits.FRAME_PIXELS:,} pixels.")
