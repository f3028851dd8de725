"""Reads real recordings of an approach to a plane.

Each is a folder with `recording.toml`, `video.mp4`, `imu.csv` and, optionally, `gaze.csv`.
"""

import hashlib
import tomllib
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, ValidationError

from sonoguide.anatomy import Target
from sonoguide.arrays import Floats, Pixels
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.exams.clip_files import local_files
from sonoguide.exams.playback import Playback
from sonoguide.imaging import frames
from sonoguide.messages import ClipOptions, Region
from sonoguide.sensors import quaternions
from sonoguide.step.preparation import prepared_steps
from sonoguide.stores.files import named, opened
from sonoguide.timing import STEP_US, STEPS_PER_SECOND
from sonoguide_trainer.datasets.splits import Split, split_of
from sonoguide_trainer.recipe import Section

SCAN_STEPS = 10 * STEPS_PER_SECOND  # the approach to a plane


class _Description(Section):
    format: Literal[1, 2]  # 2 only adds the scanner's setup
    patient: str
    target: Target
    standard_plane_s: NonNegativeFloat
    split: Split | None = None
    mounting: tuple[float, float, float, float] | None = None
    imu_offset_s: float = 0
    gaze_offset_s: float = 0
    imu_convention: str | None = None
    flipped: bool = False
    upside_down: bool = False
    region: Region | None = None

    def clip_options(self) -> ClipOptions:
        """Returns the settings as the options of a clip."""
        mounting = self.mounting and dict(zip("wxyz", self.mounting, strict=True))
        return ClipOptions.model_validate(
            self.model_dump(include=set(ClipOptions.model_fields)) | {"mounting": mounting}
        )


@dataclass(frozen=True)
class Recording:
    """The steps of one approach. The last step is on the standard plane."""

    target: Target
    patient: str
    split: Split
    frames: Pixels
    orientations: Floats
    gaze: Floats  # NaN where it was lost

    @cached_property
    def to_target(self) -> Floats:
        """Returns the turn from each step to the plane, as a quaternion."""
        return quaternions.turn_between(self.orientations, self.orientations[-1])

    @cached_property
    def distances_deg(self) -> Floats:
        """Returns each step's angle from the plane. A rock stays in the plane, so it does not count."""
        return np.linalg.norm(quaternions.to_degrees(self.to_target)[:, [0, 2]], axis=1)

    @cached_property
    def digest(self) -> str:
        """Returns a digest of everything in the recording that training sees."""
        parts = (
            f"{self.target} {self.split}".encode(),
            *(a.tobytes() for a in (self.frames, self.orientations, self.gaze)),
        )
        return hashlib.sha256(b"".join(parts)).hexdigest()


def read_recordings(folder: Path, size: frames.Size) -> list[Recording]:
    """Reads each recording in a folder, with its frames at `size`."""
    paths = sorted(folder.glob("*/recording.toml"))
    if not paths:
        raise InvalidInput("missing_data", "The recordings folder has no subfolder with a recording.toml.")
    recordings = []
    for path in paths:
        try:
            recordings.append(_read(path, size))
        except SonoguideError as error:
            raise InvalidInput("bad_recording", error.message) from None
    if len({(r.patient, r.split) for r in recordings}) > len({r.patient for r in recordings}):
        raise InvalidInput("bad_recording", "One patient's recordings are in different splits.")
    return recordings


def _read(path: Path, size: frames.Size) -> Recording:
    try:
        with opened(path) as file:
            about = _Description.model_validate(tomllib.loads(file.read().decode("utf-8-sig")))
        options = about.clip_options()
    except ValidationError as error:
        raise named(path, InvalidInput.from_validation("bad_recording", error.errors())) from None
    except ValueError as error:
        raise named(path, InvalidInput("bad_recording", f"It is not valid TOML: {error}.")) from None
    gaze = path.with_name("gaze.csv")
    with local_files(path.with_name("video.mp4"), path.with_name("imu.csv"), gaze if gaze.exists() else None) as files:
        steps = _steps_until(Playback(files, options), about.standard_plane_s * 1e6, size)
    if len(steps) < 2 * STEPS_PER_SECOND:
        raise named(
            path, InvalidInput("bad_recording", "Video and IMU must cover the 2 seconds up to standard_plane_s.")
        )
    pixels, orientations, looks = zip(*steps, strict=True)
    split = about.split or split_of(f"recording-{about.patient}", is_test=None)
    return Recording(about.target, about.patient, split, np.stack(pixels), np.stack(orientations), np.stack(looks))


def _steps_until(playback: Playback, end_us: float, size: frames.Size) -> list[tuple[Pixels, Floats, Floats]]:
    """Returns the frames, orientations and gaze of the unbroken run of steps that ends at `end_us`."""
    steps: deque[tuple[Pixels, Floats, Floats]] = deque(maxlen=SCAN_STEPS)
    last_us = -np.inf
    for step in prepared_steps(playback, playback.setup, size):
        if step.time_us > end_us + STEP_US / 2:
            break
        orientation, gaze, _ = step.readings
        if step.state.reset or orientation is None:
            steps.clear()
        if orientation is not None:
            steps.append((step.frame, orientation, np.full(2, np.nan) if gaze is None else gaze))
            last_us = step.time_us
    return list(steps) if last_us >= end_us - STEP_US else []
