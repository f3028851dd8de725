"""A packet in the form that the step function takes, whatever brought it."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from sonoguide import frames, geometry
from sonoguide.core.resampling import GAZE_COLUMNS, IMU_COLUMNS
from sonoguide.messages import Frame, Include, Packet, Setup
from sonoguide.vocabulary import Floats, Pixels, Target

_HALF_TWIST = geometry.from_degrees([0, 0, 180])


@dataclass(frozen=True)
class Picture:
    time_us: int
    decode: Callable[[], Pixels]  # called off the event loop, and only if the frame is a step
    frozen: bool = False
    dropped: bool = False  # a newer frame is already waiting


@dataclass(frozen=True)
class Observation:
    sequence: int
    picture: Picture | None
    imu: Floats = field(default_factory=lambda: np.empty((0, IMU_COLUMNS)))
    gaze: Floats = field(default_factory=lambda: np.empty((0, GAZE_COLUMNS)))
    include: Include = field(default_factory=Include)
    target: Target | None = None

    @classmethod
    def of(cls, packet: Packet, setup: Setup, *, dropped: bool = False) -> "Observation":
        """With the sensors' times on the frames' clock."""
        frame = packet.frame
        imu = [(s.time_us + setup.imu_offset_us, *s.orientation.wxyz) for s in packet.imu]
        gaze = [(s.time_us + setup.gaze_offset_us, s.x, s.y) for s in packet.gaze]
        return cls(
            packet.sequence,
            None if frame is None else Picture(frame.time_us, partial(_pixels, frame), frame.frozen, dropped),
            np.array(imu, dtype=float).reshape(-1, IMU_COLUMNS),
            np.array(gaze, dtype=float).reshape(-1, GAZE_COLUMNS),
            packet.include,
            packet.target,
        )


def probe_orientation(imu_orientation: Floats, setup: Setup) -> Floats:
    """A flipped image is what the probe would show if it were twisted half a turn."""
    if setup.mounting is None and not setup.flipped:
        return imu_orientation
    orientation = geometry.from_quaternion(imu_orientation)
    if setup.mounting is not None:
        orientation *= geometry.from_quaternion(setup.mounting.wxyz)
    return geometry.to_quaternion(orientation * _HALF_TWIST if setup.flipped else orientation)


def _pixels(frame: Frame) -> Pixels:
    if frame.raw is None:
        return frames.decode(io.BytesIO(frame.encoded or b""))
    frames.check_size(frame.raw.width, frame.raw.height)
    return np.frombuffer(frame.raw.pixels, dtype=np.uint8).reshape(frame.raw.height, frame.raw.width)
