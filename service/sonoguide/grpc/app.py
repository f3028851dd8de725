"""The gRPC services: scans, health and reflection."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sonoguide import errors, limits
from sonoguide.core.service import Service
from sonoguide.grpc import converters
from sonoguide.grpc.errors import CODE_METADATA, RETRYABLE, STATUSES
from sonoguide.v1 import sonoguide_pb2 as pb
from sonoguide.v1 import sonoguide_pb2_grpc as pb_grpc

Context = grpc.aio.ServicerContext[Any, Any]

_SCAN_SERVICE = pb.DESCRIPTOR.services_by_name["ScanService"].full_name
_HEALTH_SERVICE = health_pb2.DESCRIPTOR.services_by_name["Health"].full_name
_WATCH_SECONDS = 1


def create_server(service: Service) -> grpc.aio.Server:
    server = grpc.aio.server(
        options=[
            ("grpc.max_receive_message_length", limits.PACKET_BYTES),
            ("grpc.so_reuseport", 0),  # by default, a second server shares a port in silence
        ]
    )
    pb_grpc.add_ScanServiceServicer_to_server(_Scans(service), server)
    health_pb2_grpc.add_HealthServicer_to_server(_Health(service), server)
    reflection.enable_server_reflection([_SCAN_SERVICE, _HEALTH_SERVICE, reflection.SERVICE_NAME], server)
    return server


class _Scans(pb_grpc.ScanServiceServicer):
    def __init__(self, service: Service) -> None:
        self._service = service

    async def OpenSession(self, request: pb.OpenSessionRequest, context: Context) -> pb.OpenSessionResponse:
        async with self._aborting_on_error(context):
            target = converters.new_session_from_proto(request).target
            return pb.OpenSessionResponse(session_id=await self._service.open_session(target))

    async def CloseSession(self, request: pb.CloseSessionRequest, context: Context) -> pb.CloseSessionResponse:
        async with self._aborting_on_error(context):
            await self._service.close_session(request.session_id)
            return pb.CloseSessionResponse()

    async def Scan(self, requests: AsyncIterator[pb.ScanRequest], context: Context) -> AsyncIterator[pb.ScanResponse]:
        async for request in requests:
            yield await self._answer(request)

    async def _answer(self, request: pb.ScanRequest) -> pb.ScanResponse:
        try:
            step = await self._service.step(request.session_id, converters.packet_from_proto(request.packet))
            return pb.ScanResponse(step=converters.step_to_proto(step))
        except Exception as cause:
            error = self._counted(cause)
            return pb.ScanResponse(
                error=pb.Error(
                    sequence=request.packet.sequence,
                    code=error.code,
                    message=error.message,
                    retryable=isinstance(error, RETRYABLE),
                )
            )

    @asynccontextmanager
    async def _aborting_on_error(self, context: Context) -> AsyncIterator[None]:
        try:
            yield
        except Exception as cause:
            error = self._counted(cause)
            status = STATUSES.get(type(error), grpc.StatusCode.INTERNAL)
            await context.abort(status, error.message, ((CODE_METADATA, error.code),))

    def _counted(self, cause: Exception) -> errors.SonoguideError:
        error = errors.explained(cause)
        self._service.metrics.errors.labels("grpc", error.code).inc()
        return error


class _Health(health_pb2_grpc.HealthServicer):  # type: ignore[misc]
    """Asks the service each time, so that it always agrees with `/readyz`."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def Check(self, request: Any, context: Context) -> Any:
        response = await self._status(request)
        if response.status == response.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "There is no such service.")
        return response

    async def Watch(self, request: Any, context: Context) -> AsyncIterator[Any]:
        sent = None
        while True:
            if (response := await self._status(request)) != sent:
                yield (sent := response)
            await asyncio.sleep(_WATCH_SECONDS)

    async def _status(self, request: Any) -> Any:
        if request.service not in ("", _SCAN_SERVICE):
            return health_pb2.HealthCheckResponse(status="SERVICE_UNKNOWN")
        return health_pb2.HealthCheckResponse(status="SERVING" if await self._service.is_ready() else "NOT_SERVING")
