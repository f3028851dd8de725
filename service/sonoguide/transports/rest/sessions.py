"""The routes of a live scan."""

import json
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from sonoguide.errors import InvalidInput
from sonoguide.messages import NewSession, Packet, Session, Step
from sonoguide.serving.service import Service
from sonoguide.transports.rest.errors import FAILURES


def session_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/sessions", responses=FAILURES, route_class=_StrictJsonRoute)

    @router.post("")
    async def open_session(request: Request, body: NewSession = NewSession()) -> Session:  # noqa: B008
        return Session(session_id=await service.open_session(body, request.scope["tenant"]))

    @router.post("/{session_id}/steps")
    async def step(request: Request, session_id: str, packet: Packet) -> Step:
        return await service.step(session_id, packet, request.scope["tenant"])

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
    async def json(self) -> Any:
        return json.loads(await self.body(), parse_constant=_refuse_constant)


def _refuse_constant(_: str) -> NoReturn:
    raise InvalidInput("bad_request", "NaN and Infinity are not JSON. Send null for a lost gaze sample.")
