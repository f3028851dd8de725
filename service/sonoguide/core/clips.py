"""A clip is a session replayed: its frames and side files go through the same step function."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import numpy as np

from sonoguide.core.pipeline import Observation, Outcome, Picture, Pipeline
from sonoguide.errors import InvalidInput
from sonoguide.messages import BestFrame, Clip, Plane, Step
from sonoguide.readers.sensors import read_gaze, read_imu
from sonoguide.readers.video import read_frames
from sonoguide.vocabulary import TARGET_PLANES, Floats, Target


@dataclass(frozen=True)
class ClipFiles:
    clip: BinaryIO
    imu: BinaryIO | None = None
    gaze: BinaryIO | None = None


class _Candidate(NamedTuple):
    merit: float
    picture: Picture
    plane: Plane


def observations(files: ClipFiles) -> Iterator[Observation]:
    """One packet for each frame, with the sensor samples since the frame before. Decodes as it goes."""
    imu, gaze = _Feed(read_imu(files.imu)), _Feed(read_gaze(files.gaze))
    frames = 0
    for frames, (time_us, decode) in enumerate(read_frames(files.clip), start=1):
        yield Observation(frames, Picture(time_us, decode), imu.until(time_us), gaze.until(time_us))
    if frames > 1 and gaze.is_unused():
        raise InvalidInput(
            "bad_table", "The gaze file starts after the clip ends. Its times count from the first frame."
        )


async def analyze_clip(pipeline: Pipeline, files: ClipFiles, target: Target, pixel_size_mm: float | None) -> Clip:
    state, packets = pipeline.new_scan(target), observations(files)
    steps: list[Step] = []
    best: _Candidate | None = None
    while observation := await asyncio.to_thread(next, packets, None):
        step, state = outcome = await pipeline.step(state, observation)
        if step.plane is None or observation.picture is None:
            continue
        steps.append(step)
        merit = _merit(outcome, step.plane, pipeline.manifest.scoring.least_for_best_frame)
        if merit > (best.merit if best else 0):
            best = _Candidate(merit, observation.picture, step.plane)

    if best is None:
        return Clip(steps=steps, best=None)
    if target != "head":
        return Clip(steps=steps, best=BestFrame(time_us=best.picture.time_us))
    found = await pipeline.landmarks(await asyncio.to_thread(best.picture.decode), best.plane, pixel_size_mm)
    frame = BestFrame(time_us=best.picture.time_us, head_circumference_mm=found.head_circumference_mm, landmarks=found)
    return Clip(steps=steps, best=frame)


def _merit(outcome: Outcome, plane: Plane, least_score: float) -> float:
    """How good a frame is to keep: by its own skill score or, with no skill model, by its plane. 0 if it is no good."""
    if scores := outcome.state.frame_scores:
        # Any standard brain plane comes before every frame that is none.
        return scores[-1] + plane.label.startswith("brain") if scores[-1] >= least_score else 0
    return plane.probabilities[plane.label] if plane.label == TARGET_PLANES[outcome.state.target] else 0


class _Feed:
    def __init__(self, samples: Floats) -> None:
        self._samples, self._times, self._sent = samples, np.ascontiguousarray(samples[:, 0]), 0

    def until(self, time_us: int) -> Floats:
        start, self._sent = self._sent, max(self._sent, int(np.searchsorted(self._times, time_us, side="right")))
        return self._samples[start : self._sent]

    def is_unused(self) -> bool:
        return len(self._samples) > 0 and self._sent == 0
