"""Recognises a file's format by its content, and opens it with the right reader."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import BinaryIO

from sonoguide import limits
from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.messages import Region
from sonoguide.readers import panes, zips
from sonoguide.readers.footage import Footage, NotAClip, start_of

FORMATS = "MP4, MOV, AVI, WebM, WMV, MPG, TS, FLV, GIF, PNG, JPEG, BMP, TIFF, WebP, HEIC, AVIF, DICOM or PLUS"

_READERS = ("images", "heif", "video", "dicom.reader", "plus.reader")


def is_clip(file: BinaryIO) -> bool:
    """Returns whether the file is meant as a still or a clip, even if it is damaged."""
    return why_not_a_clip(file) is None


def why_not_a_clip(file: BinaryIO) -> str | None:
    """Returns why the file is not a still or a clip, or None if it is meant as one. No pixels are read."""
    try:
        reader = _reader_of(file)
        if check := getattr(reader, "check_holds_image", None):
            check(file)
    except NotAClip as error:
        return error.message
    except InvalidInput:
        pass
    finally:
        file.seek(0)
    return None


def read_clip(file: BinaryIO, pane: int | Region = 0) -> Footage:
    """Opens a still or a clip, and returns its frames as they are displayed.

    If the screen has several panes, `pane` picks one: by its index, or as the one most like a region.
    """
    if file.seek(0, io.SEEK_END) > limits.CLIP_BYTES:
        raise TooLarge("clip_too_large", f"A clip may have at most {limits.CLIP_BYTES >> 30} GiB.")
    if zips.recognises(start_of(file)):
        return _read_zipped(file, pane)
    footage: Footage = _reader_of(file).read(file)
    geometry = footage.geometry.checked()
    setup = footage.setup
    chosen = None
    if footage.panes:
        chosen = footage.panes[pane] if isinstance(pane, int) else panes.most_like(pane, footage.panes)
        geometry = chosen.geometry.checked()
        setup = setup.model_copy(update={"region": chosen.region})

    def displayed(decode: Callable[[], Pixels]) -> Pixels:
        return geometry.displayed(panes.isolate(decode(), chosen, footage.panes) if chosen else decode())

    frames = ((time_us, partial(displayed, decode)) for time_us, decode in footage.frames)
    return footage._replace(frames=frames, setup=setup, geometry=geometry)


def _read_zipped(file: BinaryIO, pane: int | Region) -> Footage:
    from sonoguide.readers.archives import expand  # it asks this module which members are clips

    members = expand([lambda: nullcontext(file)])
    if len(members) > 1:
        remedy = "Send it as an exam, or send one of its files."
        raise InvalidInput("bad_clip", f"The zip holds {len(members)} stills or clips, not one. {remedy}")
    with ExitStack() as stack:
        return read_clip(stack.enter_context(members[0].open()), pane).closing(stack)


def _reader_of(file: BinaryIO) -> ModuleType:
    start = start_of(file)
    for reader in _readers(start):
        if reader.recognises(start):
            return reader
    raise NotAClip("bad_clip", f"The file is not an {FORMATS} file." if start else "The file is empty.")


def _readers(start: bytes) -> Iterator[ModuleType]:
    """Yields the readers to try. Each is imported only when its turn comes, as their libraries are slow to load."""
    # A DICOM's preamble may be a TIFF header.
    names = ("dicom.reader",) if start[128:132] == b"DICM" else _READERS
    return (import_module(f"sonoguide.readers.{name}") for name in names)
