"""Answers with a long job's events: all at once, or line by line as they come. The job ends when its client leaves."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from sonoguide.messages import Message, Problem
from sonoguide.telemetry.metrics import Metrics
from sonoguide.transports.rest.errors import problem_of

JSON = "application/json"
LINES = "application/x-ndjson"

Event = TypeVar("Event", bound=Message)
Result = TypeVar("Result")


async def job_response(
    request: Request,
    events: AsyncGenerator[Event, None],
    metrics: Metrics,
    *,
    whole: Callable[[AsyncIterator[Event]], Awaitable[bytes]],
    failed: Callable[[Problem], Event],
    kind: str = JSON,
) -> Response:
    """`whole` makes one body of all the events, and `failed` the last line of a job that fails on the way."""

    async def first() -> Event:
        return await anext(events)

    async def all_at_once() -> bytes:
        async with aclosing(events):
            return await whole(events)

    async def lines(start: Event) -> AsyncIterator[str]:
        yield start.model_dump_json() + "\n"
        try:
            async for event in events:
                yield event.model_dump_json() + "\n"
        except Exception as error:
            yield failed(problem_of(error, metrics)).model_dump_json() + "\n"

    if LINES in request.headers.get("accept", ""):
        # A file that cannot be opened still gets its 4xx.
        return _Lines(lines(await _unless_client_leaves(request, first())), events)
    return Response(await _unless_client_leaves(request, all_at_once()), media_type=kind)


class _Lines(StreamingResponse):
    def __init__(self, lines: AsyncIterator[str], events: AsyncGenerator[Any, None]) -> None:
        super().__init__(lines, media_type=LINES)
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events):
            await super().__call__(scope, receive, send)


async def _unless_client_leaves(request: Request, work: Coroutine[Any, Any, Result]) -> Result:
    working = asyncio.create_task(work)
    leaving = asyncio.ensure_future(request.receive())  # the body has been read, so nothing else can come
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
