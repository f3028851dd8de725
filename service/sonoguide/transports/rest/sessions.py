"""The REST routes of a live scan."""

from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import ConfigDict, ValidationError
from pydantic_core import from_json

from sonoguide import limits
from sonoguide.errors import InvalidInput
from sonoguide.messages import CaptureReview, Dates, Exam, NewSession, Packet, Session, Step
from sonoguide.serving.service import Service
from sonoguide.transports.rest.errors import FAILURES
from sonoguide.transports.samples import MANY_SAMPLES, convert_in_thread, paced, too_many_samples

# Commas separate JSON's values and base64 has none, so counting them bounds the samples before anything is parsed.
_IMU_COMMAS = 5
_GAZE_COMMAS = 3
_MAX_COMMAS = (_IMU_COMMAS + _GAZE_COMMAS) * limits.SENSOR_SAMPLES_PER_PACKET + 100


class _DatesQuery(Dates):
    model_config = ConfigDict(extra="ignore")  # a client may add a parameter to get past a cache


def session_routes(service: Service) -> APIRouter:
    """Returns the routes under /v1/sessions."""
    router = APIRouter(prefix="/v1/sessions", responses=FAILURES, route_class=_StrictJsonRoute)

    @router.post("")
    async def open_session(request: Request, body: NewSession = NewSession()) -> Session:  # noqa: B008
        return Session(session_id=await service.open_session(body, request.scope["tenant"]))

    @router.post("/{session_id}/steps")
    async def step(request: Request, session_id: str, packet: Packet) -> Step:
        return await service.step(session_id, packet, request.scope["tenant"])

    @router.get("/{session_id}/exam")
    async def get_exam(request: Request, session_id: str, dates: Annotated[_DatesQuery, Query()]) -> Exam:
        return await service.exam(session_id, dates, request.scope["tenant"])

    @router.post("/{session_id}/captures", status_code=204)
    async def review_capture(request: Request, session_id: str, review: CaptureReview) -> None:
        await service.review_capture(session_id, review, request.scope["tenant"])

    @router.delete("/{session_id}", status_code=204)
    async def close_session(request: Request, session_id: str) -> None:
        await service.close_session(session_id, request.scope["tenant"])

    return router


class _StrictJsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def strictly(request: Request) -> Response:
            return await handle(_StrictJsonRequest(request.scope, request.receive))

        return strictly


class _StrictJsonRequest(Request):
    """A request that refuses NaN, and refuses a body with too many samples before it is parsed."""

    _commas = 0

    async def stream(self) -> AsyncGenerator[bytes, None]:
        async for chunk in super().stream():
            self._commas += chunk.count(b",")
            if self._commas > _MAX_COMMAS:
                raise too_many_samples()
            yield chunk

    async def json(self) -> Any:
        body = await self.body()
        if self._commas > _IMU_COMMAS * MANY_SAMPLES and self.url.path.endswith("/steps"):
            return await convert_in_thread(partial(_packet, body))  # FastAPI takes a packet as it is
        return _parsed(body)


def _parsed(body: bytes) -> Any:
    try:
        return from_json(body.removeprefix(BOM_UTF8), allow_inf_nan=False)
    except ValueError:
        raise InvalidInput(
            "bad_request", "The body is not JSON. Nor are NaN and Infinity: send null for a lost gaze sample."
        ) from None


def _packet(body: bytes) -> Packet:
    fields = _parsed(body)
    for name in ("imu", "gaze") if isinstance(fields, dict) else ():
        if isinstance(samples := fields.get(name), list):
            if len(samples) > limits.SENSOR_SAMPLES_PER_PACKET:
                raise too_many_samples()
            fields[name] = paced(samples)
    try:
        return Packet.model_validate(fields)
    except ValidationError as error:
        raise InvalidInput.from_validation("bad_request", error.errors()) from None
