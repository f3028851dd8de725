"""Reads the packets of one gRPC scan stream, and answers them in order."""

import asyncio
import logging
import time
import traceback
from functools import partial
from typing import Any, NamedTuple

import grpc
from cachetools import LRUCache

from sonoguide import errors, limits
from sonoguide.messages import Packet
from sonoguide.serving.backlog import Arrival, Backlog
from sonoguide.serving.service import Service
from sonoguide.transports.grpc import converters, wire
from sonoguide.transports.samples import MANY_SAMPLES, convert_in_thread, too_many_samples
from sonoguide.v1 import sonoguide_pb2 as pb

logger = logging.getLogger(__name__)

_HOLD_SECONDS = 0.5  # This gives a client time to see an error and stop sending.


class _Request(NamedTuple):
    message: pb.ScanRequest
    has_too_many_samples: bool


class _Hold(NamedTuple):
    """Packets on their way behind one that is to be sent again fail with it. They would otherwise overtake it."""

    error: pb.Error
    until: float


class ScanStream:
    """One call of `Scan`, which may carry the packets of several sessions."""

    def __init__(self, service: Service, context: grpc.aio.ServicerContext[Any, Any], tenant: str) -> None:
        self._service = service
        self._context = context
        self._tenant = tenant
        self._backlog = Backlog[_Request](service.budget)
        self._holds: LRUCache[str, _Hold] = LRUCache(limits.PACKETS_WAITING)

    async def serve(self) -> None:
        """Answers packets until the client has sent its last."""
        await self._backlog.serve(self._read, self._answer)

    async def _read(self) -> Arrival[_Request] | None:
        if not isinstance(data := await self._context.read(), bytes):
            return None
        parse = partial(wire.parsed_request, data)
        request = _Request(*(await convert_in_thread(parse) if wire.is_bulky(data) else parse()))
        packet = request.message.packet
        frame_us = packet.frame.time_us if packet.HasField("frame") else None
        return Arrival(request, request.message.session_id, frame_us, len(data))

    async def _answer(self, arrival: Arrival[_Request], dropped: bool) -> None:
        response = await self._response(arrival, dropped)
        try:
            async with asyncio.timeout(limits.IDLE_SECONDS):
                await self._context.write(response)
        except TimeoutError:
            raise errors.Stalled("reply_stalled", "The stream's replies were not being read.") from None

    async def _response(self, arrival: Arrival[_Request], dropped: bool) -> pb.ScanResponse:
        sequence = arrival.request.message.packet.sequence
        hold = self._holds.pop(arrival.session_id, None)
        if hold and not (sequence > hold.error.sequence and arrival.at < hold.until):
            hold = None
        try:
            if hold:
                raise errors.Unavailable(hold.error.code, hold.error.message)
            packet = await _packet(arrival.request)
            del arrival.request  # The packet has its own copy of the frame.
            step = await self._service.step(arrival.session_id, packet, self._tenant, dropped=dropped)
            return pb.ScanResponse(step=converters.step_to_proto(step))
        except Exception as cause:
            error = _error_to_proto(reported(cause, self._service), sequence)
            traceback.clear_frames(cause.__traceback__)  # They would keep the frame until the next garbage collection.
        # Reading a large packet takes time from the admitted scans, even if it is then refused.
        is_slowed = error.code == "overloaded" and arrival.size > limits.SMALL_PACKET_BYTES
        self._backlog.pause(pause := is_slowed * arrival.size / limits.REFUSED_BYTES_PER_SECOND)
        if error.retryable:
            self._holds[arrival.session_id] = hold or _Hold(error, time.monotonic() + pause + _HOLD_SECONDS)
        return pb.ScanResponse(error=error)


def reported(cause: Exception, service: Service) -> errors.SonoguideError:
    """Counts and logs a failure, and returns the error that the client may be told."""
    error = errors.public_error(cause)
    service.metrics.errors.labels("grpc", error.code).inc()
    logger.info("Refused", extra={"fields": {"code": error.code}})
    return error


async def _packet(request: _Request) -> Packet:
    if request.has_too_many_samples:
        raise too_many_samples()
    packet = request.message.packet
    convert = partial(converters.packet_from_proto, packet)
    return await convert_in_thread(convert) if len(packet.imu) + len(packet.gaze) > MANY_SAMPLES else convert()


def _error_to_proto(error: errors.SonoguideError, sequence: int) -> pb.Error:
    return pb.Error(sequence=sequence, code=error.code, message=error.message, retryable=error.retryable)
