"""The ways a request can fail, free of any transport.

A code is stable and meant for programs. A message is meant for people, and never repeats patient data.
"""

import logging
import traceback
from collections.abc import Iterable, Mapping
from typing import Any, Self

logger = logging.getLogger(__name__)


class SonoguideError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class InvalidInput(SonoguideError):
    """The request is wrong, and will be wrong again."""

    @classmethod
    def from_validation(cls, code: str, problems: Iterable[Mapping[str, Any]]) -> Self:
        """Says where pydantic found each problem, and leaves out the values."""
        causes = [f"{'.'.join(map(str, problem['loc'])) or 'input'}: {problem['msg']}" for problem in problems]
        return cls(code, "; ".join(causes[:5]))


class TooLarge(SonoguideError):
    """The request is past a stated limit."""


class NotFound(SonoguideError):
    """The session does not exist, or has expired."""


class Conflict(SonoguideError):
    """The request does not fit the session's present state."""


class Overloaded(SonoguideError):
    """The service is full; a later try may succeed."""


class Unavailable(SonoguideError):
    """Redis, Triton or a model cannot be reached; a later try may succeed."""


def explained(error: Exception) -> SonoguideError:
    """What a client may be told. An unforeseen error is logged without its text, which could hold patient data."""
    if isinstance(error, SonoguideError):
        return error
    logger.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return SonoguideError("internal", "The service failed. Its log says where.")
