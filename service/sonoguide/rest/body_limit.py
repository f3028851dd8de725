"""Refuses an oversized body before it is parsed."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sonoguide import limits
from sonoguide.errors import TooLarge

_CLIP_REQUEST_BYTES = limits.CLIP_BYTES + 2 * limits.SIDE_FILE_BYTES


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        most = _CLIP_REQUEST_BYTES if scope["path"] == "/v1/clips" else limits.PACKET_BYTES
        received = 0

        def check(length: int) -> None:
            if length > most:
                raise TooLarge("body_too_large", f"This request may have at most {most >> 20} MiB.")

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            check(received)
            return message

        check(int(Headers(scope=scope).get("content-length", 0)))
        await self._app(scope, counted, send)
