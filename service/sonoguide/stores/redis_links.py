"""Redis clients that stay connected to the master, whether it is a single server, behind Sentinel or a cluster."""

import asyncio
import math
import time
from contextlib import suppress
from typing import Any, Protocol

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster, SSLConnection
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import ReadOnlyError, RedisError
from redis.exceptions import TimeoutError as RedisTimeoutError

from sonoguide import limits
from sonoguide.stores.redis_urls import Address, Options, RedisUrl

TIMEOUT_SECONDS = 2.0  # for a command, with its second try

Word = str | bytes | int

_RENEWAL_SECONDS = 1
_SENTINEL_SECONDS = 0.5  # between two rounds of questions, and for an answer
_TIMEOUTS: Options = {"socket_timeout": TIMEOUT_SECONDS / 2, "socket_connect_timeout": TIMEOUT_SECONDS / 4}


class Link(Protocol):
    """A connection to whichever Redis takes writes."""

    async def execute_command(self, *command: Word) -> Any:
        """Runs a command, with one immediate retry on another connection. Waiting is left to the caller."""

    async def aclose(self) -> None:
        """Closes every connection."""


def link_to(url: RedisUrl) -> Link:
    """Returns a link that connects on first use. An option that redis-py does not know raises `TypeError`."""
    if url.topology == "server":
        return _Server(url.options)
    if url.topology == "sentinel":
        return _SentinelMaster(url)
    options: Options = {"retry": Retry(NoBackoff(), 1), "max_connections": 4 * limits.STEPS_AT_ONCE}
    options |= _TIMEOUTS | url.options
    options["ssl"] = options.pop("connection_class", None) is SSLConnection
    return RedisCluster(startup_nodes=[ClusterNode(*address) for address in url.addresses], **options)


class _Server:
    """A link to one server. If a connection goes silent or finds a demoted master, all of them are replaced."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._client = _client(options)
        self._renewed = -math.inf
        self._retiring: dict[Redis, asyncio.Task[None]] = {}

    async def execute_command(self, *command: Word) -> Any:
        client = self._client
        try:
            return await client.execute_command(*command)
        except (RedisConnectionError, RedisTimeoutError, ReadOnlyError):
            if client is self._client and time.monotonic() > self._renewed + _RENEWAL_SECONDS:
                self.renew()
        return await self._client.execute_command(*command)

    def renew(self, **changes: Any) -> None:
        self._retiring[self._client] = asyncio.create_task(self._retire(self._client))
        self._options = self._options | changes
        self._client = _client(self._options)
        self._renewed = time.monotonic()

    async def aclose(self) -> None:
        for task in self._retiring.values():
            task.cancel()
        await asyncio.gather(*map(_close, [self._client, *self._retiring]))

    async def _retire(self, client: Redis) -> None:
        await asyncio.sleep(TIMEOUT_SECONDS)  # its commands have ended by then
        await _close(client)
        del self._retiring[client]


class _SentinelMaster:
    """Asks all the sentinels at once and all the time, so no command waits for one.

    redis-py's own client asks in turn, and only as it connects. It would wait for a hung sentinel, and stay with a
    master that has been replaced but does not know it.
    """

    def __init__(self, url: RedisUrl) -> None:
        self._name = url.master
        self._sentinels = [_client(url.sentinel_options | {"host": host, "port": port}) for host, port in url.addresses]
        self._master = _Server(url.options)
        self._address: Address | None = None
        self._epoch = 0
        self._failing = False
        self._found = asyncio.Event()
        self._watcher: asyncio.Task[None] | None = None

    async def execute_command(self, *command: Word) -> Any:
        self._watcher = self._watcher or asyncio.create_task(self._watch())
        await self._found.wait()
        try:
            reply = await self._master.execute_command(*command)
        except (RedisConnectionError, RedisTimeoutError, ReadOnlyError, asyncio.CancelledError):
            self._failing = True
            raise
        self._failing = False
        return reply

    async def aclose(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        await asyncio.gather(self._master.aclose(), *map(_close, self._sentinels))

    async def _watch(self) -> None:
        while True:
            answers = await asyncio.gather(*map(self._ask, self._sentinels), return_exceptions=True)
            if masters := [answer for answer in answers if not isinstance(answer, BaseException)]:
                self._follow(*max(masters))
            await asyncio.sleep(_SENTINEL_SECONDS)

    async def _ask(self, sentinel: Redis) -> tuple[int, Address]:
        async with asyncio.timeout(_SENTINEL_SECONDS):
            masters: Any = await sentinel.sentinel_masters()  # by name, though it is annotated as a list
        master = masters[self._name]
        return int(master["config-epoch"]), (master["ip"], int(master["port"]))

    def _follow(self, epoch: int, address: Address) -> None:
        # Each failover raises the epoch. A lower one is old news, unless the sentinels were set up anew.
        if epoch < self._epoch and not self._failing:
            return
        self._epoch = epoch
        if address != self._address:
            self._address = address
            self._master.renew(host=address[0], port=address[1])
            self._found.set()


def _client(options: Options) -> Redis:
    defaults: Options = {**_TIMEOUTS, "retry": Retry(NoBackoff(), 0)}
    pool = BlockingConnectionPool(**(defaults | options))
    pool.make_connection()  # the pool itself takes any option
    return Redis.from_pool(pool)


async def _close(client: Redis) -> None:
    with suppress(RedisError, OSError):
        await client.aclose()
