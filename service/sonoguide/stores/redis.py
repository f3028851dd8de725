"""The store that keeps sessions in Redis, so that any replica can serve any step."""

import asyncio
import logging
import secrets
from typing import Any, SupportsBytes

from redis.exceptions import RedisClusterException, RedisError

from sonoguide import limits
from sonoguide.errors import InvalidInput, Overloaded, SonoguideError, Unavailable
from sonoguide.stores import Stored
from sonoguide.stores.redis_links import TIMEOUT_SECONDS, Word, link_to
from sonoguide.stores.redis_urls import FORMS, read_url

logger = logging.getLogger(__name__)

# A session that does not exist counts as revision −1, so that one script creates and replaces.
# A full Redis lets a script finish if its first write needs no memory. So it refuses new sessions, but no live scan.
_COMPARE_AND_SET = """
local revision = redis.call('HGET', KEYS[1], 'revision')
if revision == ARGV[4] then return 1 end  -- a second try, after the reply to the first was lost
if (revision or '-1') ~= ARGV[1] then return 0 end
if revision then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
redis.call('HSET', KEYS[1], 'revision', ARGV[4], 'state', ARGV[2])
return redis.call('PEXPIRE', KEYS[1], ARGV[3])
"""
_WRITE_AS_A_LIVE_SCAN = """
redis.call('PEXPIRE', KEYS[1], 1000)
redis.call('HSET', KEYS[1], 'revision', 0)
return redis.call('DEL', KEYS[1])
"""


class RedisStore:
    """A `SessionStore` that several processes can share."""

    def __init__(self, url: str, idle_seconds: float = limits.SESSION_IDLE_SECONDS) -> None:
        try:
            self._redis = link_to(read_url(url))
        except (ValueError, TypeError, RedisError, RedisClusterException):
            message = f"The Redis URL must look like {FORMS}. Its options must be redis-py's, and its TLS files exist."
            raise InvalidInput("bad_setting", message) from None
        self._idle_ms = round(idle_seconds * 1000)
        self._problem: str | None = None

    async def create(self, session_id: str, state: SupportsBytes) -> None:
        await self.replace(session_id, -1, state)

    async def load(self, session_id: str) -> Stored | None:
        revision, state = await self._call("HMGET", _key(session_id), "revision", "state")
        return None if state is None else Stored(int(revision), state)

    async def replace(self, session_id: str, revision: int, state: SupportsBytes) -> int | None:
        fresh = secrets.randbits(44)  # a count could come round again, after a failover that lost writes
        saved = await self._call(
            "EVAL", _COMPARE_AND_SET, 1, _key(session_id), revision, bytes(state), self._idle_ms, fresh
        )
        return fresh if saved else None

    async def delete(self, session_id: str) -> bool:
        return bool(await self._call("DEL", _key(session_id)))

    async def is_ready(self) -> bool:
        """Tries a write, since a Redis that answers reads may be a replica, or have too few replicas."""
        problem = None
        try:
            await self._call("EVAL", _WRITE_AS_A_LIVE_SCAN, 1, _key("ready"))
        except SonoguideError as error:
            problem = error.message
        if problem and problem != self._problem:
            logger.warning("Not ready. %s", problem)
        self._problem = problem
        return problem is None

    async def close(self) -> None:
        await self._redis.aclose()

    async def _call(self, *command: Word) -> Any:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await self._redis.execute_command(*command)
        except (RedisError, RedisClusterException, OSError) as error:
            if "'maxmemory'" in str(error):  # only from Redis 7 on does a script's error have a class of its own
                raise Overloaded("too_many_sessions", "Redis is full. Delete the sessions that have ended.") from None
            raise Unavailable("store_unavailable", f"Redis failed ({type(error).__name__}).") from None


def _key(session_id: str) -> str:
    return f"sonoguide:session:{session_id}"
