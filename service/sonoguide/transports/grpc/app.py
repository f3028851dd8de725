"""Builds the gRPC server, and answers the calls of its scan service."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sonoguide import errors, limits
from sonoguide.serving.service import Service
from sonoguide.telemetry import logs
from sonoguide.transports.auth import Keys
from sonoguide.transports.grpc import converters
from sonoguide.transports.grpc.errors import CODE_METADATA, STATUSES
from sonoguide.transports.grpc.health import SCAN_SERVICE, Health
from sonoguide.transports.grpc.streams import ScanStream, reported
from sonoguide.v1 import sonoguide_pb2 as pb

logger = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

_HEALTH_SERVICE = health_pb2.DESCRIPTOR.services_by_name["Health"].full_name


def create_server(service: Service, keys: Keys, *, shared: bool) -> grpc.aio.Server:
    """Returns a server with no port yet. With `shared`, other workers may listen on the same port."""
    server = grpc.aio.server(
        interceptors=[_KeyCheck(service, keys)],
        options=[
            ("grpc.max_receive_message_length", limits.PACKET_BYTES),
            ("grpc.http2.bdp_probe", 0),  # The probe would let each stream send megabytes that nobody has asked for.
            ("grpc.http2.lookahead_bytes", limits.SMALL_PACKET_BYTES),
            ("grpc.so_reuseport", int(shared)),  # By default, a second server would silently share the port.
            ("grpc.keepalive_time_ms", 30_000),  # Pings end the streams of scanners that have vanished.
            ("grpc.keepalive_permit_without_calls", 1),  # A client may also ping between its scans.
            ("grpc.http2.min_ping_interval_without_data_ms", 500 * limits.PING_SECONDS),  # Half allows for jitter.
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
        await _abort(context, reported(error, self._service))


class _Scans:
    def __init__(self, service: Service, keys: Keys) -> None:
        self._service = service
        self._keys = keys

    def handler(self) -> grpc.GenericRpcHandler:
        """Returns a handler that, unlike the generated one, leaves a stream's requests as bytes, to be counted."""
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

    async def Scan(self, _: object, context: Context) -> None:
        async with self._call("scan", context) as tenant:
            with suppress(grpc.aio.InternalError):  # The client has gone, which is no fault of the service's.
                await ScanStream(self._service, context, tenant).serve()

    @asynccontextmanager
    async def _call(self, route: str, context: Context) -> AsyncIterator[str]:
        await context.send_initial_metadata([(logs.REQUEST_ID_HEADER, logs.begin_request())])
        logger.info("Request", extra={"fields": {"route": route}})
        try:
            yield _tenant(self._keys, context.invocation_metadata())
        except DecodeError:
            await _abort(
                context, reported(errors.InvalidInput("bad_request", "A message is not protobuf."), self._service)
            )
        except Exception as cause:
            if not context.done():
                await _abort(context, reported(cause, self._service))


def _tenant(keys: Keys, metadata: Any) -> str:
    return keys.tenant(dict(metadata or ()).get("authorization"))


async def _abort(context: Context, error: errors.SonoguideError) -> None:
    status = next((code for kind, code in STATUSES.items() if isinstance(error, kind)), grpc.StatusCode.INTERNAL)
    await context.abort(status, error.message, ((CODE_METADATA, error.code),))
