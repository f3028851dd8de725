"""The base of everything that a scan stores. A new field needs a default, so that earlier states still open."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class StateRecord(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
