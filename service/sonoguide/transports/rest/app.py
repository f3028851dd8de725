"""Builds the REST application from its middleware and routes, and adds the routes that operators use."""

import asyncio
from collections.abc import Collection
from importlib.metadata import version
from typing import Any, Literal

from fastapi import FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sonoguide.errors import Unavailable
from sonoguide.messages import Message
from sonoguide.releases.manifest import Manifest
from sonoguide.serving.service import Service
from sonoguide.telemetry import logs
from sonoguide.telemetry.worker_metrics import WorkerMetrics
from sonoguide.transports.auth import Keys
from sonoguide.transports.page import serve_page
from sonoguide.transports.rest.clips import clip_routes
from sonoguide.transports.rest.errors import FAILURES, handle_errors
from sonoguide.transports.rest.exams import exam_routes
from sonoguide.transports.rest.gate import Gate, needs_key
from sonoguide.transports.rest.practice import practice_routes
from sonoguide.transports.rest.request_log import RequestLog
from sonoguide.transports.rest.sessions import session_routes


class Health(Message):
    """The answer of a health check that passes."""

    status: Literal["ok"] = "ok"


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the API keys to the schema. FastAPI does not know of them, since the gate checks them first."""
        schema = super().openapi()
        scheme = {"type": "http", "scheme": "bearer", "description": "An API key, if the service has any."}
        schema["components"]["securitySchemes"] = {"key": scheme}
        for path in filter(needs_key, schema["paths"]):
            for operation in schema["paths"][path].values():
                operation["security"] = [{"key": []}]
        return schema


def create_app(
    service: Service, keys: Keys, allowed_origins: Collection[str], worker_metrics: WorkerMetrics | None
) -> FastAPI:
    """Returns the application that serves the REST API and the web page."""
    app = _App(
        title="Sonoguide",
        summary="Guidance for fetal ultrasound. Research software, not a medical device.",
        version=version("sonoguide"),
        # The interactive pages would load scripts from another host.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # An injected OpenTelemetry agent would otherwise be handed request bodies and the text of exceptions.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        generate_unique_id_function=lambda route: route.name,
    )
    # The middleware is added from the innermost to the outermost.
    app.add_middleware(Gate, service, keys, allowed_origins)
    handle_errors(app, service.metrics)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=list(allowed_origins),
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["authorization"],
        expose_headers=[logs.REQUEST_ID_HEADER],
    )
    app.add_middleware(RequestLog)

    @app.get("/healthz")
    async def liveness() -> Health:
        return Health()

    @app.get("/readyz", responses={503: FAILURES[503]})
    async def readiness() -> Health:
        if not await service.is_ready():
            raise Unavailable("not_ready", "The service is stopping, or cannot reach Redis, Triton or a model.")
        return Health()

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        text = (
            await asyncio.to_thread(generate_latest, worker_metrics)
            if worker_metrics
            else generate_latest(service.metrics.registry)
        )
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    @app.get("/v1/models")
    async def manifest() -> Manifest:
        return service.manifest

    for routes in (session_routes, clip_routes, exam_routes, practice_routes):
        app.include_router(routes(service))
    serve_page(app, service)
    return app
