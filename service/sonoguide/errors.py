"""The errors that a request can fail with, whichever transport brought it.

A code is stable and meant for programs. A message is meant for people, and never repeats patient data.
"""

import logging
import traceback
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Self

logger = logging.getLogger(__name__)


class SonoguideError(Exception):
    """A failure with a stable `code` and a `message` for people."""

    retryable = False

    def __init__(self, code: str, message: str, studies: list[list[int]] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.studies = studies  # only for `several_studies`: the positions of each study's files


class InvalidInput(SonoguideError):
    """The request is wrong, and will be wrong again."""

    @classmethod
    def from_validation(cls, code: str, problems: Iterable[Mapping[str, Any]]) -> Self:
        """Returns an error that says where pydantic found each problem, without the values or a client's own names."""
        causes = []
        for problem in islice(problems, 5):
            place = problem["loc"]
            if len(place) > 1 and place[0] == "body":  # FastAPI's word for a form or a JSON body
                place = place[1:]
            cause = problem["msg"].removeprefix("Value error, ")
            if code == "bad_request" and problem["type"] == "extra_forbidden":
                place = place[:-1]
                cause = "it has a field that is not in the schema"
            elif problem["type"] == "model_type":  # its message names one of our classes
                cause = "it must be an object with named fields"
            elif problem["type"] == "bytes_invalid_encoding":
                cause = "it is not base64"
            causes.append(f"{'.'.join(map(str, place)) or 'input'}: {cause}")
        return cls(code, "; ".join(dict.fromkeys(causes)))


class Unauthenticated(SonoguideError):
    """The request has no valid API key."""


class Forbidden(SonoguideError):
    """The request comes from a web page that is not allowed."""


class TooLarge(SonoguideError):
    """The request is past a stated limit."""


class NotFound(SonoguideError):
    """The session does not exist, or has expired."""


class Conflict(SonoguideError):
    """The request does not fit the session's present state."""


class Stalled(SonoguideError):
    """The client stopped sending its request, or reading the reply; a later try may succeed."""

    retryable = True


class Overloaded(SonoguideError):
    """The service is full; a later try may succeed."""

    retryable = True


class Unavailable(SonoguideError):
    """The service is stopping, or lacks Redis, Triton, a model or room for uploads; a later try may succeed."""

    retryable = True


def stopping() -> Unavailable:
    """Returns the error for a request that comes while the service shuts down."""
    return Unavailable("stopping", "The service is stopping. Send the request again, to another replica.")


def public_error(error: Exception) -> SonoguideError:
    """Returns what a client may be told. An unexpected error is logged without its text, which may be patient data."""
    if isinstance(error, SonoguideError):
        return error
    logger.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return SonoguideError("internal", "The service failed. Its log says where.")
