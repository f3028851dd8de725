"""Keeps a session's recent replies, so that a packet that is sent twice is answered twice and stepped once.

Every recent packet leaves a receipt of a few bytes, from which a skipped packet's reply can be made again. Other
replies are kept whole: the latest few, and those that the client has not acknowledged.
"""

import struct
import zlib
from enum import IntEnum
from functools import lru_cache

from sonoguide import limits
from sonoguide.messages import Packet, Step
from sonoguide.step.state import Reply, ScanState

_LATEST_BYTES = 6000
_SAMPLED_BYTES = 4096
_RECEIPT = struct.Struct("<IB")  # It holds a packet's checksum and its outcome.
_text = lru_cache(256)(repr)  # Most packets have the same options.
_NOT_KEPT = "This packet was stepped before, and its reply is no longer kept. Set `acknowledged` in every packet."


class _Outcome(IntEnum):
    SKIPPED = 0
    DROPPED = 1
    STEPPED = 2


def recalled(state: ScanState, packet: Packet, release: str) -> Step | None:
    """Returns the earlier reply to this packet, or None if the session has not had it."""
    digest = _digest(packet)
    for reply in state.replies:
        if reply.sequence == packet.sequence and reply.packet_digest == digest:
            return Step.model_validate_json(zlib.decompress(reply.step))
    outcome = dict(_RECEIPT.iter_unpack(state.receipts)).get(_mark(packet, digest))
    return None if outcome is None else _from_receipt(packet, _Outcome(outcome), release)


def with_reply(state: ScanState, packet: Packet, step: Step) -> ScanState:
    """Returns the state with what it needs to answer this packet again."""
    digest = _digest(packet)
    outcome = _Outcome.DROPPED if step.dropped else _Outcome.SKIPPED if step.skipped else _Outcome.STEPPED
    receipts = state.receipts + _RECEIPT.pack(_mark(packet, digest), outcome)
    replies = state.replies
    if not step.skipped or step.notes:  # A receipt is enough for any other skipped packet.
        deflated = zlib.compress(step.model_dump_json(exclude_none=True).encode(), level=1, wbits=11)
        replies += (Reply(sequence=packet.sequence, packet_digest=digest, step=deflated),)
    return state.replace(
        replies=_still_needed(replies, packet.acknowledged),
        receipts=receipts[-limits.PACKETS_REMEMBERED * _RECEIPT.size :],
    )


def _still_needed(replies: tuple[Reply, ...], acknowledged: int | None) -> tuple[Reply, ...]:
    """Returns the newest replies that fit in the limit. The latest is kept whatever its size."""
    size = 0
    for newer, reply in enumerate(reversed(replies)):
        size += len(reply.step)
        is_missed = acknowledged is not None and reply.sequence > acknowledged
        if newer and size > (limits.UNACKNOWLEDGED_BYTES if is_missed else _LATEST_BYTES):
            return replies[-newer:]
    return replies


def _from_receipt(packet: Packet, outcome: _Outcome, release: str) -> Step:
    return Step(
        sequence=packet.sequence,
        time_us=packet.frame.time_us if packet.frame else None,
        release=release,
        skipped=True,
        dropped=outcome != _Outcome.SKIPPED,
        notes=[_NOT_KEPT] if outcome == _Outcome.STEPPED else [],
    )


def _digest(packet: Packet) -> int:
    """Returns a checksum that tells a repeat from another packet with the same number. It samples the frame."""
    frame = packet.frame
    image = b"" if frame is None else frame.raw.pixels if frame.raw else frame.encoded or b""
    counts = f"{frame and frame.time_us}, {len(image)}, {len(packet.imu)}, {len(packet.gaze)}"
    outline = f"({counts}, {_text(packet.include)}, {packet.target!r}){_text(packet.setup) if packet.setup else ''}"
    return zlib.crc32(outline.encode() + image[:: len(image) // _SAMPLED_BYTES + 1])


def _mark(packet: Packet, digest: int) -> int:
    return zlib.crc32(packet.sequence.to_bytes(8), digest)
