"""Converts a packet, from a live scan or a file, to the form that the step function takes."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sonoguide.anatomy import Target
from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging import frames
from sonoguide.messages import Frame, Include, Packet, Setup
from sonoguide.sensors import quaternions
from sonoguide.sensors.readings import Sample

_HALF_TWIST = (0, 0, 0, 1)


class LazyFrame(NamedTuple):
    """A frame that has not been decoded yet."""

    time_us: int
    decode: Callable[[], Pixels]  # called off the event loop, and only if the frame is a step
    frozen: bool = False
    dropped: bool = False  # a newer frame is already waiting


class Observation(NamedTuple):
    """One packet: a frame, if it has one, and the sensor samples that came with it."""

    sequence: int
    picture: LazyFrame | None
    imu: Sequence[Sample] = ()
    gaze: Sequence[Sample] = ()
    include: Include = Include()
    target: Target | None = None
    setup: Setup | None = None
    live: bool = False  # a sender stamped it, and can be told if the stamps are wrong

    @classmethod
    def of(cls, packet: Packet, setup: Setup, *, dropped: bool = False) -> "Observation":
        """Converts a live scan's packet, and moves its sensors' times onto the frames' clock."""
        setup = packet.setup or setup
        frame = packet.frame
        imu_offset_us = setup.imu_offset_us
        gaze_offset_us = setup.gaze_offset_us
        return cls(
            packet.sequence,
            None if frame is None else LazyFrame(frame.time_us, partial(_pixels, frame), frame.frozen, dropped),
            [(s.time_us + imu_offset_us, *s.orientation.wxyz) for s in packet.imu],
            [(s.time_us + gaze_offset_us, s.x, s.y) for s in packet.gaze if s.x is not None and s.y is not None],
            packet.include,
            packet.target,
            packet.setup,
            live=True,
        )


def probe_orientation(orientation: Floats, setup: Setup) -> Floats:
    """Returns the probe's orientation from the IMU's. A flipped image counts as a twist of half a turn."""
    if setup.mounting is not None:
        orientation = quaternions.product(orientation, setup.mounting.wxyz)
    return quaternions.product(orientation, _HALF_TWIST) if setup.flipped else orientation


def _pixels(frame: Frame) -> Pixels:
    if frame.raw is None:
        return frames.decode(io.BytesIO(frame.encoded or b""))
    frames.check_size(frame.raw.width, frame.raw.height)
    return np.frombuffer(frame.raw.pixels, dtype=np.uint8).reshape(frame.raw.height, frame.raw.width)
