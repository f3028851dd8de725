"""The base class of everything that a scan stores between packets."""

from typing import Any, Self

import msgspec


class StateRecord(msgspec.Struct, frozen=True):
    """An immutable record that is quick to copy. Give a new field a default, so that stored states still open."""

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with these fields changed."""
        return msgspec.structs.replace(self, **changes)
