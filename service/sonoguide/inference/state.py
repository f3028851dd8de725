"""All that a scan remembers from one packet to the next, and the form in which it is stored."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator
from pydantic_core import to_json

from sonoguide.anatomy import Target
from sonoguide.arrays import Floats
from sonoguide.imaging.crops import Crop
from sonoguide.inference.capture import KeptFrame
from sonoguide.inference.climbing import Climb
from sonoguide.inference.freezing import Stillness
from sonoguide.inference.records import StateRecord
from sonoguide.inference.resampling import Sampler
from sonoguide.inference.search import Search
from sonoguide.messages import Manoeuvre, Reset, Setup


class Track(StateRecord):
    """What guidance has followed without a break."""

    network: bytes = b""
    orientation: tuple[float, ...] | None = None  # w, x, y, z
    steps_with_imu: int = 0
    steps_with_gaze: int = 0
    unfamiliar_steps: int = 0
    upside_down: float | None = None  # a running mean of the log odds
    manoeuvre: Manoeuvre | None = None
    steps_without_imu: int = 0
    search: Search = Search()
    climb: Climb | None = None  # while the target shows in imagery that the pose does not know

    def network_state(self, size: int) -> Floats:
        return np.frombuffer(self.network, dtype="<f4") if self.network else np.zeros(size, dtype=np.float32)


class Reply(StateRecord):
    sequence: int
    packet_digest: int
    step: bytes  # deflated JSON


class ScanState(StateRecord):
    format: Literal[3] = 3
    target: Target
    setup: Setup = Setup()
    owner: str  # the weights that made `track` and `frame_scores`
    sequence: int = -1
    sampler: Sampler = Sampler()
    crop: Crop | None = None
    steps_until_crop_check: int = 0
    stillness: Stillness = Stillness()
    frame_scores: tuple[float, ...] = ()
    track: Track = Track()
    before_leap: tuple[Track, tuple[float, ...]] | None = None
    reset: Reset | None = None  # to tell the client at the next step
    captured: tuple[KeptFrame, ...] = ()  # the best frame of each plane, which outlasts a start over
    replies: tuple[Reply, ...] = ()
    receipts: bytes = b""  # of recent packets, whether or not their replies are kept

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or fields.get("format") not in (1, 2):
            return fields
        return fields | {
            "format": 3,
            "crop": fields.get("view"),
            "steps_until_crop_check": fields.get("steps_until_view_check", 0),
            "stillness": {"digest": fields.get("frame_digest", 0), "steps": fields.get("identical_steps", 0)},
        }

    def started_over(self, reason: Reset) -> Self:
        """Forgets what the models have followed, and keeps the first reason to tell the client."""
        return self.replace(
            stillness=Stillness(), frame_scores=(), track=Track(), before_leap=None, reset=self.reset or reason
        )

    def __bytes__(self) -> bytes:
        return to_json(self)
