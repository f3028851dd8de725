"""The base of everything that a scan stores. A new field needs a default, so that earlier states still open."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

_set = object.__setattr__


class StateRecord(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    def replace(self, **changes: Any) -> Self:
        """As `model_copy`, in a quarter of its time. A step makes over a dozen copies."""
        changed = object.__new__(type(self))
        _set(changed, "__dict__", self.__dict__ | changes)
        _set(changed, "__pydantic_fields_set__", self.__pydantic_fields_set__)
        _set(changed, "__pydantic_extra__", None)
        _set(changed, "__pydantic_private__", None)
        return changed
