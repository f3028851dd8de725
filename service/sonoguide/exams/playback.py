"""Turns a clip and its side files into the packets that a scanner would have sent."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from sonoguide import limits
from sonoguide.errors import InvalidInput, TooLarge
from sonoguide.exams.clip_files import ClipFiles
from sonoguide.exams.scale import ClipScale
from sonoguide.exams.sensor_feed import SensorFeed, read_side_file
from sonoguide.messages import ClipOptions, Setup
from sonoguide.readers.formats import read_clip
from sonoguide.readers.panes import place_of
from sonoguide.readers.sensors.logs import read_gaze, read_imu
from sonoguide.sensors.readings import GAZE_COLUMNS, IMU_COLUMNS
from sonoguide.step.observations import LazyFrame, Observation
from sonoguide.step.scale import Given
from sonoguide.timing import STEPS_PER_SECOND

_UNTIMED = "The cine has no timing, so every frame is a step, and the times are made up at 6 frames a second."
_PLAYED_AT = "The cine has no timing, so it is timed by the rate at which it asks to be played: {:g} frames a second."


def playbacks(files: ClipFiles, options: ClipOptions) -> Iterator["Playback"]:
    """Yields a playback of each pane of the screen, largest first. They share the files, so use one at a time."""
    first = Playback(files, options)
    yield first
    for pane in range(1, first.pane_count):
        yield Playback(files, options, pane)


class Playback:
    """Yields one packet for each frame, with the sensor samples since the frame before. It can be played only once.

    It plays the pane with the given index, unless a region in the options picks another.
    """

    def __init__(self, files: ClipFiles, options: ClipOptions, pane: int = 0) -> None:
        footage = self._footage = read_clip(files.clip, options.region or pane)
        region = footage.setup.region
        self.is_still = footage.length == 1
        self.pane_count = 1 if options.region else max(len(footage.panes), 1)
        self.place = place_of(region, footage.panes) if region and self.pane_count > 1 else None  # such as "left"
        self.setup = Setup(
            mounting=options.mounting,
            region=options.region or region,
            flipped=options.flipped != footage.setup.flipped,
            upside_down=options.upside_down,
        )
        self.notes = [*footage.notes, *(() if files.imu or options.mounting else footage.pose_notes)]

        imu_reader = partial(read_imu, convention=options.imu_convention, notes=self.notes)
        imu = read_side_file("IMU", files.imu, imu_reader) if files.imu else footage.orientations
        self._imu = SensorFeed("IMU", np.empty((0, IMU_COLUMNS)) if imu is None else imu, options.imu_offset_s)
        gaze_reader = partial(read_gaze, notes=self.notes)
        gaze = read_side_file("gaze", files.gaze, gaze_reader) if files.gaze else np.empty((0, GAZE_COLUMNS))
        self._gaze = SensorFeed("gaze", gaze, options.gaze_offset_s)
        self._frame_rate = options.frame_rate
        self._has_side_files = bool(files.imu or files.gaze)
        given = Given(options.pixel_size_mm, "override") if options.pixel_size_mm else None
        self.scale = ClipScale(footage.geometry, given, self.setup.region, self._add_note, is_still=self.is_still)

    def __iter__(self) -> Iterator[Observation]:
        number = 0
        time_us = 0
        for number, (stated_us, decode) in enumerate(self._footage.frames, start=1):
            time_us = self._assumed_time_us(number) if stated_us is None else stated_us
            yield Observation(number, LazyFrame(time_us, decode), self._imu.until(time_us), self._gaze.until(time_us))
        if number > 1:
            self._imu.check_overlap(time_us)
            self._gaze.check_overlap(time_us)

    def progress(self, frames: int) -> float | None:
        """Returns the share of the clip that this many frames are, if the file states its length."""
        return min(frames / self._footage.length, 1) if self._footage.length else None

    def _add_note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _assumed_time_us(self, number: int) -> int:
        """Returns a time for a frame that the file gives none. Frames are numbered from 1."""
        display_rate = self._footage.display_rate
        if self._frame_rate is None and not self.is_still:
            if self._has_side_files:  # a display rate may be slow motion
                raise InvalidInput("bad_clip", "The cine has no timing. Give its frame rate to align the side files.")
            self._add_note(_PLAYED_AT.format(display_rate) if display_rate else _UNTIMED)
        rate = self._frame_rate or display_rate or STEPS_PER_SECOND
        if (self._footage.length or number) / rate > limits.CLIP_SECONDS:
            raise TooLarge(
                "clip_too_large", f"A clip may last {limits.CLIP_SECONDS // 60} minutes. Give its frame rate."
            )
        return round((number - 1) * 1_000_000 / rate)
