"""Turns OpenIGTLink images, with their poses and scales, into one session's packets."""

import numpy as np
from PIL import Image as Picture

from sonoguide.imaging import frames
from sonoguide.messages import Frame, ImuSample, Include, Packet, Quaternion, RawImage
from sonoguide.sensors import rotations
from sonoguide.transports.igtl.geometry import Pose, Spacing
from sonoguide.transports.igtl.incoming import Image


class Packets:
    """Builds a session's packets. Times count from its first image."""

    def __init__(self, first: Image) -> None:
        self._start_us = first.time_us
        self._sequence = 0
        self._stretch = 1.0

    def build(self, image: Image, pose: Pose | None, spacing: Spacing | None) -> Packet:
        """Returns the next packet. It always asks for measurements, since a ruler may give the scale."""
        self._sequence += 1
        time_us = image.time_us - self._start_us
        imu = []
        if pose is not None:
            w, x, y, z = rotations.to_quaternion(pose.probe).tolist()
            imu.append(ImuSample(time_us=time_us, orientation=Quaternion(w=w, x=x, y=y, z=z)))
        return Packet(
            sequence=self._sequence,
            frame=Frame(time_us=time_us, raw=self._with_square_pixels(_grey(image), spacing)),
            imu=imu,
            include=Include(landmarks=True, pixel_size_mm=spacing[1] if spacing else None),
        )

    def _with_square_pixels(self, picture: Picture.Image, spacing: Spacing | None) -> RawImage:
        """Keeps the last width while it is within a pixel, or unknown: a new size would start the scan over."""
        if spacing and abs(spacing[0] / spacing[1] - self._stretch) * picture.width > 0.5:
            self._stretch = spacing[0] / spacing[1]
        width = max(round(picture.width * self._stretch), 1)
        frames.check_size(width, picture.height)
        pixels = picture.resize((width, picture.height), Picture.Resampling.BICUBIC).tobytes()
        return RawImage(width=width, height=picture.height, pixels=pixels)


def _grey(image: Image) -> Picture.Image:
    values = image.values[..., :3] if image.values.ndim == 3 else image.values
    with np.errstate(all="ignore"):
        return Picture.fromarray(frames.to_8_bits(values, frames.levels_of([values]))).convert("L")
