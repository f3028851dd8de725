"""Every failure leaves as `{"error": {"code", "message"}}`, with the status from one table."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from sonoguide import errors
from sonoguide.messages import Message, Problem
from sonoguide.metrics import Metrics

STATUSES: dict[type[errors.SonoguideError], int] = {
    errors.InvalidInput: 422,
    errors.TooLarge: 413,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
}


class Failure(Message):
    error: Problem


def handle_errors(app: FastAPI, metrics: Metrics) -> None:
    def reply(error: errors.SonoguideError, status: int | None = None) -> JSONResponse:
        metrics.errors.labels("rest", error.code).inc()
        body = Failure(error=Problem(code=error.code, message=error.message))
        return JSONResponse(body.model_dump(), status or STATUSES.get(type(error), 500))

    @app.exception_handler(RequestValidationError)
    async def invalid_request(_: Request, error: RequestValidationError) -> JSONResponse:
        return reply(errors.InvalidInput.from_validation("bad_request", error.errors()))

    @app.exception_handler(HTTPException)
    async def refused_by_framework(_: Request, error: HTTPException) -> JSONResponse:
        if isinstance(error.__cause__, errors.SonoguideError):  # raised while FastAPI was reading the body
            return reply(error.__cause__)
        status = HTTPStatus(error.status_code)
        response = reply(errors.SonoguideError(status.name.lower(), f"{status.description}."), status)
        response.headers.update(error.headers or {})
        return response

    def catching(inner: ASGIApp) -> ASGIApp:
        # A handler for Exception would not do: Starlette raises it again, and the server logs its text.
        async def call(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                await inner(scope, receive, send)
            except Exception as error:
                await reply(errors.explained(error))(scope, receive, send)

        return call

    app.add_middleware(catching)
