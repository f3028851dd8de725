"""Sessions in Redis, so that any replica can serve any step."""

from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import RedisError

from sonoguide import limits
from sonoguide.errors import InvalidInput, Unavailable
from sonoguide.stores import Stored

_TIMEOUT_SECONDS = 2.0
# A session that does not exist counts as revision −1, so that one script creates and replaces.
_COMPARE_AND_SET = """
if (redis.call('HGET', KEYS[1], 'revision') or '-1') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'revision', ARGV[1] + 1, 'state', ARGV[2])
return redis.call('PEXPIRE', KEYS[1], ARGV[3])
"""


class RedisStore:
    def __init__(self, url: str, idle_seconds: float = limits.SESSION_IDLE_SECONDS) -> None:
        try:
            pool = BlockingConnectionPool.from_url(
                url, timeout=_TIMEOUT_SECONDS, socket_timeout=_TIMEOUT_SECONDS, socket_connect_timeout=_TIMEOUT_SECONDS
            )
        except ValueError:
            raise InvalidInput("bad_setting", "The Redis URL must look like redis://HOST:PORT.") from None
        self._redis = Redis.from_pool(pool)
        self._idle_ms = round(idle_seconds * 1000)

    async def create(self, session_id: str, state: bytes) -> None:
        await self.replace(session_id, -1, state)

    async def load(self, session_id: str) -> Stored | None:
        revision, state = await self._call("HMGET", _key(session_id), "revision", "state")
        return None if state is None else Stored(int(revision), state)

    async def replace(self, session_id: str, revision: int, state: bytes) -> bool:
        return bool(await self._call("EVAL", _COMPARE_AND_SET, 1, _key(session_id), revision, state, self._idle_ms))

    async def delete(self, session_id: str) -> bool:
        return bool(await self._call("DEL", _key(session_id)))

    async def is_ready(self) -> bool:
        try:
            return bool(await self._call("PING"))
        except Unavailable:
            return False

    async def close(self) -> None:
        await self._redis.aclose()

    async def _call(self, *command: str | bytes | int) -> Any:
        try:
            return await self._redis.execute_command(*command)
        except RedisError as error:
            raise Unavailable("store_unavailable", f"Redis failed ({type(error).__name__}).") from None


def _key(session_id: str) -> str:
    return f"sonoguide:session:{session_id}"
