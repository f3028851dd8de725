"""The base class of every message, and the small types that several messages use."""

import base64
import math
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer

from sonoguide import limits

TimeUs = Annotated[int, Field(ge=-(2**53), le=2**53, description="Microseconds on the sender's clock.")]
PixelSize = Annotated[float, Field(gt=0, le=10, description="The side of one square pixel, in millimetres.")]
# Pydantic's own base64 is the URL-safe kind, which a browser's atob() refuses.
Binary = Annotated[bytes, PlainSerializer(lambda data: base64.b64encode(data).decode(), str, when_used="json")]


class Message(BaseModel):
    """An immutable message that refuses unknown fields."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        val_json_bytes="base64",
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


class Quaternion(Message):
    """A rotation."""

    w: float
    x: float
    y: float
    z: float

    @property
    def wxyz(self) -> tuple[float, float, float, float]:
        """Its four numbers, with the scalar first."""
        return self.w, self.x, self.y, self.z


def _check_unit_length(quaternion: Quaternion) -> Quaternion:
    if abs(math.hypot(*quaternion.wxyz) - 1) > limits.QUATERNION_NORM_ERROR:
        raise ValueError("it must have unit length")
    return quaternion


def from_text(*names: str) -> Callable[[object], object]:
    """Returns a validator that reads these fields from one text with commas between, as a form or a flag gives them."""

    def split(value: object) -> object:
        parts = value.split(",") if isinstance(value, str) else []
        return dict(zip(names, parts, strict=True)) if len(parts) == len(names) else value

    return split


UnitQuaternion = Annotated[Quaternion, AfterValidator(_check_unit_length)]


class Point(Message):
    """A position in an image."""

    x: float
    y: float


class Problem(Message):
    """Why a request failed."""

    code: str
    """Stable, for programs."""
    message: str
    studies: list[list[int]] | None = Field(default=None, exclude_if=lambda value: value is None)
    """Only with `several_studies`: the positions of each study's files."""
