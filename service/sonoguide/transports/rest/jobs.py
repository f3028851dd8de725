"""Answers with a long job's events: all at once, or line by line as they come. The job ends when its client leaves."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import Counter
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from sonoguide.messages import ClipEvent, ExamEvent, Message, Problem
from sonoguide.serving.jobs import Job
from sonoguide.serving.service import Service
from sonoguide.telemetry.metrics import Metrics
from sonoguide.transports.rest.errors import problem_of
from sonoguide.transports.rest.media_types import JSON as JSON
from sonoguide.transports.rest.media_types import LINES as LINES

Event = TypeVar("Event", bound=Message)
Result = TypeVar("Result")


async def answer_with_job(
    request: Request,
    service: Service,
    job: Job[bytes],
    kind: str,
    finished: Counter,
    event: type[ClipEvent | ExamEvent],
) -> Response:
    """Runs a job that yields a body of the media type `kind`, and counts it in `finished` if it succeeds.

    Lines are sent as they come, and a failure on the way is the last line, as an `event`.
    """
    pieces = service.run(job)

    async def whole() -> bytes:
        async with aclosing(pieces):
            body = b"".join([piece async for piece in pieces])
        finished.inc()
        return body

    async def lines(first: bytes) -> AsyncIterator[bytes]:
        yield first
        try:
            async for piece in pieces:
                yield piece
            finished.inc()
        except Exception as error:
            yield event(error=problem_of(error, service.metrics)).model_dump_json().encode() + b"\n"

    if kind == LINES:
        # The status waits for the first line, so that a file that cannot be opened still gets its 4xx.
        return _Lines(lines(await _unless_client_leaves(request, anext(pieces))), pieces)
    return Response(await _unless_client_leaves(request, whole()), media_type=kind)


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
    def __init__(self, lines: AsyncIterator[Any], events: AsyncGenerator[Any, None]) -> None:
        super().__init__(lines, media_type=LINES)
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events):
            await super().__call__(scope, receive, send)


async def _unless_client_leaves(request: Request, work: Awaitable[Result]) -> Result:
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(request.receive())  # the body has been read, so nothing else can come
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
