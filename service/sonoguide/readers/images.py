"""Reads stills and animations with Pillow. The pages of a TIFF are a cine with no timing."""

from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, Literal

from numpy.typing import NDArray
from PIL import ExifTags, Image

from sonoguide import limits
from sonoguide.arrays import Pixels
from sonoguide.errors import TooLarge
from sonoguide.imaging import frames
from sonoguide.imaging.geometry import Geometry
from sonoguide.readers.footage import Footage, TimedFrame, check_fits_in_memory, check_limits, sample_indices, start_of
from sonoguide.timing import STEPS_PER_SECOND

_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"BM", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "AVIF")
_ANIMATED_FORMATS = ("PNG", "WEBP", "AVIF")  # a JPEG's further frames are previews or depth maps
_MAX_PAGES = limits.CLIP_SECONDS * STEPS_PER_SECOND  # Pillow's time to turn a page grows with the page's number
_TRANSPOSING = (5, 6, 7, 8)  # of EXIF's orientations
_UNCLEAR_ASPECT = "The image says that its pixels are not square, but not clearly which way. Save it with square ones."


def recognises(start: bytes) -> bool:
    """Returns whether a file that starts with these bytes is an image that Pillow reads for us."""
    return start.startswith(_SIGNATURES) or _is_webp_or_avif(start)


def read(file: BinaryIO) -> Footage:
    """Opens an image. Its pixels are decoded only when its frames are read."""
    if _is_webp_or_avif(start_of(file)):
        check_fits_in_memory(file, "WebP or AVIF file")
    with frames.refusing_damage(_FORMATS):
        pages = _count_pages(file)
        image = Image.open(file, formats=_FORMATS)
        count = getattr(image, "n_frames", 1) if image.format in _ANIMATED_FORMATS else pages
        check_limits(*image.size, count)
        geometry = _geometry(image)
    return Footage(_animation(image, count) if count > pages else _pages(image, count), count, geometry=geometry)


def _is_webp_or_avif(start: bytes) -> bool:
    """An AVIF file's first box lists brands. The first of them may be one that it shares with HEIC."""
    if start[4:8] == b"ftyp":
        brands = {start[at : at + 4] for at in range(8, min(int.from_bytes(start[:4]), len(start)), 4)}
        return bool(brands & {b"avif", b"avis"})
    return start.startswith(b"RIFF") and start[8:12] == b"WEBP"


def _count_pages(file: BinaryIO) -> int:
    """Follows a TIFF's chain of directories. Pillow would parse each, and search all the earlier ones for a loop."""
    start = file.read(4)
    if not start.startswith((b"II", b"MM")):
        return 1
    order: Literal["little", "big"] = "little" if start.startswith(b"II") else "big"
    offset_bytes, count_bytes, entry_bytes = (8, 8, 20) if b"+" in start else (4, 2, 12)
    seen = set()
    file.seek(offset_bytes)
    while (offset := int.from_bytes(file.read(offset_bytes), order)) and offset not in seen:
        seen.add(offset)
        if len(seen) > _MAX_PAGES:
            raise TooLarge("clip_too_large", f"A TIFF may have at most {_MAX_PAGES:,} pages.")
        file.seek(offset)
        file.seek(offset + count_bytes + entry_bytes * int.from_bytes(file.read(count_bytes), order))
    return len(seen)


def _geometry(image: Image.Image) -> Geometry:
    """Pillow applies EXIF's orientation as it decodes, so only the pixels' shape is left."""
    if (densities := _unequal(image.info.get("dpi") or image.info.get("resolution"))) is not None:
        height, width = densities
        is_transposed = image.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSING
        return Geometry(height, width, "aspect ratio") if is_transposed else Geometry(width, height, "aspect ratio")
    # With no unit, FFmpeg writes the pixel's sides where PNG and JFIF ask for their inverses.
    if _unequal(image.info.get("aspect") or image.info.get("jfif_density")):
        return Geometry(doubt=_UNCLEAR_ASPECT, overridable=False)
    return Geometry()


def _unequal(densities: tuple[float, float] | None) -> tuple[float, float] | None:
    x, y = map(float, densities or (0, 0))
    return (x, y) if x > 0 and y > 0 and abs(x / y - 1) > 0.005 else None


def _pages(image: Image.Image, count: int) -> Iterator[TimedFrame]:
    with frames.refusing_damage(_FORMATS):
        levels = frames.levels_of(_sampled(image, count)) if count > 1 and frames.is_deep(image) else None
    for page in range(count):
        with frames.refusing_damage(_FORMATS):
            image.seek(page)
            if page and image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1:  # a thumbnail
                continue
            pixels = frames.upright_grey(image, levels)
        yield None, pixels.view


def _animation(image: Image.Image, count: int) -> Iterator[TimedFrame]:
    """Times each frame by the durations before it. If the first frame has no duration, the cine has no timing."""
    time_ms = 0.0
    is_timed = True
    for index in range(int(image.info.get("default_image", 0)), count):  # a PNG's stand-in for other viewers is skipped
        with frames.refusing_damage(_FORMATS):
            image.seek(index)
            frame = image.copy()
        check_limits(*frame.size, count, time_ms / 1000)
        duration_ms = image.info.get("duration") or 0
        is_timed = is_timed and time_ms + duration_ms > 0
        yield round(1000 * time_ms) if is_timed else None, partial(_grey, frame)
        time_ms += duration_ms


def _grey(frame: Image.Image) -> Pixels:
    with frames.refusing_damage(_FORMATS):
        return frames.upright_grey(frame)


def _sampled(image: Image.Image, count: int) -> Iterator[NDArray[Any]]:
    for page in sample_indices(count):
        image.seek(page)
        frames.check_size(*image.size)
        yield from frames.strips_of(image)
