"""All that a scan remembers from one packet to the next, and the form in which it is stored."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

from sonoguide.messages import Manoeuvre, Reset, Setup
from sonoguide.views import View
from sonoguide.vocabulary import Floats, Target


class Memory(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Clock(Memory):
    frame_us: int  # the latest frame, stepped or not
    due_us: float  # the next step
    usual_interval_us: float = 0


class Sampler(Memory):
    clock: Clock | None = None
    before_leap: Clock | None = None  # to go back to if the latest frame's time turns out to be wild
    imu: bytes = b""  # samples that a later step may need, as float64 rows
    gaze: bytes = b""


class Track(Memory):
    """What guidance has followed without a break."""

    network: bytes = b""
    orientation: tuple[float, ...] | None = None  # w, x, y, z
    steps_with_imu: int = 0
    steps_with_gaze: int = 0
    unfamiliar_steps: int = 0
    manoeuvre: Manoeuvre | None = None

    def network_state(self, size: int) -> Floats:
        return np.frombuffer(self.network, dtype="<f4") if self.network else np.zeros(size, dtype=np.float32)


class Reply(Memory):
    sequence: int
    packet_digest: int
    step: bytes  # deflated JSON


class ScanState(Memory):
    format: Literal[1, 2] = 2  # 2 only adds fields, each with a default
    target: Target
    setup: Setup = Setup()
    owner: str  # the weights that made `track` and `frame_scores`
    sequence: int = -1
    sampler: Sampler = Sampler()
    view: View | None = None
    steps_until_view_check: int = 0
    frame_digest: int = 0
    identical_steps: int = 0
    frame_scores: tuple[float, ...] = ()
    track: Track = Track()
    before_leap: tuple[Track, tuple[float, ...]] | None = None
    reset: Reset | None = None  # to tell the client at the next step
    replies: tuple[Reply, ...] = ()

    def started_over(self, reason: Reset) -> Self:
        return self.but(identical_steps=0, frame_scores=(), track=Track(), before_leap=None, reset=self.reset or reason)

    def to_bytes(self) -> bytes:
        return to_json(self if self.format == 2 else self.but(format=2))
