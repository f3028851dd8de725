"""A store keeps each session's state as bytes, and forgets it when it has been idle for too long."""

from typing import NamedTuple, Protocol


class Stored(NamedTuple):
    revision: int
    state: bytes


class SessionStore(Protocol):
    async def create(self, session_id: str, state: bytes) -> None: ...

    async def load(self, session_id: str) -> Stored | None: ...

    async def replace(self, session_id: str, revision: int, state: bytes) -> int | None:
        """Writes atomically, and only if the session is still at `revision`. Returns the new revision."""

    async def delete(self, session_id: str) -> bool:
        """Says whether the session existed."""

    async def is_ready(self) -> bool: ...

    async def close(self) -> None: ...
