"""The WebSocket behind the page's practice mode."""

import secrets
from contextlib import suppress
from functools import partial

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from sonoguide.anatomy import DEFAULT_TARGET, Target
from sonoguide.errors import InvalidInput
from sonoguide.serving.service import Service
from sonoguide.simulation.practice import Practice, PracticeReply, Turn
from sonoguide.transports.rest.errors import problem_of


def practice_routes(service: Service) -> APIRouter:
    """Returns the router for `/v1/practice`."""
    router = APIRouter()

    @router.websocket("/v1/practice")
    async def practise(socket: WebSocket, target: Target = DEFAULT_TARGET, seed: int | None = None) -> None:
        """Each message turns the virtual probe, and is answered with what it then sees. `seed` fixes the start."""
        with service.in_flight("practice"), suppress(WebSocketDisconnect):
            await socket.accept("sonoguide" if "sonoguide" in socket.scope["subprotocols"] else None)
            practice = Practice(target, seed and abs(seed))
            key = secrets.token_hex(8)
            while (message := await socket.receive())["type"] == "websocket.receive":
                try:
                    reply = await service.practise(key, partial(practice.step, turn=_turn(message.get("text") or "")))
                except Exception as error:
                    reply = PracticeReply(error=problem_of(error, service.metrics))
                await socket.send_text(reply.model_dump_json())

    return router


def _turn(text: str) -> Turn:
    try:
        return Turn.model_validate_json(text)
    except ValidationError as error:
        raise InvalidInput.from_validation("bad_request", error.errors()) from None
