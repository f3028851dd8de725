"""Checks a request before its body is read: its origin, its key, its size and whether there is room."""

import asyncio
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sonoguide import limits
from sonoguide.errors import Forbidden, Overloaded, TooLarge
from sonoguide.serving.service import Service
from sonoguide.transports.auth import Keys, is_loopback
from sonoguide.transports.rest.flow import steady_receive, steady_send

CLIPS = "/v1/clips"
EXAMS = "/v1/exams"
UPLOADS = {CLIPS, EXAMS}  # These paths take files, for a long job.
_UPLOAD_BYTES = limits.CLIP_BYTES + 2 * limits.SIDE_FILE_BYTES
_KEY_PROTOCOL = "bearer."  # A browser cannot set a header on a WebSocket, but it can offer subprotocols.


def needs_key(path: str) -> bool:
    """Returns whether requests to this path need an API key."""
    return path.startswith(("/v1", "/metrics"))


class Gate:
    """The middleware that makes these checks, and counts each body's bytes as they arrive."""

    def __init__(self, app: ASGIApp, service: Service, keys: Keys, allowed_origins: Collection[str]) -> None:
        self._app = app
        self._service = service
        self._keys = keys
        self._allowed_origins = allowed_origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        path = scope["path"]
        if path not in ("/healthz", "/readyz"):
            self._check_origin(headers)
        if needs_key(path):
            scope["tenant"] = self._keys.tenant(headers.get("authorization") or _offered_key(scope))
        if scope.get("method") != "POST":
            await self._app(scope, receive, steady_send(send))
            return
        _check_size(length := int(headers.get("content-length", 0)), path)
        # Bodies on their way in would otherwise be a queue with no bound.
        with self._service.in_flight("clips" if path in UPLOADS else "requests"):
            await self._with_body(scope, steady_receive(receive), steady_send(send), length)

    async def _with_body(self, scope: Scope, receive: Receive, send: Send, stated_length: int) -> None:
        """Reads a body only when there is room. Until then, TCP's flow control holds its sender back."""
        budget = self._service.budget
        is_upload = scope["path"] in UPLOADS  # An upload goes to a file, so it holds no memory.
        sender = object()
        received = held = 0

        async def hold(length: int) -> None:
            nonlocal held
            if length > held and not is_upload:
                try:
                    async with asyncio.timeout(limits.IDLE_SECONDS):
                        await budget.take(sender, length - held)
                except TimeoutError:
                    raise Overloaded("overloaded", "The service has no room for so large a packet.") from None
                held = length

        async def counted() -> Message:
            nonlocal received
            if is_upload and (load := self._service.limiter.load()) > 0.5:
                await asyncio.sleep(0.02 * load)  # Parsing an upload takes the event loop's time from live scans.
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received, scope["path"])
            await hold(received)
            return message

        try:
            await hold(stated_length)
            await self._app(scope, counted, send)
        finally:
            budget.leave(sender)

    def _check_origin(self, headers: Headers) -> None:
        """Refuses other sites if there are no keys, since any page that the user has open could call the service."""
        if self._keys:
            return
        host = headers.get("host", "localhost")
        origin = headers.get("origin")
        try:
            # Any other name belongs to a foreign site that points it at this machine.
            is_ours = is_loopback(urlsplit(f"//{host}").hostname)
        except ValueError:
            is_ours = False
        if not is_ours or origin not in (None, f"http://{host}", f"https://{host}", *self._allowed_origins):
            raise Forbidden("foreign_origin", "Without API keys, only loopback and the allowed origins may call.")


def _check_size(length: int, path: str) -> None:
    limit = _UPLOAD_BYTES if path in UPLOADS else limits.PACKET_BYTES
    if length > limit:
        raise TooLarge("body_too_large", f"This request may have at most {limit >> 20} MiB.")


def _offered_key(scope: Scope) -> str | None:
    offered = (name for name in scope.get("subprotocols", ()) if name.startswith(_KEY_PROTOCOL))
    try:
        return next((f"Bearer {bytes.fromhex(name.removeprefix(_KEY_PROTOCOL)).decode()}" for name in offered), None)
    except ValueError:
        return None
