"""The store that keeps sessions in this process's memory."""

from typing import SupportsBytes

from cachetools import TTLCache

from sonoguide import limits
from sonoguide.errors import Overloaded
from sonoguide.stores import Stored


class MemoryStore:
    """A `SessionStore` for a single process."""

    def __init__(
        self, idle_seconds: float = limits.SESSION_IDLE_SECONDS, capacity: int = limits.SESSIONS_IN_PROCESS
    ) -> None:
        self._sessions: TTLCache[str, Stored] = TTLCache(capacity, idle_seconds)

    async def create(self, session_id: str, state: SupportsBytes) -> None:
        if len(self._sessions) >= self._sessions.maxsize:  # the cache would make room by dropping a live scan
            raise Overloaded("too_many_sessions", "Too many sessions are open. Delete those that have ended.")
        self._sessions[session_id] = Stored(0, state)

    async def load(self, session_id: str) -> Stored | None:
        return self._sessions.get(session_id)

    async def replace(self, session_id: str, revision: int, state: SupportsBytes) -> int | None:
        stored = self._sessions.get(session_id)
        if stored is None or stored.revision != revision:
            return None
        self._sessions[session_id] = Stored(revision + 1, state)
        return revision + 1

    async def delete(self, session_id: str) -> bool:
        return self._sessions.pop(session_id, None) is not None

    async def is_ready(self) -> bool:
        return True

    async def close(self) -> None:
        self._sessions.clear()
