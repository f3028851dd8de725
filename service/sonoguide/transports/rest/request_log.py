"""Gives each request an id and a log line, and each response the headers that all responses have."""

import logging
import time

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sonoguide.telemetry import logs

logger = logging.getLogger(__name__)


class RequestLog:
    """Logs a route's pattern, never its path. Steps and probes are logged only when they fail."""

    _QUIET = ("step", "liveness", "readiness", "metrics")

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id = logs.begin_request()
        started = time.perf_counter()
        status = 200

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(
                    {
                        logs.REQUEST_ID_HEADER: request_id,
                        "cache-control": "no-store",
                        "x-content-type-options": "nosniff",
                    }
                )
            await send(message)

        await self._app(scope, receive, stamped)
        route = getattr(scope.get("route"), "name", None)
        if status >= 400 or route not in self._QUIET:
            milliseconds = round(1000 * (time.perf_counter() - started))
            fields = {"route": route, "status": status, "code": scope.get("error_code"), "ms": milliseconds}
            logger.info("Request", extra={"fields": fields})
