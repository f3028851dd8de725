"""The gRPC server and its scan service."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

import grpc
from cachetools import LRUCache
from google.protobuf.message import DecodeError
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sonoguide import errors, limits
from sonoguide.messages import Packet
from sonoguide.serving.backlog import Arrival, Backlog
from sonoguide.serving.service import Service
from sonoguide.telemetry import logs
from sonoguide.transports.auth import Keys
from sonoguide.transports.grpc import converters, wire
from sonoguide.transports.grpc.errors import CODE_METADATA, STATUSES
from sonoguide.transports.grpc.health import SCAN_SERVICE, Health
from sonoguide.transports.samples import MANY_SAMPLES, convert_in_thread, too_many_samples
from sonoguide.v1 import sonoguide_pb2 as pb

logger = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

_HEALTH_SERVICE = health_pb2.DESCRIPTOR.services_by_name["Health"].full_name
_HOLD_SECONDS = 0.5  # for a client to see an error and stop sending


class _Request(NamedTuple):
    message: pb.ScanRequest
    has_too_many_samples: bool


class _Hold(NamedTuple):
    """Packets on their way behind one that is to be sent again fail with it. They would otherwise overtake it."""

    sequence: int
    code: str
    message: str
    until: float


def create_server(service: Service, keys: Keys, *, shared: bool) -> grpc.aio.Server:
    server = grpc.aio.server(
        interceptors=[_KeyCheck(service, keys)],
        options=[
            ("grpc.max_receive_message_length", limits.PACKET_BYTES),
            ("grpc.so_reuseport", int(shared)),  # by default, a second server shares a port in silence
            ("grpc.keepalive_time_ms", 30_000),  # ends the streams of scanners that vanished
            ("grpc.keepalive_permit_without_calls", 1),  # or a client's pings between its scans would evict it
            ("grpc.http2.min_ping_interval_without_data_ms", 500 * limits.PING_SECONDS),  # half, for jitter
        ],
        maximum_concurrent_rpcs=limits.STREAMS_AT_ONCE,
    )
    server.add_generic_rpc_handlers([_Scans(service, keys).handler()])
    health_pb2_grpc.add_HealthServicer_to_server(Health(service), server)
    reflection.enable_server_reflection([SCAN_SERVICE, _HEALTH_SERVICE, reflection.SERVICE_NAME], server)
    return server


class _KeyCheck(grpc.aio.ServerInterceptor):
    """Refuses a call before any of its messages is read. Health and reflection need no key."""

    def __init__(self, service: Service, keys: Keys) -> None:
        self._service = service
        self._keys = keys

    async def intercept_service(self, continuation: Any, details: grpc.HandlerCallDetails) -> Any:
        try:
            if details.method.startswith(f"/{SCAN_SERVICE}/"):
                _tenant(self._keys, details.invocation_metadata)
        except errors.Unauthenticated as error:
            return grpc.stream_stream_rpc_method_handler(partial(self._refuse, error))
        return await continuation(details)

    async def _refuse(self, error: Exception, _: object, context: Context) -> None:
        logs.begin_request()
        await _abort(context, _reported(error, self._service))


class _Scans:
    def __init__(self, service: Service, keys: Keys) -> None:
        self._service = service
        self._keys = keys

    def handler(self) -> grpc.GenericRpcHandler:
        """Unlike the generated one, it leaves a stream's requests as bytes, to be counted before they are parsed."""
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
        for method in pb.DESCRIPTOR.services_by_name["ScanService"].methods:
            answer = getattr(self, method.name)
            serialize = getattr(pb, method.output_type.name).SerializeToString
            if method.client_streaming:
                handlers[method.name] = grpc.stream_stream_rpc_method_handler(answer, None, serialize)
            else:
                parse = getattr(pb, method.input_type.name).FromString
                handlers[method.name] = grpc.unary_unary_rpc_method_handler(answer, parse, serialize)
        return grpc.method_handlers_generic_handler(SCAN_SERVICE, handlers)

    async def OpenSession(self, request: pb.OpenSessionRequest, context: Context) -> pb.OpenSessionResponse:
        async with self._call("open_session", context) as tenant:
            session_id = await self._service.open_session(converters.new_session_from_proto(request), tenant)
            return pb.OpenSessionResponse(session_id=session_id)

    async def CloseSession(self, request: pb.CloseSessionRequest, context: Context) -> pb.CloseSessionResponse:
        async with self._call("close_session", context) as tenant:
            await self._service.close_session(request.session_id, tenant)
            return pb.CloseSessionResponse()

    async def GetExam(self, request: pb.GetExamRequest, context: Context) -> pb.GetExamResponse:
        async with self._call("get_exam", context) as tenant:
            exam = await self._service.exam(request.session_id, converters.dates_from_proto(request), tenant)
            return pb.GetExamResponse(exam=converters.exam_to_proto(exam))

    async def ReviewCapture(self, request: pb.ReviewCaptureRequest, context: Context) -> pb.ReviewCaptureResponse:
        async with self._call("review_capture", context) as tenant:
            await self._service.review_capture(request.session_id, converters.review_from_proto(request), tenant)
            return pb.ReviewCaptureResponse()

    async def Scan(self, requests: AsyncIterator[bytes], context: Context) -> None:
        backlog = Backlog[_Request]().through(_arrivals(requests))
        holds: LRUCache[str, _Hold] = LRUCache(limits.PACKETS_WAITING)
        async with self._call("scan", context) as tenant, aclosing(backlog):
            async for arrival, dropped in backlog:
                response = await self._answer(arrival, tenant, holds, dropped=dropped)
                try:
                    async with asyncio.timeout(limits.IDLE_SECONDS):
                        await context.write(response)
                except TimeoutError:
                    raise errors.Stalled("reply_stalled", "The stream's replies were not being read.") from None
                except grpc.aio.InternalError:  # the client has gone, which is no fault of the service's
                    return

    async def _answer(
        self, arrival: Arrival[_Request], tenant: str, holds: LRUCache[str, _Hold], *, dropped: bool
    ) -> pb.ScanResponse:
        sequence = arrival.request.message.packet.sequence
        hold = holds.pop(arrival.session_id, None)
        if hold and sequence > hold.sequence and arrival.at < hold.until:
            holds[arrival.session_id] = hold
            return _failure(sequence, _reported(errors.Unavailable(hold.code, hold.message), self._service))
        try:
            packet = await self._packet(arrival.request)
            step = await self._service.step(arrival.session_id, packet, tenant, dropped=dropped)
            return pb.ScanResponse(step=converters.step_to_proto(step))
        except Exception as cause:
            error = _reported(cause, self._service)
            if error.retryable:
                holds[arrival.session_id] = _Hold(sequence, error.code, error.message, time.monotonic() + _HOLD_SECONDS)
            return _failure(sequence, error)

    async def _packet(self, request: _Request) -> Packet:
        if request.has_too_many_samples:
            raise too_many_samples()
        packet = request.message.packet
        convert = partial(converters.packet_from_proto, packet)
        return await convert_in_thread(convert) if len(packet.imu) + len(packet.gaze) > MANY_SAMPLES else convert()

    @asynccontextmanager
    async def _call(self, route: str, context: Context) -> AsyncIterator[str]:
        await context.send_initial_metadata([(logs.REQUEST_ID_HEADER, logs.begin_request())])
        logger.info("Request", extra={"fields": {"route": route}})
        try:
            yield _tenant(self._keys, context.invocation_metadata())
        except DecodeError:
            await _abort(
                context, _reported(errors.InvalidInput("bad_request", "A message is not protobuf."), self._service)
            )
        except Exception as cause:
            if not context.done():
                await _abort(context, _reported(cause, self._service))


async def _arrivals(requests: AsyncIterator[bytes]) -> AsyncIterator[Arrival[_Request]]:
    async for data in requests:
        parse = partial(wire.parsed_request, data)
        request = _Request(*(await convert_in_thread(parse) if wire.is_bulky(data) else parse()))
        packet = request.message.packet
        frame_us = packet.frame.time_us if packet.HasField("frame") else None
        yield Arrival(request, request.message.session_id, frame_us, len(data))


def _failure(sequence: int, error: errors.SonoguideError) -> pb.ScanResponse:
    return pb.ScanResponse(
        error=pb.Error(sequence=sequence, code=error.code, message=error.message, retryable=error.retryable)
    )


def _tenant(keys: Keys, metadata: Any) -> str:
    return keys.tenant(dict(metadata or ()).get("authorization"))


def _reported(cause: Exception, service: Service) -> errors.SonoguideError:
    error = errors.public_error(cause)
    service.metrics.errors.labels("grpc", error.code).inc()
    logger.info("Refused", extra={"fields": {"code": error.code}})
    return error


async def _abort(context: Context, error: errors.SonoguideError) -> None:
    status = next((code for kind, code in STATUSES.items() if isinstance(error, kind)), grpc.StatusCode.INTERNAL)
    await context.abort(status, error.message, ((CODE_METADATA, error.code),))
