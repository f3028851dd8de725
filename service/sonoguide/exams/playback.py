"""Turns a clip and its side files into the packets that a scanner would have sent."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from sonoguide import limits
from sonoguide.anatomy import Target
from sonoguide.arrays import Floats, Pixels
from sonoguide.errors import InvalidInput, SonoguideError, TooLarge
from sonoguide.exams.zoom import ZoomWatch
from sonoguide.inference.assessment import Assessment
from sonoguide.inference.measuring import NO_SCALE, PixelSize
from sonoguide.inference.observations import LazyFrame, Observation
from sonoguide.inference.pipeline import Pipeline
from sonoguide.inference.resampling import GAZE_COLUMNS, IMU_COLUMNS, Sample
from sonoguide.messages import ClipOptions, Landmarks, Setup, Withheld
from sonoguide.readers.formats import read_clip
from sonoguide.readers.panes import place_of
from sonoguide.readers.sensor_logs import read_gaze, read_imu
from sonoguide.stores.files import named, opened
from sonoguide.timing import STEPS_PER_SECOND

_Sensor = Literal["IMU", "gaze"]

_UNTIMED = "The cine has no timing, so every frame is a step, and the times are made up at 6 frames a second."
_PLAYED_AT = "The cine has no timing, so it is timed by the rate at which it asks to be played: {:g} frames a second."
_OWN_SCALES = "The screen's panes have different scales, so each keeps its own, and the given pixel size is not used."
_RESIZED = "The frames change size, so one pixel size cannot be true of the whole clip. Cut the clip there."
_CLIP_CODES = ("bad_clip", "bad_frame", "clip_too_large", "frame_too_large")


@dataclass(frozen=True)
class ClipFiles:
    clip: BinaryIO
    imu: BinaryIO | None = None
    gaze: BinaryIO | None = None


@contextmanager
def local_files(clip: Path, imu: Path | None = None, gaze: Path | None = None) -> Iterator[ClipFiles]:
    """For a command line alone: a refusal from within names the file at fault, which the service must never do."""
    with ExitStack() as stack:
        files = ClipFiles(
            stack.enter_context(opened(clip)),
            stack.enter_context(opened(imu)) if imu else None,
            stack.enter_context(opened(gaze)) if gaze else None,
        )
        if not files.clip.seekable():
            raise named(clip, InvalidInput("unreadable_file", "A clip must be a file, not a pipe."))
        try:
            yield files
        except SonoguideError as error:
            blamed = getattr(error, "__notes__", [])
            if "IMU" in blamed or "gaze" in blamed:
                raise named((imu if "IMU" in blamed else gaze) or clip, error) from None
            raise named(clip, error) if error.code in _CLIP_CODES else error from None


def playbacks(files: ClipFiles, options: ClipOptions) -> Iterator["Playback"]:
    """One for each pane of the screen, largest first. They share the files, so be done with one before the next."""
    first = Playback(files, options)
    yield first
    for pane in range(1, first.pane_count):
        yield Playback(files, options, pane)


class Playback:
    """One packet for each frame, with the sensor samples since the frame before. Decodes as it goes, and only once.

    A caller that measures must pass every step to `watch`, or a change of zoom goes unseen.
    """

    def __init__(self, files: ClipFiles, options: ClipOptions, pane: int = 0) -> None:
        """A region in the options picks the pane instead."""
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
        imu = _read("IMU", files.imu, imu_reader) if files.imu else footage.orientations
        self._imu = _Feed("IMU", np.empty((0, IMU_COLUMNS)) if imu is None else imu, options.imu_offset_s)
        gaze_reader = partial(read_gaze, notes=self.notes)
        gaze = _read("gaze", files.gaze, gaze_reader) if files.gaze else np.empty((0, GAZE_COLUMNS))
        self._gaze = _Feed("gaze", gaze, options.gaze_offset_s)
        self._frame_rate = options.frame_rate
        self._has_side_files = bool(files.imu or files.gaze)

        geometry = footage.geometry
        self._pixel_size_mm = (geometry.overridable and options.pixel_size_mm) or geometry.pixel_size_mm
        if options.pixel_size_mm and self._pixel_size_mm and not geometry.overridable:
            self._note(_OWN_SCALES)
        self._doubt = None if self._pixel_size_mm else geometry.doubt
        if self._doubt:
            self._note(self._doubt)
        self._shape: tuple[int, ...] | None = None
        self._zoom = ZoomWatch()

    def __iter__(self) -> Iterator[Observation]:
        number = 0
        time_us = 0
        for number, (stated_us, decode) in enumerate(self._footage.frames, start=1):
            time_us = self._made_up_time_us(number) if stated_us is None else stated_us
            picture = LazyFrame(time_us, partial(self._decoded, decode))
            yield Observation(number, picture, self._imu.until(time_us), self._gaze.until(time_us))
        if number > 1:
            self._imu.check_overlap(time_us)
            self._gaze.check_overlap(time_us)

    def fall_back_on(self, pixel_size_mm: float, *, despite_doubt: bool) -> None:
        """Gives a scale to a file that states none, or one in doubt. Call it before the first frame."""
        if not self._pixel_size_mm and (despite_doubt or not self._doubt) and self._footage.geometry.overridable:
            self._pixel_size_mm = pixel_size_mm
            self._doubt = None

    @property
    def scale_notes(self) -> list[str]:
        """Why the file's scale cannot be trusted, if it cannot."""
        return [self._doubt] if self._doubt else []

    def watch(self, pipeline: Pipeline, assessment: Assessment, time_us: int) -> None:
        """Looks for a change of zoom. Call it with each step's assessment, in order."""
        is_at_stake = self._pixel_size_mm and not self._doubt and self._footage.length != 1
        if is_at_stake and (change := self._zoom.change(pipeline, assessment, time_us)):
            self._distrust(change)

    def pixel_size_at(self, time_us: int) -> PixelSize | str:
        """Of the frames as they were yielded, or why there is none. It is valid once all of them have been.

        If the scale changes, nothing tells which part the stated one is true of, so there is none at any time.
        """
        size = self._pixel_size_mm
        return self._doubt or ((size, size) if size else NO_SCALE)

    def measured(self, pipeline: Pipeline, assessment: Assessment, target: Target, time_us: int) -> Landmarks:
        """A step's outlines and lengths at `pixel_size_at`. With no scale, they are withheld for the true reason."""
        size = self.pixel_size_at(time_us)
        if isinstance(size, str):
            return unscaled(pipeline.outline(assessment, target, None), size)
        return pipeline.outline(assessment, target, size)

    def share_done(self, frames: int) -> float | None:
        return min(frames / self._footage.length, 1) if self._footage.length else None

    def _decoded(self, decode: Callable[[], Pixels]) -> Pixels:
        pixels = decode()
        self._shape = self._shape or pixels.shape
        if pixels.shape != self._shape and self._pixel_size_mm and not self._doubt:
            self._distrust(_RESIZED)
        return pixels

    def _distrust(self, reason: str) -> None:
        self._doubt = reason
        self._note(reason)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _made_up_time_us(self, number: int) -> int:
        display_rate = self._footage.display_rate
        if self._frame_rate is None and self._footage.length != 1:
            if self._has_side_files:  # a display rate may be slow motion
                raise InvalidInput("bad_clip", "The cine has no timing. Give its frame rate to align the side files.")
            self._note(_PLAYED_AT.format(display_rate) if display_rate else _UNTIMED)
        rate = self._frame_rate or display_rate or STEPS_PER_SECOND
        if (self._footage.length or number) / rate > limits.CLIP_SECONDS:
            raise TooLarge(
                "clip_too_large", f"A clip may last {limits.CLIP_SECONDS // 60} minutes. Give its frame rate."
            )
        return round((number - 1) * 1_000_000 / rate)


def unscaled(landmarks: Landmarks, reason: str) -> Landmarks:
    """Of landmarks that were found with no pixel size, says why there was none."""
    withheld = [Withheld(name=w.name, reason=reason) if w.reason == NO_SCALE else w for w in landmarks.withheld]
    return landmarks.model_copy(update={"withheld": withheld})


@contextmanager
def _blaming(sensor: _Sensor) -> Iterator[None]:
    try:
        yield
    except SonoguideError as error:
        error.add_note(sensor)
        raise


def _read(sensor: _Sensor, file: BinaryIO, reader: Callable[[BinaryIO], Floats]) -> Floats:
    if file.seekable():  # another pane may have read it
        file.seek(0)
    with _blaming(sensor):
        return reader(file)


class _Feed:
    def __init__(self, sensor: _Sensor, samples: Floats, offset_s: float) -> None:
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
            remedy = "Time it from the first frame, or give an offset."
            with _blaming(self._sensor):
                raise InvalidInput("bad_table", f"The {self._sensor} file does not overlap the clip. {remedy}")
