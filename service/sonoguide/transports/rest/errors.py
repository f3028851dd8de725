"""Turns every failure into `{"error": {"code", "message"}}`, with an HTTP status from one table."""

import asyncio
import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.types import Message as AsgiMessage

from sonoguide import errors
from sonoguide.messages import Message, Problem
from sonoguide.telemetry.metrics import Metrics

logger = logging.getLogger(__name__)

STATUSES: dict[type[errors.SonoguideError], int] = {
    errors.InvalidInput: 422,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.TooLarge: 413,
    errors.NotFound: 404,
    errors.Stalled: 408,
    errors.Conflict: 409,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
}
_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}


class Failure(Message):
    """The body of every failed response."""

    error: Problem


FAILURES: dict[int | str, dict[str, Any]] = {
    status: {"model": Failure, "description": error.__doc__} for error, status in STATUSES.items()
}


def problem_of(cause: Exception, metrics: Metrics) -> Problem:
    """Counts a failure, and returns what the client may be told of it."""
    error = errors.public_error(cause)
    metrics.errors.labels("rest", error.code).inc()
    return Problem(code=error.code, message=error.message, studies=error.studies)


def handle_errors(app: FastAPI, metrics: Metrics) -> None:
    """Makes the app answer every error, its own or the framework's, with a `Failure`."""

    def reply(scope: Scope, error: Exception, status: int | None = None) -> JSONResponse:
        problem = problem_of(error, metrics)
        status = status or next((code for kind, code in STATUSES.items() if isinstance(error, kind)), 500)
        scope["error_code"] = problem.code
        return JSONResponse(Failure(error=problem).model_dump(), status, _HEADERS.get(status))

    @app.exception_handler(RequestValidationError)
    async def invalid_request(request: Request, error: RequestValidationError) -> JSONResponse:
        return reply(request.scope, errors.InvalidInput.from_validation("bad_request", error.errors()))

    @app.exception_handler(HTTPException)
    async def refused_by_framework(request: Request, error: HTTPException) -> JSONResponse:
        if isinstance(error.__cause__, errors.SonoguideError):  # It was raised while FastAPI read the body.
            return reply(request.scope, error.__cause__)
        if isinstance(error.__cause__, OSError):
            logger.error("An upload cannot be written to the temporary folder: %s.", error.__cause__.strerror)
            return reply(request.scope, errors.Unavailable("storage_full", "The service has no room for the upload."))
        if error.status_code == HTTPStatus.BAD_REQUEST:
            return reply(request.scope, errors.InvalidInput("bad_request", "The body is malformed."))
        status = HTTPStatus(error.status_code)
        response = reply(request.scope, errors.SonoguideError(status.name.lower(), f"{status.description}."), status)
        response.headers.update(error.headers or {})
        return response

    def catching(inner: ASGIApp) -> ASGIApp:
        # A handler for Exception would not do: Starlette raises it again, and the server logs its text.
        async def call(scope: Scope, receive: Receive, send: Send) -> None:
            has_begun = False

            async def watched(message: AsgiMessage) -> None:
                nonlocal has_begun
                has_begun = True
                await send(message)

            try:
                await inner(scope, receive, watched)
            except ClientDisconnect:
                scope["error_code"] = "client_left"
            except asyncio.CancelledError:  # The server is stopping, and has waited long enough.
                if has_begun:
                    raise
                await reply(scope, errors.stopping())(scope, receive, send)
            except Exception as error:
                await reply(scope, error)(scope, receive, send)

        return call

    app.add_middleware(catching)
