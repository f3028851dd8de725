"""Everything that a scan remembers from one packet to the next, and the form in which it is stored."""

from typing import Any, Self

import msgspec
from pydantic import BaseModel

from sonoguide.anatomy import Target
from sonoguide.guidance.advice import Track
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.motion import Stillness
from sonoguide.messages import Reset, Setup
from sonoguide.records import StateRecord
from sonoguide.step.capture import Captures
from sonoguide.step.state_migrations import STATE_FORMAT, current_fields
from sonoguide.step.timeline import Timeline


class Reply(StateRecord, frozen=True):
    """An answer that was sent, kept in case its packet is sent again."""

    sequence: int
    packet_digest: int
    step: bytes  # deflated JSON


class ScanState(StateRecord, frozen=True, kw_only=True):
    """The state of one scan. It holds no image."""

    format: int = STATE_FORMAT
    target: Target
    setup: Setup = Setup()
    owner: str  # the weights that made `track` and `frame_scores`
    sequence: int = -1
    timeline: Timeline = Timeline()
    crop: Crop | None = None
    steps_until_crop_check: int = 0
    stillness: Stillness = Stillness()
    frame_scores: tuple[float, ...] = ()
    track: Track = Track()
    before_jump: tuple[Track, tuple[float, ...]] | None = None  # to restore if the last frame's time was wrong
    reset: Reset | None = None  # to tell the client at the next step
    captures: Captures = Captures()  # the best frame of each plane, which a restart keeps
    replies: tuple[Reply, ...] = ()
    receipts: bytes = b""  # one for each recent packet, whether or not its reply is kept

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        """Reads a state that this or an earlier release stored. Raises `ValueError` if it cannot."""
        return msgspec.convert(current_fields(stored), cls, dec_hook=_decode)

    def __bytes__(self) -> bytes:
        return msgspec.msgpack.encode(self, enc_hook=_encode)  # most of a state is bytes, which JSON would enlarge

    def restarted(self, reason: Reset) -> Self:
        """Forgets what the models have tracked. The client is told the first reason since its last step."""
        return self.replace(
            stillness=Stillness(), frame_scores=(), track=Track(), before_jump=None, reset=self.reset or reason
        )


def _encode(value: Any) -> Any:
    """Converts the types that msgspec does not know: messages, and NumPy's numbers."""
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else value.item()


def _decode(kind: Any, value: Any) -> Any:
    return kind.model_validate(value)
