"""Saves each approach to the target's plane as a recording that training reads."""

import io
import secrets
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from sonoguide.anatomy import ANATOMIES
from sonoguide.arrays import Pixels
from sonoguide.errors import public_error
from sonoguide.exams.previews import preview_of
from sonoguide.imaging import frames
from sonoguide.imaging.crops import CroppedFrame
from sonoguide.messages import NewSession, Packet, RawImage, Step
from sonoguide.step.preparation import crop_of
from sonoguide.stores.files import whole_or_absent, write_text
from sonoguide.timing import STEPS_PER_SECOND
from sonoguide.transports.igtl.bridge import Stepper

_MIN_STEPS = 3 * STEPS_PER_SECOND  # training needs 2 s, and the first step may fall before the first IMU sample
_MAX_STEPS = 11 * STEPS_PER_SECOND  # training reads the last 10 s
_STEPS_TO_LEAVE = 2 * STEPS_PER_SECOND  # away from the plane, before a visit to it is over


class _Moment(NamedTuple):
    time_us: int
    image: RawImage
    orientation: tuple[float, float, float, float]


class Approach(NamedTuple):
    """The steps that lead up to a standard plane, which is the last of them."""

    moments: Sequence[_Moment]
    score: float
    is_frozen: bool = False  # the operator chose the last frame; otherwise the models did


class ApproachFinder:
    """Watches a scan for visits to the target's plane. Each ends at a freeze, or else at its best good frame."""

    def __init__(self, request: NewSession) -> None:
        self._label = ANATOMIES[request.target].standard_plane.label
        self._moments: deque[_Moment] = deque(maxlen=_MAX_STEPS + STEPS_PER_SECOND)
        self._best: Approach | None = None
        self._steps_away = 0

    def update(self, packet: Packet, step: Step) -> Approach | None:
        """Adds a step, and returns the approach if that step has ended one."""
        if not (step.plane and step.probe and step.skill and packet.frame and packet.frame.raw):
            return None
        if step.reset or not packet.imu:
            return self.finish()
        is_on_plane = step.plane.label == self._label
        if step.probe.status == "frozen":
            # A freeze is noticed a second late, and the probe may have moved on meanwhile.
            until_freeze = list(self._moments)[: 1 - STEPS_PER_SECOND]
            if is_on_plane and len(until_freeze) >= _MIN_STEPS:
                self._best = Approach(until_freeze, 1, is_frozen=True)
            return self.finish()

        self._moments.append(_Moment(packet.frame.time_us, packet.frame.raw, packet.imu[-1].orientation.wxyz))
        self._steps_away = 0 if is_on_plane else self._steps_away + 1
        score = step.skill.score or 0
        is_good = is_on_plane and not step.skill.faults and not step.skill.missing
        if is_good and len(self._moments) >= _MIN_STEPS and (self._best is None or score > self._best.score):
            self._best = Approach(list(self._moments)[-_MAX_STEPS:], score)
        return self.finish() if self._best and self._steps_away >= _STEPS_TO_LEAVE else None

    def finish(self) -> Approach | None:
        """Returns the approach of the visit in progress, if it had one, and starts afresh."""
        best, self._best = self._best, None
        self._moments.clear()
        return best


class Recorder:
    """Writes one scan's approaches, each into a new folder. They share a random pseudonym for the patient."""

    def __init__(self, folder: Path, request: NewSession, say: Callable[[str], None]) -> None:
        self._folder = folder
        self._request = request
        self._say = say
        self._patient = secrets.token_hex(4)
        self._count = 0

    def save(self, approach: Approach) -> None:
        """Writes a recording, or says why it could not. A failure does not stop the scan."""
        try:
            self._write(approach)
        except Exception as error:
            cause = error.strerror if isinstance(error, OSError) else public_error(error).message
            self._say(f"An approach was not recorded: {cause}")

    def _write(self, approach: Approach) -> None:
        pictures = self._pictures(approach.moments)
        if pictures is None:
            self._say("An approach was not recorded, since its image could not be told from the screen's text.")
            return
        self._count += 1
        folder = self._folder / f"{self._patient}-{self._count:03}"
        times_us = [moment.time_us - approach.moments[0].time_us for moment in approach.moments]
        with whole_or_absent(folder / "video.mp4") as draft:
            _write_video(draft, pictures, times_us)
        rows = (
            ",".join(f"{number:.6f}" for number in (time_us / 1e6, *moment.orientation))
            for time_us, moment in zip(times_us, approach.moments, strict=True)
        )
        write_text(folder / "imu.csv", "\n".join(["time_s,w,x,y,z", *rows, ""]))
        # This comes last, since training skips a folder that lacks it.
        write_text(folder / "recording.toml", self._description(times_us[-1] / 1e6, is_frozen=approach.is_frozen))
        self._say(f"Recorded {times_us[-1] / 1e6:.0f} s as {folder.name}.")

    def _pictures(self, moments: Sequence[_Moment]) -> list[Pixels] | None:
        """All have the last frame's crop, since a crop that moved would look like the probe's motion."""
        screens = [np.frombuffer(raw.pixels, np.uint8).reshape(raw.height, raw.width) for _, raw, _ in moments]
        crop, _ = crop_of(screens[-1], self._request.setup)
        previews = [preview_of(CroppedFrame(screen, crop)) for screen in screens]
        pictures = [frames.decode(io.BytesIO(preview.jpeg)) for preview in previews if preview]
        return pictures if len(pictures) == len(previews) else None

    def _description(self, seconds: float, *, is_frozen: bool) -> str:
        chosen_by = "the operator froze the image here" if is_frozen else "model-labelled: the best good frame"
        return (
            f'format = 2\npatient = "{self._patient}"\ntarget = "{self._request.target}"\n'
            f"standard_plane_s = {seconds:.3f}  # {chosen_by}\n"
            f"upside_down = {str(self._request.setup.upside_down).lower()}\n"
        )


def _write_video(path: Path, pictures: Sequence[Pixels], times_us: Sequence[int]) -> None:
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream("libvpx-vp9", options={"crf": "8", "b": "0", "deadline": "realtime"})
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width = pictures[0].shape
        stream.pix_fmt = "yuv420p"
        stream.codec_context.time_base = Fraction(1, 1000)
        for picture, time_us in zip(pictures, times_us, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, format="gray")
            frame.pts = round(time_us / 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@asynccontextmanager
async def recording(
    step: Stepper, folder: Path, request: NewSession, say: Callable[[str], None]
) -> AsyncIterator[Stepper]:
    """Yields a stepper that also records. Files are written on a thread, so that guidance goes on meanwhile."""
    finder = ApproachFinder(request)
    recorder = Recorder(folder, request, say)
    with ThreadPoolExecutor(1, "recorder") as thread:

        def save(approach: Approach | None) -> None:
            if approach:
                thread.submit(recorder.save, approach)

        async def step_and_record(packet: Packet) -> Step:
            answer = await step(packet)
            save(finder.update(packet, answer))
            return answer

        try:
            yield step_and_record
        finally:
            save(finder.finish())
