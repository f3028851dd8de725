"""Counts a packet's fields before it is parsed, since millions of samples would stall every scan and take gigabytes."""

from collections.abc import Iterator
from itertools import islice

from google.protobuf.message import DecodeError

from sonoguide import limits
from sonoguide.transports.samples import MANY_SAMPLES, paced
from sonoguide.v1 import sonoguide_pb2 as pb

_HARMLESS_BYTES = 2**16
_MAX_FIELDS = 2 * limits.SENSOR_SAMPLES_PER_PACKET + 100
_VARINT = 0
_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}


def is_bulky(data: bytes) -> bool:
    """Returns whether the request has so many fields that even counting them would hold up an event loop."""
    return len(data) > _HARMLESS_BYTES and any(islice(_packet_fields(memoryview(data)), MANY_SAMPLES, None))


def parsed_request(data: bytes) -> tuple[pb.ScanRequest, bool]:
    """Returns the request, and whether it has too many samples. If so, it may hold only its sequence number."""
    if len(data) > _HARMLESS_BYTES and (sequence := _sequence_if_overfull(memoryview(data))) is not None:
        return pb.ScanRequest(packet=pb.Packet(sequence=sequence)), True
    request = pb.ScanRequest.FromString(data)
    return request, max(len(request.packet.imu), len(request.packet.gaze)) > limits.SENSOR_SAMPLES_PER_PACKET


def _sequence_if_overfull(request: memoryview) -> int | None:
    sequence = 0
    for count, (number, value) in enumerate(paced(_packet_fields(request))):
        if number == pb.Packet.SEQUENCE_FIELD_NUMBER and isinstance(value, int):
            sequence = value % 2**63
        if count > _MAX_FIELDS:
            return sequence
    return None


def _packet_fields(request: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    """Yields the packet's fields. The request's own fields come as number 0, so that they are counted too."""
    for number, value in _fields(request):
        yield 0, value
        if number == pb.ScanRequest.PACKET_FIELD_NUMBER and isinstance(value, memoryview):
            yield from _fields(value)


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        kind = tag & 7
        if kind == _VARINT:
            value, at = _varint(message, at)
            yield tag >> 3, value
            continue
        if kind != _DELIMITED and kind not in _FIXED_BYTES:
            raise DecodeError
        size, at = _varint(message, at) if kind == _DELIMITED else (_FIXED_BYTES[kind], at)
        yield tag >> 3, message[at : at + size]
        at += size


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    """Returns the value of the variable-length integer at this position, and the position after it."""
    if at < len(message) and message[at] < 0x80:
        return message[at], at + 1
    value = 0
    for index, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DecodeError
