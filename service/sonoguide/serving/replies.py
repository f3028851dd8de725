"""A session's latest replies, kept so that a packet sent twice is answered twice and stepped once."""

import zlib

from sonoguide.inference.state import Reply
from sonoguide.messages import Packet, Step

_MOST_REPLIES = 16
_MOST_BYTES = 6000
_SAMPLED_BYTES = 4096


def digest(packet: Packet) -> int:
    """Tells a repeat from another packet with the same number. A sample of the frame is enough for that."""
    frame = packet.frame
    image = b"" if frame is None else frame.raw.pixels if frame.raw else frame.encoded or b""
    outline = frame and frame.time_us, len(image), len(packet.imu), len(packet.gaze), packet.include, packet.target
    return zlib.crc32(repr(outline).encode() + image[:: len(image) // _SAMPLED_BYTES + 1])


def recalled(replies: tuple[Reply, ...], packet: Packet) -> Step | None:
    for reply in replies:
        if reply.sequence == packet.sequence and reply.packet_digest == digest(packet):
            return Step.model_validate_json(zlib.decompress(reply.step))
    return None


def with_reply(replies: tuple[Reply, ...], packet: Packet, step: Step) -> tuple[Reply, ...]:
    """The latest is kept whatever its size."""
    deflated = zlib.compress(step.model_dump_json(exclude_none=True).encode(), level=1, wbits=11)
    kept = (*replies, Reply(sequence=packet.sequence, packet_digest=digest(packet), step=deflated))[-_MOST_REPLIES:]
    while len(kept) > 1 and sum(len(reply.step) for reply in kept) > _MOST_BYTES:
        kept = kept[1:]
    return kept
