"""Builds a message from a caller's arguments, and reports a bad one as the service would."""

from typing import Any, TypeVar

from pydantic import ValidationError

from sonoguide.errors import InvalidInput
from sonoguide.messages.base import Message

AnyMessage = TypeVar("AnyMessage", bound=Message)


def validated(kind: type[AnyMessage], **fields: Any) -> AnyMessage:
    """Returns the message with these fields, or raises `InvalidInput` to say which field is wrong."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InvalidInput.from_validation("bad_request", error.errors()) from None
