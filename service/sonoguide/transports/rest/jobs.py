"""Answers a request with a long job's output, whole or line by line. The job ends when its client leaves."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import aclosing

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import Counter
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from sonoguide.messages import ClipEvent, ExamEvent
from sonoguide.serving.job_process import Job
from sonoguide.serving.service import Service
from sonoguide.transports.rest.errors import problem_of
from sonoguide.transports.rest.media_types import LINES


async def answer_with_job(
    request: Request, service: Service, job: Job, kind: str, finished: Counter, event: type[ClipEvent | ExamEvent]
) -> Response:
    """Runs a job that yields a body of the media type `kind`, and counts it in `finished` if it succeeds.

    Lines are sent as they come. A failure after the first line is sent as the last, in an `event`.
    """
    pieces = service.jobs.run(job)

    async def whole() -> bytes:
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


class _Lines(StreamingResponse):
    """A streamed response that ends its job however the response itself ends."""

    def __init__(self, lines: AsyncIterator[bytes], pieces: AsyncGenerator[bytes, None]) -> None:
        super().__init__(lines, media_type=LINES)
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._pieces):
            await super().__call__(scope, receive, send)


async def _unless_client_leaves(request: Request, work: Awaitable[bytes]) -> bytes:
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(request.receive())  # The body has been read, so nothing else can come.
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
