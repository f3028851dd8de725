"""Turns a clip and its side files into the packets that a scanner would have sent."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from sonoguide import limits
from sonoguide.arrays import Floats
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.inference.observations import LazyFrame, Observation
from sonoguide.inference.resampling import GAZE_COLUMNS, IMU_COLUMNS, Sample
from sonoguide.messages import ClipOptions, Setup
from sonoguide.readers.formats import read_clip
from sonoguide.readers.sensor_logs import read_gaze, read_imu
from sonoguide.timing import STEPS_PER_SECOND

_UNTIMED = "The cine has no timing, so every frame is a step, and the times are made up at 6 frames a second."


@dataclass(frozen=True)
class ClipFiles:
    clip: BinaryIO
    imu: BinaryIO | None = None
    gaze: BinaryIO | None = None


class Playback:
    """One packet for each frame, with the sensor samples since the frame before. Decodes as it goes."""

    def __init__(self, files: ClipFiles, options: ClipOptions) -> None:
        footage = self._footage = read_clip(files.clip)
        imu = read_imu(files.imu) if files.imu else footage.orientations
        self.is_still = footage.length == 1
        self._imu = _Feed("IMU", np.empty((0, IMU_COLUMNS)) if imu is None else imu, options.imu_offset_s)
        gaze = read_gaze(files.gaze) if files.gaze else np.empty((0, GAZE_COLUMNS))
        self._gaze = _Feed("gaze", gaze, options.gaze_offset_s)
        self._frame_rate = options.frame_rate
        self._has_side_files = bool(files.imu or files.gaze)
        self.setup = Setup(
            mounting=options.mounting,
            region=options.region or footage.setup.region,
            flipped=options.flipped != footage.setup.flipped,
            upside_down=options.upside_down,
        )
        given = options.pixel_size_mm
        self.mm_per_pixel = (given, given) if given else footage.mm_per_pixel
        self.notes = [] if files.imu or options.mounting else list(footage.notes)

    def __iter__(self) -> Iterator[Observation]:
        number = 0
        time_us = 0
        for number, (stated_us, decode) in enumerate(self._footage.frames, start=1):
            time_us = self._made_up_time_us(number) if stated_us is None else stated_us
            yield Observation(number, LazyFrame(time_us, decode), self._imu.until(time_us), self._gaze.until(time_us))
        if number > 1:
            self._imu.check_overlap(time_us)
            self._gaze.check_overlap(time_us)

    def share_done(self, frames: int) -> float | None:
        return min(frames / self._footage.length, 1) if self._footage.length else None

    def _made_up_time_us(self, number: int) -> int:
        if self._frame_rate is None and self._footage.length != 1:
            if self._has_side_files:
                raise InvalidInput("bad_clip", "The cine has no timing. Give its frame rate to align the side files.")
            self.notes = self.notes if _UNTIMED in self.notes else [*self.notes, _UNTIMED]
        rate = self._frame_rate or STEPS_PER_SECOND
        if (self._footage.length or number) / rate > limits.CLIP_SECONDS:
            raise TooLarge(
                "clip_too_large", f"A clip may last {limits.CLIP_SECONDS // 60} minutes. Give its frame rate."
            )
        return round((number - 1) * 1_000_000 / rate)


class _Feed:
    def __init__(self, sensor: str, samples: Floats, offset_s: float) -> None:
        samples[:, 0] += round(offset_s * 1e6)
        self._sensor = sensor
        self._samples = samples
        self._times = np.ascontiguousarray(samples[:, 0])
        self._sent = 0

    def until(self, time_us: int) -> list[Sample]:
        start = self._sent
        self._sent = max(self._sent, int(np.searchsorted(self._times, time_us, side="right")))
        return self._samples[start : self._sent].tolist()

    def check_overlap(self, end_us: int) -> None:
        if len(self._times) and (self._times[0] > end_us or self._times[-1] < 0):
            raise InvalidInput(
                "bad_table",
                f"The {self._sensor} file does not overlap the clip. Time it from the first frame, or give an offset.",
            )
