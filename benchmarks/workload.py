"""What the scanners send, and the clips that are uploaded."""

import io
from itertools import count
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from sonoguide.arrays import Pixels
from sonoguide.exams.clip_files import ClipFiles
from sonoguide.exams.playback import Playback
from sonoguide.imaging import frames
from sonoguide.messages import ClipOptions, Frame, GazeSample, ImuSample, Packet, Quaternion
from sonoguide.readers.sensors.logs import read_gaze

FRAME_RATE = 30
_GAZE_PER_FRAME = 4
_HD = frames.Size(1280, 720)


class Workload:
    """The sample sweep with its IMU log, played back and forth, and a real eye tracker's samples at 120 Hz."""

    def __init__(self, data: Path) -> None:
        samples = data / "samples"
        with (samples / "head-sweep.mp4").open("rb") as clip, (samples / "head-sweep.x-imu3.csv").open("rb") as imu:
            played = [(o.picture.decode(), o.imu) for o in Playback(ClipFiles(clip, imu), ClipOptions()) if o.picture]
        self.pixels, self._imu = zip(*played, strict=True)
        self.jpegs = [_jpeg(Image.fromarray(pixels)) for pixels in self.pixels]
        with (data / "devices/gaze/tobii-tx300.tsv").open("rb") as gaze:
            self._gaze = [(x, y) for _, x, y in read_gaze(gaze).tolist() if np.isfinite(x + y)]

    def packets(self, hertz: int, number: int, start: float = 0) -> list[Packet]:
        """Returns a scan's packets. It starts after the share `start` of the sweep there and back."""
        stride = FRAME_RATE // hertz
        first = round(start * 2 * len(self.jpegs))
        packets = []
        for sequence in range(number):
            since = range(first + max((sequence - 1) * stride + 1, 0), first + sequence * stride + 1)
            packets.append(
                Packet(
                    sequence=sequence,
                    frame=Frame(time_us=_time_us(since[-1]), encoded=self.jpegs[self._place(since[-1])]),
                    imu=[sample for frame in since for sample in self._turns(frame)],
                    gaze=[sample for frame in since for sample in self._looks(frame)],
                )
            )
        return packets

    def write_clips(self, folder: Path, *minutes: int, size: frames.Size = _HD) -> list[Path]:
        """Writes H.264 clips at 4 Mbit/s. The sweep is encoded once, and its packets are repeated."""
        with av.open(once := folder / "sweep.mp4", "w") as output:
            stream = output.add_stream("libx264", rate=FRAME_RATE, options={"preset": "veryfast", "b": "4M"})
            stream.width, stream.height = size
            for pixels in self.pixels:
                screen = on_screen(pixels, size)
                output.mux(stream.encode(av.VideoFrame.from_ndarray(screen, format="gray")))
            output.mux(stream.encode())
        return [_repeated(once, folder / f"{length}.mp4", 60 * length) for length in minutes]

    def _place(self, frame: int) -> int:
        last = len(self.jpegs) - 1
        return last - abs(frame % (2 * last) - last)

    def _turns(self, frame: int) -> list[ImuSample]:
        rows = self._imu[self._place(frame)]
        return [
            ImuSample(time_us=_time_us(frame - age / len(rows)), orientation=Quaternion(w=w, x=x, y=y, z=z))
            for age, (_, w, x, y, z) in zip(reversed(range(len(rows))), rows, strict=True)
        ]

    def _looks(self, frame: int) -> list[GazeSample]:
        numbers = range((frame - 1) * _GAZE_PER_FRAME + 1, frame * _GAZE_PER_FRAME + 1)
        looks = ((_time_us(n / _GAZE_PER_FRAME), *self._gaze[n % len(self._gaze)]) for n in numbers)
        return [GazeSample(time_us=time_us, x=x, y=y) for time_us, x, y in looks]


def on_screen(pixels: Pixels, size: frames.Size) -> Pixels:
    """Returns the image on a black screen, as large as fits."""
    return np.asarray(ImageOps.pad(Image.fromarray(pixels), size, Image.Resampling.BILINEAR))


def _time_us(frame: float) -> int:
    return round(frame * 1e6 / FRAME_RATE)


def _jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _repeated(source: Path, path: Path, seconds: int) -> Path:
    with av.open(path, "w") as output:
        for turn in count():
            with av.open(source) as original:
                template = original.streams.video[0]
                assert template.duration and template.time_base  # noqa: PT018
                if (shift := turn * template.duration) * template.time_base >= seconds:
                    break
                stream = output.streams.video[0] if turn else output.add_stream_from_template(template)
                for packet in original.demux(template):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts = packet.pts + shift
                        packet.dts = packet.dts + shift
                        packet.stream = stream
                        output.mux(packet)
    return path
