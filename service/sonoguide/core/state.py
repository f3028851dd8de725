"""All that a scan remembers from one packet to the next, and the form in which it is stored."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from sonoguide.messages import Manoeuvre
from sonoguide.vocabulary import Floats, Target


class Memory(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Clock(Memory):
    frame_us: int  # the latest frame, stepped or not
    due_us: float  # the next step


class Sampler(Memory):
    clock: Clock | None = None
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


class ScanState(Memory):
    format: Literal[1] = 1
    target: Target
    owner: str  # the weights that made `track` and `frame_scores`
    sequence: int = -1
    sampler: Sampler = Sampler()
    frame_digest: int = 0
    identical_steps: int = 0
    frame_scores: tuple[float, ...] = ()
    track: Track = Track()

    def started_over(self, owner: str) -> Self:
        return self.but(owner=owner, identical_steps=0, frame_scores=(), track=Track())

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()
