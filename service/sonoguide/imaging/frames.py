"""Decodes images to 8-bit grey, encodes them, and resizes them for a model."""

import io
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from sonoguide import limits
from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput, TooLarge

FORMATS = ("PNG", "JPEG")

_STRIP_PIXELS = 2**17
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, TypeError, KeyError, ArithmeticError, RuntimeError, struct.error)

cv2.setNumThreads(0)  # cores are better spent on other frames than on splitting one


class Size(NamedTuple):
    """An image's size in pixels."""

    width: int
    height: int


class Levels(NamedTuple):
    """The range of stored values that runs from black to white."""

    black: float
    span: float


def check_size(width: int, height: int) -> None:
    """Refuses a frame with more pixels than the service accepts."""
    if width * height > limits.FRAME_PIXELS:
        raise _too_many_pixels()


def decode(file: BinaryIO) -> Pixels:
    """Decodes a PNG or JPEG to 8-bit grey."""
    with refusing_damage(FORMATS), Image.open(file, formats=FORMATS) as image:
        return upright_grey(image)


def upright_grey(image: Image.Image, levels: Levels | None = None) -> Pixels:
    """Returns an image in 8-bit grey, turned as a viewer shows it.

    An image of more than 8 bits is scaled from `levels`, or from its own range if none is given.
    """
    check_size(*image.size)
    image.draft("L", None)  # a JPEG then decodes its brightness alone
    ImageOps.exif_transpose(image, in_place=True)
    if is_deep(image):
        levels = levels or levels_of(strips_of(image))
        return np.concatenate([to_8_bits(strip, levels) for strip in strips_of(image)])
    if image.has_transparency_data:
        return np.concatenate([_on_black(strip) for strip in _strips(image)])
    return np.asarray(image if image.mode == "L" else image.convert("L"))


def is_deep(image: Image.Image) -> bool:
    """Returns whether an image has more than 8 bits of grey."""
    return image.mode.startswith(("I", "F"))


def strips_of(image: Image.Image) -> Iterator[NDArray[Any]]:
    """Yields an image's values a few rows at a time, so that a large image is never copied whole."""
    return map(np.asarray, _strips(image))


def levels_of(parts: Iterable[NDArray[Any]]) -> Levels:
    """Returns the range that these values seem to be stored in. Scanners often fill only 10 or 12 of 16 bits."""
    lowest = 0.0
    highest = 0.0
    is_float = False
    for part in parts:
        is_float = part.dtype.kind == "f"
        values = np.nan_to_num(part, posinf=0, neginf=0) if is_float else part
        lowest = min(lowest, float(values.min()))
        highest = max(highest, float(values.max()))
    if is_float and highest <= 1:
        return Levels(lowest, (1 - lowest) * 256 / 255)
    return Levels(lowest, 2 ** max(int(highest - lowest).bit_length(), 8))


def to_8_bits(values: NDArray[Any], levels: Levels) -> Pixels:
    """Scales values from their range to 8 bits. Pillow would clip them instead."""
    if values.dtype == np.uint8 and levels == (0, 256):
        return values
    scaled = np.empty(values.shape, np.uint8)
    rows = max(_STRIP_PIXELS // values[0].size, 1)
    for top in range(0, len(values), rows):
        strip = np.nan_to_num(values[top : top + rows].astype(float), copy=False, posinf=0, neginf=0)
        scaled[top : top + rows] = ((strip - levels.black) * (256 / levels.span)).clip(0, 255)
    return scaled


@contextmanager
def refusing_damage(formats: Sequence[str]) -> Iterator[None]:
    """Turns Pillow's errors into a refusal that names the accepted formats."""
    try:
        yield
    except Image.DecompressionBombError:
        raise _too_many_pixels() from None
    except _DAMAGE:
        names = f"{', '.join(formats[:-1])} or {formats[-1]}"
        raise InvalidInput("bad_frame", f"The image is cut off, damaged or not a {names}.") from None


def encode_jpeg(pixels: Pixels) -> bytes:
    """Returns the pixels as a JPEG file."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=80)
    return file.getvalue()


def encode_png(pixels: Pixels) -> bytes:
    """Returns the pixels as a PNG file."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def prepare(pixels: Pixels, size: Size) -> Pixels:
    """Stretches a frame to a model's size, so that a fraction of one is the same fraction of the other."""
    while True:  # halving is quick, and keeps speckle from aliasing
        height, width = pixels.shape
        across = 2 if width >= 2 * size.width else 1
        down = 2 if height >= 2 * size.height else 1
        if across == down == 1:
            return np.asarray(cv2.resize(pixels, size))
        even = pixels[: height - height % down, : width - width % across]
        pixels = np.asarray(cv2.resize(even, (width // across, height // down), interpolation=cv2.INTER_AREA))


def _strips(image: Image.Image) -> Iterator[Image.Image]:
    rows = max(_STRIP_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):
        yield image.crop((0, top, image.width, min(top + rows, image.height)))


def _on_black(image: Image.Image) -> Pixels:
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA")).convert("L"))


def _too_many_pixels() -> TooLarge:
    return TooLarge("frame_too_large", f"A frame may have at most {limits.FRAME_PIXELS:,} pixels.")
