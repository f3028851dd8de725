"""The REST routes."""

import asyncio
from importlib.metadata import version
from typing import Annotated, Any, BinaryIO, Literal

from fastapi import FastAPI, File, Form, Response, UploadFile
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sonoguide.core.clips import ClipFiles
from sonoguide.core.service import Service
from sonoguide.errors import Unavailable
from sonoguide.messages import Clip, Message, NewSession, Packet, PixelSize, Session, Step
from sonoguide.release import Manifest
from sonoguide.rest.body_limit import BodyLimit
from sonoguide.rest.errors import STATUSES, Failure, handle_errors
from sonoguide.vocabulary import Target


class Health(Message):
    status: Literal["ok"] = "ok"


def create_app(service: Service) -> FastAPI:
    failures: dict[int | str, dict[str, Any]] = {
        status: {"model": Failure, "description": error.__doc__} for error, status in STATUSES.items()
    }
    app = FastAPI(
        title="Sonoguide",
        summary="Guidance for fetal ultrasound. Research software, not a medical device.",
        version=version("sonoguide"),
        # The interactive pages would load scripts from another host.
        docs_url=None,
        redoc_url=None,
        # An injected OpenTelemetry agent would otherwise be handed request bodies and the text of exceptions.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(BodyLimit)
    handle_errors(app, service.metrics)

    @app.get("/healthz")
    async def liveness() -> Health:
        return Health()

    @app.get("/readyz", responses={503: failures[503]})
    async def readiness() -> Health:
        if not await service.is_ready():
            raise Unavailable("not_ready", "Redis, Triton or one of the models cannot be reached.")
        return Health()

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/v1/models")
    async def manifest() -> Manifest:
        return service.manifest

    @app.post("/v1/sessions", responses=failures)
    async def open_session(request: NewSession = NewSession()) -> Session:  # noqa: B008
        return Session(session_id=await service.open_session(request.target))

    @app.post("/v1/sessions/{session_id}/steps", responses=failures)
    async def step(session_id: str, packet: Packet) -> Step:
        return await service.step(session_id, packet)

    @app.delete("/v1/sessions/{session_id}", status_code=204, responses=failures)
    async def close_session(session_id: str) -> None:
        await service.close_session(session_id)

    @app.post("/v1/clips", response_model=Clip, responses=failures)
    async def analyze_clip(
        clip: Annotated[UploadFile, File(description="A PNG, JPEG or MP4.")],
        imu: Annotated[UploadFile | None, File(description="An x-IMU3 or NGIMU quaternion log.")] = None,
        gaze: Annotated[UploadFile | None, File(description="A table of time, x and y.")] = None,
        target: Annotated[Target, Form()] = "head",
        pixel_size_mm: Annotated[PixelSize | None, Form()] = None,
    ) -> Response:
        result = await service.analyze(ClipFiles(clip.file, _chosen(imu), _chosen(gaze)), target, pixel_size_mm)
        return Response(await asyncio.to_thread(result.model_dump_json), media_type="application/json")

    return app


def _chosen(upload: UploadFile | None) -> BinaryIO | None:
    """A browser sends a nameless, empty part for a file input that was left blank."""
    return upload.file if upload is not None and (upload.filename or upload.size) else None
