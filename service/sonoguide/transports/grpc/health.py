"""The standard gRPC health service."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from sonoguide.serving.service import Service
from sonoguide.v1 import sonoguide_pb2 as pb

SCAN_SERVICE = pb.DESCRIPTOR.services_by_name["ScanService"].full_name
_WATCH_SECONDS = 1


class Health(health_pb2_grpc.HealthServicer):  # type: ignore[misc]
    """Asks the service each time, so that it always agrees with `/readyz`."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def Check(self, request: Any, context: grpc.aio.ServicerContext[Any, Any]) -> Any:
        """Returns whether the service is ready."""
        response = await self._status(request)
        if response.status == response.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "There is no such service.")
        return response

    async def Watch(self, request: Any, context: grpc.aio.ServicerContext[Any, Any]) -> AsyncIterator[Any]:
        """Yields whether the service is ready, and again each time that changes."""
        sent = None
        while True:
            if (response := await self._status(request)) != sent:
                yield (sent := response)
            await asyncio.sleep(_WATCH_SECONDS)

    async def _status(self, request: Any) -> Any:
        if request.service not in ("", SCAN_SERVICE):
            return health_pb2.HealthCheckResponse(status="SERVICE_UNKNOWN")
        return health_pb2.HealthCheckResponse(status="SERVING" if await self._service.is_ready() else "NOT_SERVING")
