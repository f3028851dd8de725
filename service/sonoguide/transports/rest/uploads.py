"""Reads the forms of the routes that take files."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser

from sonoguide.errors import SonoguideError

MultiPartParser.spool_max_size = 1  # Every upload goes to an unnamed file, whose descriptor a job process can take.

_OTHER_FIELDS = 64
_FIELD_BYTES = 4096


def upload_router(max_files: int, too_many: Callable[[], SonoguideError], field_bytes: int = _FIELD_BYTES) -> APIRouter:
    """Returns a router whose forms may have at most `max_files` files. More raise the error of `too_many`."""

    class UploadRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def explaining(request: Request) -> Response:
                try:
                    return await handle(request)
                except HTTPException as error:
                    if error.detail.startswith("Too many files"):
                        raise too_many() from None
                    raise

            return explaining

    return APIRouter(
        route_class=UploadRoute,
        form_limits={"max_files": max_files, "max_fields": max_files + _OTHER_FIELDS, "max_part_size": field_bytes},
    )


def is_blank(value: object) -> bool:
    """Returns whether a form's field was left blank. For a file, a browser then sends an empty, nameless part."""
    if isinstance(value, str):
        return not value.strip()
    return isinstance(value, UploadFile) and not (value.filename or value.size)
