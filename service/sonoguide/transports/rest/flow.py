"""Ends a request whose client has stopped sending its body or reading its reply, so that it frees its place."""

import asyncio
import time

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Send

from sonoguide import limits
from sonoguide.errors import Stalled

_PIECE_BYTES = 2**16


def steady_receive(receive: Receive) -> Receive:
    """Wraps `receive` so that a body that stops, or only trickles, fails with `body_stalled`."""
    patience: float = limits.IDLE_SECONDS  # Waiting uses this up, and bytes earn it back.
    is_whole = False

    async def received() -> Message:
        nonlocal patience, is_whole
        if is_whole:  # All that can still come is the client's leaving.
            return await receive()
        asked_at = time.monotonic()
        try:
            async with asyncio.timeout(patience):
                message = await receive()
        except TimeoutError:
            raise Stalled("body_stalled", "The request's body stopped arriving, or came too slowly.") from None
        earned = len(message.get("body", b"")) / limits.MIN_BYTES_PER_SECOND
        patience = min(patience - (time.monotonic() - asked_at) + earned, limits.IDLE_SECONDS)
        is_whole = not message.get("more_body")
        return message

    return received


def steady_send(send: Send) -> Send:
    """Wraps `send` so that an unread reply fails. A long body goes in pieces, or the server would buffer it all."""

    async def in_time(message: Message) -> None:
        try:
            async with asyncio.timeout(limits.IDLE_SECONDS):
                await send(message)
        except TimeoutError:
            raise ClientDisconnect from None

    async def sent(message: Message) -> None:
        body = message.get("body", b"")
        if len(body) <= _PIECE_BYTES:
            await in_time(message)
            return
        for start in range(0, len(body), _PIECE_BYTES):
            end = start + _PIECE_BYTES
            has_more = end < len(body) or message.get("more_body", False)
            await in_time({**message, "body": body[start:end], "more_body": has_more})

    return sent
