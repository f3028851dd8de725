"""The ways a request can fail, free of any transport.

A code is stable and meant for programs. A message is meant for people, and never repeats patient data.
"""

import logging
import traceback
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Self

logger = logging.getLogger(__name__)


class SonoguideError(Exception):
    retryable = False

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class InvalidInput(SonoguideError):
    """The request is wrong, and will be wrong again."""

    @classmethod
    def from_validation(cls, code: str, problems: Iterable[Mapping[str, Any]]) -> Self:
        """Says where pydantic found each problem. It leaves out the values, and the names that a client made up."""
        causes = []
        for problem in islice(problems, 5):
            place = problem["loc"]
            cause = problem["msg"]
            if code == "bad_request" and problem["type"] == "extra_forbidden":
                place = place[:-1]
                cause = "it has a field that is not in the schema"
            elif problem["type"] == "bytes_invalid_encoding":
                cause = "it is not base64"
            causes.append(f"{'.'.join(map(str, place)) or 'input'}: {cause}")
        return cls(code, "; ".join(causes))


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
    return Unavailable("stopping", "The service is stopping. Send the request again, to another replica.")


def public_error(error: Exception) -> SonoguideError:
    """What a client may be told. An unforeseen error is logged without its text, which could hold patient data."""
    if isinstance(error, SonoguideError):
        return error
    logger.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return SonoguideError("internal", "The service failed. Its log says where.")
