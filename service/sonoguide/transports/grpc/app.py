"""The gRPC server and its scan service."""

import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sonoguide import errors, limits
from sonoguide.serving.backlog import Arrival, Backlog
from sonoguide.serving.service import Service
from sonoguide.telemetry import logs
from sonoguide.transports.auth import Keys
from sonoguide.transports.grpc import converters
from sonoguide.transports.grpc.errors import CODE_METADATA, STATUSES
from sonoguide.transports.grpc.health import SCAN_SERVICE, Health
from sonoguide.v1 import sonoguide_pb2 as pb
from sonoguide.v1 import sonoguide_pb2_grpc as pb_grpc

logger = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

_HEALTH_SERVICE = health_pb2.DESCRIPTOR.services_by_name["Health"].full_name


def create_server(service: Service, keys: Keys, *, shared: bool) -> grpc.aio.Server:
    server = grpc.aio.server(
        interceptors=[_KeyCheck(service, keys)],
        options=[
            ("grpc.max_receive_message_length", limits.PACKET_BYTES),
            ("grpc.so_reuseport", int(shared)),  # by default, a second server shares a port in silence
            ("grpc.keepalive_time_ms", 30_000),  # ends the streams of scanners that vanished
            ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        ],
        maximum_concurrent_rpcs=limits.STREAMS_AT_ONCE,
    )
    pb_grpc.add_ScanServiceServicer_to_server(_Scans(service, keys), server)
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


class _Scans(pb_grpc.ScanServiceServicer):
    def __init__(self, service: Service, keys: Keys) -> None:
        self._service = service
        self._keys = keys

    async def OpenSession(self, request: pb.OpenSessionRequest, context: Context) -> pb.OpenSessionResponse:
        async with self._call("open_session", context) as tenant:
            session_id = await self._service.open_session(converters.new_session_from_proto(request), tenant)
            return pb.OpenSessionResponse(session_id=session_id)

    async def CloseSession(self, request: pb.CloseSessionRequest, context: Context) -> pb.CloseSessionResponse:
        async with self._call("close_session", context) as tenant:
            await self._service.close_session(request.session_id, tenant)
            return pb.CloseSessionResponse()

    async def Scan(self, requests: AsyncIterator[pb.ScanRequest], context: Context) -> None:  # type: ignore[override]
        backlog = Backlog[pb.ScanRequest]().through(_arrivals(requests))
        async with self._call("scan", context) as tenant, aclosing(backlog):
            async for request, dropped in backlog:
                await context.write(await self._answer(request, tenant, dropped=dropped))

    async def _answer(self, request: pb.ScanRequest, tenant: str, *, dropped: bool) -> pb.ScanResponse:
        try:
            packet = converters.packet_from_proto(request.packet)
            step = await self._service.step(request.session_id, packet, tenant, dropped=dropped)
            return pb.ScanResponse(step=converters.step_to_proto(step))
        except Exception as cause:
            error = _reported(cause, self._service)
            sequence = request.packet.sequence
            return pb.ScanResponse(
                error=pb.Error(sequence=sequence, code=error.code, message=error.message, retryable=error.retryable)
            )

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


async def _arrivals(requests: AsyncIterator[pb.ScanRequest]) -> AsyncIterator[Arrival[pb.ScanRequest]]:
    async for request in requests:
        frame_us = request.packet.frame.time_us if request.packet.HasField("frame") else None
        yield Arrival(request, request.session_id, frame_us, request.ByteSize())


def _tenant(keys: Keys, metadata: Any) -> str:
    return keys.tenant(dict(metadata or ()).get("authorization"))


def _reported(cause: Exception, service: Service) -> errors.SonoguideError:
    error = errors.explained(cause)
    service.metrics.errors.labels("grpc", error.code).inc()
    logger.info("Refused", extra={"fields": {"code": error.code}})
    return error


async def _abort(context: Context, error: errors.SonoguideError) -> None:
    await context.abort(
        STATUSES.get(type(error), grpc.StatusCode.INTERNAL), error.message, ((CODE_METADATA, error.code),)
    )
