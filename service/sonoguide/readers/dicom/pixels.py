"""Decodes one frame of a DICOM file to 8-bit grey."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import encaps, uid
from pydicom.dataset import Dataset
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import as_pixel_options

from sonoguide.arrays import Pixels
from sonoguide.errors import SonoguideError
from sonoguide.imaging import frames
from sonoguide.imaging.frames import Levels
from sonoguide.readers.dicom.colour import brightness
from sonoguide.readers.footage import damaged

# Each is named, so that pydicom cannot pick a GPL decoder, or GDCM, which ends the process on a damaged frame.
_PLUGINS = {
    uid.RLELossless: "pydicom",
    uid.JPEGBaseline8Bit: "pillow",
    uid.JPEGExtended12Bit: "pillow",
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pillow"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
}
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
_MARKER = re.compile(rb"\xff[^\0\xff]")  # fill bytes may come before it
_START_OF_FRAME = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_END_OF_IMAGE = b"\xff\xd9"
_MAX_BITS_TRUSTED = 12
_MIN_PEAK = 1 / 16  # of white; a cine that is never brighter would be all black


class _Header(NamedTuple):
    """What a compressed frame says about itself."""

    width: int
    height: int
    bits: int | None = None
    offset: int = 0


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Turns any error from pydicom into a refusal that does not quote the file."""
    try:
        yield
    except SonoguideError:
        raise
    except Exception:  # pydicom and its decoders have no error type of their own
        raise damaged("DICOM file") from None


def syntax_of(tags: Dataset) -> uid.UID:
    """Returns the file's transfer syntax, or DICOM's default if it states none."""
    syntax: uid.UID = tags.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
    return syntax


def is_supported(syntax: uid.UID) -> bool:
    """Returns whether frames in this transfer syntax can be decoded."""
    return syntax in (*uid.UncompressedTransferSyntaxes, *_PLUGINS, *_LOSSLESS_JPEG)


def without_padding(content: bytes) -> bytes:
    """Returns a JPEG-family frame from its first marker to its last. A frame with no end marker is refused."""
    with refusing_damage():
        if content.startswith(b"\xff\xff"):
            content = b"\xff" + content.lstrip(b"\xff")
        end = content.rindex(_END_OF_IMAGE, _header(content).offset if content.startswith(b"\xff\xd8") else 0)
        return content[: end + len(_END_OF_IMAGE)]


class Decoder:
    """Decodes a cine's frames, so that the same stored value has the same brightness in all of them."""

    def __init__(self, tags: Dataset, samples: Iterable[bytes]) -> None:
        """`samples` are frames from all over the cine. They are read only where the tags leave the range open."""
        self._tags = tags
        self._syntax = syntax_of(tags)
        self._palette = _palette(tags) if tags.PhotometricInterpretation == "PALETTE COLOR" else None
        self._levels = Levels(0, 2**tags.BitsStored)
        if self._palette is None and (tags.BitsStored > _MAX_BITS_TRUSTED or tags.PixelRepresentation):
            self._levels = self._levels_in(map(self._values, samples))

    def grey(self, content: bytes) -> Pixels:
        """Decodes one frame's bytes to 8-bit grey."""
        with refusing_damage():
            values = self._values(content)
            if self._palette is not None:
                return self._palette[values].reshape(self._tags.Rows, self._tags.Columns)
            pixels = brightness(frames.to_8_bits(values, self._levels), self._tags.PhotometricInterpretation)
            return 255 - pixels if self._tags.PhotometricInterpretation == "MONOCHROME1" else pixels

    def _levels_in(self, samples: Iterable[NDArray[Any]]) -> Levels:
        """Finds the range in use. Many programs state 16 bits and fill fewer, or never use the sign."""
        tags = self._tags
        used = frames.levels_of(samples)
        if tags.BitsStored > _MAX_BITS_TRUSTED and used.span <= _MIN_PEAK * 2**tags.BitsStored:
            return used
        if used.black < 0:
            return Levels(-(2 ** (tags.BitsStored - 1)), 2**tags.BitsStored)
        return Levels(0, 2 ** (tags.BitsStored - tags.PixelRepresentation))

    def _values(self, content: bytes) -> NDArray[Any]:
        tags = self._tags
        syntax = self._syntax
        if syntax.is_compressed and syntax != uid.RLELossless:
            header = _header(content)
            if header[:2] != (tags.Columns, tags.Rows):  # a decoder allocates what this says, whatever the tags do
                raise damaged("DICOM file")
            if header.bits and syntax in uid.JPEGTransferSyntaxes and (header.bits > 8 or syntax in _LOSSLESS_JPEG):
                return _through_ffmpeg(content, tags, header.bits)
        options = as_pixel_options(tags, number_of_frames=1, pixel_keyword="PixelData")
        options["photometric_interpretation"] = _layout(tags, content)
        options.pop("extended_offsets", None)
        source = encaps.encapsulate([content]) if syntax.is_compressed else content
        return get_decoder(syntax).as_array(source, raw=True, decoding_plugin=_PLUGINS.get(syntax, ""), **options)[0]


def _palette(tags: Dataset) -> Pixels:
    """Returns a table of the grey that each stored value stands for."""
    indices = np.arange(2 ** min(tags.BitsAllocated, 16), dtype=np.uint8 if tags.BitsAllocated == 8 else np.uint16)
    colours = apply_color_lut(indices[None], tags)[..., :3]
    table: Pixels = np.asarray(Image.fromarray(frames.to_8_bits(colours, frames.levels_of([colours]))).convert("L"))[0]
    return table


def _layout(tags: Dataset, content: bytes) -> str:
    """Returns the PhotometricInterpretation under which pydicom gives a frame's samples as they are stored."""
    if tags.SamplesPerPixel == 1:
        return "MONOCHROME2"
    is_subsampled = len(content) == tags.Rows * tags.Columns * tags.BitsAllocated // 4
    return "YBR_FULL_422" if is_subsampled and not syntax_of(tags).is_compressed else "RGB"


def _header(content: bytes) -> _Header:
    if not content.startswith(b"\xff\xd8"):
        return _Header(*Image.open(io.BytesIO(content), formats=["JPEG2000"]).size)
    at = 2
    while marker := _MARKER.search(content, at):
        at = marker.end()
        if content[at - 1] in _START_OF_FRAME:
            height, width = (int.from_bytes(content[at + start : at + start + 2]) for start in (3, 5))
            return _Header(width, height, content[at + 2], at)
        at += int.from_bytes(content[at : at + 2])
    raise damaged("DICOM file")


def _through_ffmpeg(content: bytes, tags: Dataset, bits: int) -> NDArray[Any]:
    """Decodes the JPEGs that Pillow cannot: lossless ones, and those of 12 bits."""
    frame = av.CodecContext.create("mjpeg", "r").decode(av.Packet(content))[0]
    assert isinstance(frame, av.VideoFrame)
    if bits > 8 and tags.BitsAllocated > 8:  # lossless RGB may take a ninth bit for its differences
        values = frame.to_ndarray(format="gray16le").astype(np.uint16, copy=False)
        # FFmpeg moves the bits to the top, and so a sign to where it belongs.
        return (values.view(np.int16) if tags.PixelRepresentation else values) >> (16 - bits)
    if tags.SamplesPerPixel == 1:
        return frame.to_ndarray()
    # FFmpeg guesses the colour space from the components' names, so they are taken as they are.
    if frame.format.is_rgb:
        return frame.to_ndarray(format="rgb24")
    return np.ascontiguousarray(np.moveaxis(frame.to_ndarray(format=frame.format.name), 0, -1))
