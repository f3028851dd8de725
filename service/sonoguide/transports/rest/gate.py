"""Everything that is checked before a body is read: its origin, its key, its size and whether there is room."""

from collections.abc import Collection
from contextlib import nullcontext
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sonoguide import limits
from sonoguide.errors import Forbidden, TooLarge
from sonoguide.serving.service import Service
from sonoguide.transports.auth import Keys, is_loopback

CLIPS = "/v1/clips"
_CLIP_REQUEST_BYTES = limits.CLIP_BYTES + 2 * limits.SIDE_FILE_BYTES
_KEY_PROTOCOL = "bearer."  # a browser can set no header on a WebSocket, but it can offer subprotocols


class Gate:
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
        if path.startswith(("/v1", "/metrics")):
            scope["tenant"] = self._keys.tenant(headers.get("authorization") or _offered_key(scope))
        most = _CLIP_REQUEST_BYTES if path == CLIPS else limits.PACKET_BYTES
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

        check(int(headers.get("content-length", 0)))
        # Bodies on their way in would otherwise be a queue with no bound.
        with (
            self._service.admitted("clips" if path == CLIPS else "requests")
            if scope.get("method") == "POST"
            else nullcontext()
        ):
            await self._app(scope, counted, send)

    def _check_origin(self, headers: Headers) -> None:
        """A key is proof enough. Without keys, any page that the user has open could otherwise drive the service."""
        if self._keys:
            return
        host = headers.get("host", "localhost")
        origin = headers.get("origin")
        try:
            # Another name is a foreign site's, pointed at this machine.
            is_ours = is_loopback(urlsplit(f"//{host}").hostname)
        except ValueError:
            is_ours = False
        if not is_ours or origin not in (None, f"http://{host}", f"https://{host}", *self._allowed_origins):
            raise Forbidden("foreign_origin", "Without API keys, only loopback and the allowed origins may call.")


def _offered_key(scope: Scope) -> str | None:
    offered = (name for name in scope.get("subprotocols", ()) if name.startswith(_KEY_PROTOCOL))
    try:
        return next((f"Bearer {bytes.fromhex(name.removeprefix(_KEY_PROTOCOL)).decode()}" for name in offered), None)
    except ValueError:
        return None
