"""The base class of every part of a recipe."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Chance = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    """A table of a recipe. It refuses a key that it does not know.

    A field's default is the value that training used before the field existed, and must never change. Earlier
    manifests rely on that, and so do checkpoint keys, which leave defaults out. To train with another value, change
    `default_recipe.toml`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")
