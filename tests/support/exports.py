"""Zips and HEIC photos, written as clinics' computers and phones write them."""

import io
import struct
import zipfile

import av
import numpy as np


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    """`members` maps each name to its bytes, in the zip's own order."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def encrypted(content):
    """Marks a zip's last member as protected by a password."""
    flags = content.rindex(b"PK\x01\x02") + 8
    return content[:flags] + b"\x01" + content[flags + 1 :]


def box(kind, *parts):
    body = b"".join(parts)
    return struct.pack(">I4s", 8 + len(body), kind) + body


def heic(pixels, tile=64, transforms=()):
    """A grid of HEVC tiles. `transforms` are boxes such as `irot`, in the order in which they apply."""
    height, width = pixels.shape
    rows, columns = -(-height // tile), -(-width // tile)
    padded = np.pad(pixels, ((0, rows * tile - height), (0, columns * tile - width)), "edge")
    setup, tiles = _hevc(padded.reshape(rows, tile, columns, tile).swapaxes(1, 2).reshape(-1, tile, tile))
    numbers = range(2, len(tiles) + 2)  # item 1 is the grid
    start = box(b"ftyp", b"heic\0\0\0\0mif1heic")
    offsets = np.cumsum([len(start) + 8, *map(len, tiles)])
    kinds = [(1, b"grid"), *((number, b"hvc1") for number in numbers)]
    places = [(1, 1, 0, 8), *((number, 0, offsets[number - 2], len(tiles[number - 2])) for number in numbers)]
    properties = box(b"ipco", box(b"hvcC", setup), box(b"ispe", struct.pack(">4xII", tile, tile)), *transforms)
    of_grid = struct.pack(">HB", 1, len(transforms)) + bytes(0x83 + at for at in range(len(transforms)))
    of_tiles = (struct.pack(">H3B", number, 2, 0x81, 2) for number in numbers)
    meta = box(
        b"meta",
        bytes(4),
        box(b"pitm", struct.pack(">4xH", 1)),
        box(b"iinf", struct.pack(">4xH", len(kinds)), *(box(b"infe", struct.pack(">B3xH2x4sx", 2, *k)) for k in kinds)),
        box(b"iref", bytes(4), box(b"dimg", struct.pack(f">{len(tiles) + 2}H", 1, len(tiles), *numbers))),
        box(b"iprp", properties, box(b"ipma", struct.pack(">4xI", len(kinds)), of_grid, *of_tiles)),
        box(b"idat", struct.pack(">2x2B2H", rows - 1, columns - 1, width, height)),
        box(
            b"iloc",
            struct.pack(">B3xBxH", 1, 0x44, len(places)),
            *(struct.pack(">HH2xHII", item, method, 1, offset, length) for item, method, offset, length in places),
        ),
    )
    return start + box(b"mdat", *tiles) + meta


def _hevc(pictures):
    """The decoder's setup, and each picture coded by itself."""
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        settings = "keyint=1:lossless=1:log-level=none:pools=none:frame-threads=1:info=0"
        stream = container.add_stream("libx265", 1, {"x265-params": settings, "preset": "ultrafast"})
        stream.height, stream.width = pictures[0].shape
        stream.pix_fmt = "yuvj420p"
        for picture in (*pictures, None):
            container.mux(stream.encode(None if picture is None else av.VideoFrame.from_ndarray(picture, "gray")))
    with av.open(io.BytesIO(file.getvalue())) as container:
        return container.streams.video[0].codec_context.extradata, [bytes(p) for p in container.demux() if p.size]
