"""A DICOM file's pixel data, one frame at a time and as 8-bit grey."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import av
import numpy as np
from PIL import Image
from pydicom import encaps, uid
from pydicom.dataset import Dataset
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import as_pixel_options

from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.imaging import frames
from sonoguide.readers import video
from sonoguide.readers.footage import TimedFrame, damaged

# Each is named, so that pydicom cannot pick a GPL decoder, or GDCM, which ends the process on a damaged frame.
_PLUGINS = {
    uid.RLELossless: "pydicom",
    uid.JPEGBaseline8Bit: "pillow",
    uid.JPEGExtended12Bit: "pillow",
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pillow"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
}
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
_PIXEL_DATA_TAGS = (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10")
_START_OF_FRAME = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_CHUNK_BYTES = 2**20


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except SonoguideError:
        raise
    except Exception:  # pydicom and its decoders have no error type of their own
        raise damaged("DICOM file") from None


def read_frames(file: BinaryIO, tags: Dataset, count: int) -> Iterator[TimedFrame]:
    """`file` stands at the pixel data's tag."""
    with refusing_damage():
        syntax = tags.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
        if file.read(8 if tags.original_encoding[0] else 12)[:4] not in _PIXEL_DATA_TAGS:
            raise damaged("DICOM file")
        if syntax in uid.MPEGTransferSyntaxes:
            yield from _video_frames(file, syntax)
            return
        if syntax in uid.UncompressedTransferSyntaxes:
            samples = 2 if tags.PhotometricInterpretation == "YBR_FULL_422" else tags.SamplesPerPixel
            stored = _native_frames(file, tags.Rows * tags.Columns * samples * tags.BitsAllocated // 8, count)
        elif syntax in (*_PLUGINS, *_LOSSLESS_JPEG):
            stored = encaps.generate_frames(file, number_of_frames=count)
        else:
            raise InvalidInput("bad_clip", "The DICOM file's transfer syntax is not supported.")
        for content in stored:
            if syntax.is_compressed and syntax != uid.RLELossless and b"\xff\xd9" not in content[-16:]:
                raise damaged("DICOM file")
            yield None, partial(_decode, content, tags, syntax)


def _native_frames(file: BinaryIO, length: int, count: int) -> Iterator[bytes]:
    start = file.tell()
    if file.seek(0, io.SEEK_END) - start < length * count:
        raise damaged("DICOM file")
    file.seek(start)
    return (file.read(length) for _ in range(count))


def _video_frames(file: BinaryIO, syntax: uid.UID) -> Iterator[TimedFrame]:
    encaps.parse_basic_offsets(file)
    with tempfile.TemporaryFile() as joined:
        for offset in encaps.parse_fragments(file)[1]:
            file.seek(offset + 4)
            left = int.from_bytes(file.read(4), "little")
            while left and (chunk := file.read(min(left, _CHUNK_BYTES))):
                left -= joined.write(chunk)
            if left:
                raise damaged("DICOM file")
        joined.seek(0)
        start = joined.read(12)
        bare = "hevc" if "HEVC" in syntax.name else "mpegvideo" if "MPEG2" in syntax.name else "h264"
        packed = "mpegts" if start.startswith(b"\x47") else "mpeg" if start.startswith(b"\0\0\x01\xba") else None
        yield from video.read(joined, video.demuxer_for(start) or packed or bare).frames


def _decode(content: bytes, tags: Dataset, syntax: uid.UID) -> Pixels:
    with refusing_damage():
        if syntax.is_compressed and syntax != uid.RLELossless and _own_size(content) != (tags.Columns, tags.Rows):
            raise damaged("DICOM file")
        values: Any
        if syntax in _LOSSLESS_JPEG:
            values = _lossless_jpeg(content, tags)
        else:
            options = as_pixel_options(tags, number_of_frames=1, pixel_keyword="PixelData")
            options.pop("extended_offsets", None)
            source = encaps.encapsulate([content]) if syntax.is_compressed else content
            values, _ = get_decoder(syntax).as_array(source, decoding_plugin=_PLUGINS.get(syntax, ""), **options)
        if tags.PhotometricInterpretation == "PALETTE COLOR":
            values = apply_color_lut(values, tags)[..., :3]
        elif tags.PhotometricInterpretation == "MONOCHROME1":
            values = 2 ** (tags.BitsStored - tags.PixelRepresentation) - 1 - values.astype(np.int32)
        return np.asarray(Image.fromarray(frames.to_8_bits(values)).convert("L"))


def _own_size(content: bytes) -> tuple[int, int]:
    """A decoder allocates what the frame's own header says, whatever the tags do."""
    if not content.startswith(b"\xff\xd8"):
        return Image.open(io.BytesIO(content), formats=["JPEG2000"]).size
    at = 2
    while content[at + 1] not in _START_OF_FRAME:
        at += 2 + int.from_bytes(content[at + 2 : at + 4])
    return int.from_bytes(content[at + 7 : at + 9]), int.from_bytes(content[at + 5 : at + 7])


def _lossless_jpeg(content: bytes, tags: Dataset) -> np.ndarray:
    frame = av.CodecContext.create("mjpeg", "r").decode(av.Packet(content))[0]
    assert isinstance(frame, av.VideoFrame)
    if tags.SamplesPerPixel == 1:
        return frame.to_ndarray().astype(np.uint16) >> (16 - tags.BitsStored if frame.format.bits_per_pixel > 8 else 0)
    # FFmpeg guesses the colour space from the components' names. Only the tags know it.
    if frame.format.is_rgb:
        components = frame.to_ndarray(format="rgb24")
    else:
        components = np.moveaxis(frame.to_ndarray(format=frame.format.name), 0, -1)
    return components[..., 0] if tags.PhotometricInterpretation.startswith("YBR") else np.ascontiguousarray(components)
