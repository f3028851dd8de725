"""Sessions in Redis, so that any replica can serve any step."""

import asyncio
import secrets
from typing import Any
from urllib.parse import unquote, urlsplit

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError

from sonoguide import limits
from sonoguide.errors import InvalidInput, Unavailable
from sonoguide.stores import Stored

_TIMEOUT_SECONDS = 2.0
_URLS = "redis://HOST:PORT, redis+sentinel://HOST:PORT,HOST:PORT/MASTER or redis+cluster://HOST:PORT,HOST:PORT"
# A session that does not exist counts as revision −1, so that one script creates and replaces.
_COMPARE_AND_SET = """
if (redis.call('HGET', KEYS[1], 'revision') or '-1') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'revision', ARGV[4], 'state', ARGV[2])
return redis.call('PEXPIRE', KEYS[1], ARGV[3])
"""


class RedisStore:
    def __init__(self, url: str, idle_seconds: float = limits.SESSION_IDLE_SECONDS) -> None:
        try:
            self._redis = _client(url)
        except ValueError:
            raise InvalidInput("bad_setting", f"The Redis URL must look like {_URLS}.") from None
        self._idle_ms = round(idle_seconds * 1000)

    async def create(self, session_id: str, state: bytes) -> None:
        await self.replace(session_id, -1, state)

    async def load(self, session_id: str) -> Stored | None:
        revision, state = await self._call("HMGET", _key(session_id), "revision", "state")
        return None if state is None else Stored(int(revision), state)

    async def replace(self, session_id: str, revision: int, state: bytes) -> int | None:
        fresh = secrets.randbits(44)  # a count could come round again, after a failover that lost writes
        saved = await self._call("EVAL", _COMPARE_AND_SET, 1, _key(session_id), revision, state, self._idle_ms, fresh)
        return fresh if saved else None

    async def delete(self, session_id: str) -> bool:
        return bool(await self._call("DEL", _key(session_id)))

    async def is_ready(self) -> bool:
        try:
            await self.load("ready")  # unlike a ping, it needs a master and, in a cluster, its slot
            return True
        except Unavailable:
            return False

    async def close(self) -> None:
        await self._redis.aclose()

    async def _call(self, *command: str | bytes | int) -> Any:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await self._redis.execute_command(*command)
        except (RedisError, RedisClusterException, OSError) as error:
            raise Unavailable("store_unavailable", f"Redis failed ({type(error).__name__}).") from None


def _client(url: str) -> Redis | RedisCluster:
    """Each tries once more at once, which replaces a dead connection. Waiting is for the scanner's client to do."""
    parts = urlsplit(url)
    scheme, _, topology = parts.scheme.partition("+")
    options: dict[str, Any] = {
        "socket_timeout": _TIMEOUT_SECONDS / 2,
        "socket_connect_timeout": _TIMEOUT_SECONDS / 4,
        "retry": Retry(NoBackoff(), 1),
    }
    if not topology:
        return Redis.from_pool(BlockingConnectionPool.from_url(url, **options))
    nodes = [node.rpartition(":") for node in parts.netloc.rpartition("@")[2].split(",")]
    addresses = [(host.strip("[]"), int(port)) for host, _, port in nodes]
    master = parts.path.strip("/")
    options |= {
        "username": unquote(parts.username) if parts.username else None,
        "password": unquote(parts.password) if parts.password else None,
        "ssl": scheme == "rediss",
        "max_connections": 4 * limits.STEPS_AT_ONCE,
    }
    if topology == "cluster":
        return RedisCluster(startup_nodes=[ClusterNode(*address) for address in addresses], **options)
    if topology != "sentinel" or not master:
        raise ValueError
    return Sentinel(addresses, sentinel_kwargs=options, **options).master_for(master)


def _key(session_id: str) -> str:
    return f"sonoguide:session:{session_id}"
