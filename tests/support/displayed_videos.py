"""Videos that ask to be displayed otherwise than they are stored."""

import io

import av
import numpy as np
from PIL import Image


def resized(pixels, x, y):
    size = round(pixels.shape[1] * x), round(pixels.shape[0] * y)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS))


def displayed_video(stored, aspect=None, container="mp4", **rotation):
    """One lossless frame. `aspect` is a pixel's width over its height, and `rotation` fills the display matrix."""
    with av.open(file := io.BytesIO(), "w", format=container) as output:
        stream = output.add_stream("libx264", rate=25, options={"qp": "0", "preset": "ultrafast"})
        stream.height, stream.width = stored.shape
        stream.pix_fmt = "yuvj444p"
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        if rotation:
            stream.set_display_rotation(**rotation)
        output.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(stored), format="gray")))
        output.mux(stream.encode())
    return file.getvalue()
