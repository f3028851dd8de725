"""A store keeps each session's state, and forgets it when it has been idle for too long."""

from typing import NamedTuple, Protocol, SupportsBytes


class Stored(NamedTuple):
    revision: int
    state: SupportsBytes  # a store in this process gives back the very object, which is then never serialised


class SessionStore(Protocol):
    async def create(self, session_id: str, state: SupportsBytes) -> None: ...

    async def load(self, session_id: str) -> Stored | None: ...

    async def replace(self, session_id: str, revision: int, state: SupportsBytes) -> int | None:
        """Writes atomically, and only if the session is still at `revision`. Returns the new revision."""

    async def delete(self, session_id: str) -> bool:
        """Says whether the session existed."""

    async def is_ready(self) -> bool: ...

    async def close(self) -> None: ...
