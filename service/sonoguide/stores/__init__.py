"""Stores keep each session's state, and forget it when it has been idle for too long."""

from typing import NamedTuple, Protocol, SupportsBytes


class Stored(NamedTuple):
    """A session's state, and the revision that a later write must name."""

    revision: int
    state: SupportsBytes  # a store in this process gives back the very object, which is then never serialised


class SessionStore(Protocol):
    """Keeps sessions' states by their ids."""

    async def create(self, session_id: str, state: SupportsBytes) -> None:
        """Stores a new session, or raises `Overloaded` if the store is full."""

    async def load(self, session_id: str) -> Stored | None:
        """Returns the session, or None if it does not exist."""

    async def replace(self, session_id: str, revision: int, state: SupportsBytes) -> int | None:
        """Writes the state only if the session is still at `revision`. Returns the new revision, or else None."""

    async def delete(self, session_id: str) -> bool:
        """Deletes the session, and returns whether it existed."""

    async def is_ready(self) -> bool:
        """Returns whether a session could be saved now."""

    async def close(self) -> None:
        """Releases the store's connections or memory."""
