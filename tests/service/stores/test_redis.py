"""Redis as it is really deployed, and as it really fails."""

import asyncio
import itertools
from contextlib import ExitStack, asynccontextmanager

import pytest
import redis
from tests.support import certificates, servers
from tests.support.relay import relay

from sonoguide.errors import InvalidInput, Overloaded
from sonoguide.stores.redis import RedisStore
from sonoguide.stores.redis_urls import read_url

pytestmark = pytest.mark.slow

KEY = "sonoguide:session:scan"


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        yield lambda *options, **tls: stack.enter_context(servers.redis(tmp_path, servers.free_port(), *options, **tls))


@pytest.fixture
def start_sentinel(start, tmp_path):
    numbers = itertools.count()

    def started(master, *lines, quorum=9, **tls):
        """It starts no failover by itself."""
        path = tmp_path / f"sentinel-{next(numbers)}.conf"
        path.write_text("\n".join([f"sentinel monitor main 127.0.0.1 {master.port} {quorum}", *lines, ""]))
        return start(path, "--sentinel", **tls)

    return started


@asynccontextmanager
async def opened(url):
    store = RedisStore(url)
    try:
        yield store
    finally:
        await store.close()


def ask(server, *command, **options):
    with redis.Redis("127.0.0.1", server.port, **options) as client:
        return client.execute_command(*command)


def hosts(*running):
    return ",".join(f"127.0.0.1:{each.port}" for each in running)


async def step(store, state=b"next"):
    assert await store.replace("scan", (await store.load("scan")).revision, state) is not None
    assert (await store.load("scan")).state == state


async def fill_the_pool(store):
    await asyncio.gather(*(store.load("scan") for _ in range(12)))


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def test_a_full_redis_refuses_new_sessions_and_serves_live_ones(start):
    server = start()
    async with opened(server.url) as store:
        await store.create("scan", b"start")
        ask(server, "CONFIG SET", "maxmemory", 1)
        with pytest.raises(Overloaded, match="Redis is full"):
            await store.create("another", b"start")
        await step(store, b"longer" * 9000)
        assert await store.is_ready()  # or a load balancer would cut the live scans off
        assert ask(server, "KEYS", "*") == [KEY.encode()]
        assert await store.delete("scan")


@pytest.mark.parametrize(
    ("forbid", "allow"),
    [
        (("CONFIG SET", "min-replicas-to-write", 1), ("CONFIG SET", "min-replicas-to-write", 0)),
        (("ACL SETUSER", "default", "-hset"), ("ACL SETUSER", "default", "+hset")),
        (("REPLICAOF", "127.0.0.1", "OWN PORT"), ("REPLICAOF", "NO", "ONE")),
    ],
)
async def test_a_redis_that_takes_no_writes_is_not_ready(start, forbid, allow, caplog):
    server = start()
    async with opened(server.url) as store:
        ask(server, *(server.port if word == "OWN PORT" else word for word in forbid))
        assert await store.load("scan") is None
        assert not await store.is_ready()
        assert "Not ready. Redis failed" in caplog.text
        ask(server, *allow)
        assert await store.is_ready()


@pytest.mark.parametrize("requests", [True, False], ids=["both ways", "replies only"])
async def test_silent_connections_are_replaced_and_no_write_fails(start, requests):
    with relay(start().port) as link:
        async with opened(f"redis://{link.address}") as store:
            await store.create("scan", b"start")
            await fill_the_pool(store)
            revision = (await store.load("scan")).revision
            link.silence(requests=requests)
            saved = await store.replace("scan", revision, b"next")
            assert await asyncio.gather(*(store.load("scan") for _ in range(12))) == [(saved, b"next")] * 12


async def test_an_address_that_moves_to_the_new_master_is_followed(start):
    """As a managed Redis fails over: the old master lives on as a replica, and keeps its connections."""
    old = start()
    new = start("--repl-diskless-sync-delay", 0)
    with relay(old.port) as address:
        async with opened(f"redis://127.0.0.1:{address.port}") as store:
            await fill_the_pool(store)
            ask(old, "REPLICAOF", "127.0.0.1", new.port)
            address.target = new.port
            await asyncio.gather(*(store.create(f"scan-{n}", b"start") for n in range(12)))
    assert ask(new, "DBSIZE") == 12


async def test_hung_sentinels_stop_nothing(start, start_sentinel):
    master = start()
    sentinels = [start_sentinel(master) for _ in range(3)]
    with sentinels[0].paused(), sentinels[1].paused():
        async with opened(f"redis+sentinel://{hosts(*sentinels)}/main") as store:
            await store.create("scan", b"start")
            with sentinels[2].paused():
                ask(master, "CLIENT KILL", "TYPE", "normal")
                await step(store)


async def test_a_master_that_does_not_know_it_was_replaced_is_dropped(start, start_sentinel):
    """One sentinel has missed the failover, as has the old master, which still takes writes."""
    old = start()
    new = start()
    behind = start_sentinel(old)
    informed = start_sentinel(new, "sentinel config-epoch main 1")
    with ExitStack() as pause:
        pause.enter_context(informed.paused())
        async with opened(f"redis+sentinel://{hosts(behind, informed)}/main") as store:
            await store.create("on the old", b"start")
            pause.close()

            async def moved():
                return await store.load("on the old") is None

            await until(moved)
            await store.create("scan", b"start")
            with informed.paused():
                await asyncio.sleep(2)  # in which only the old news is to be had
                await step(store)
            assert (ask(old, "EXISTS", KEY), ask(new, "EXISTS", KEY)) == (0, 1)

            new.kill()  # with only the one sentinel left, its word is taken after all
            informed.kill()
            await until(store.is_ready)


@pytest.mark.parametrize(
    ("own", "query"), [("p/w", ""), ("other", "&sentinel_password=other"), (None, "&sentinel_password=")]
)
async def test_a_sentinel_url_has_a_database_options_and_credentials(start, start_sentinel, own, query):
    master = start("--requirepass", "p/w")
    sentinel = start_sentinel(master, "sentinel auth-pass main p/w", f"requirepass {own}" if own else "")
    async with opened(f"redis+sentinel://:p%2Fw@{hosts(sentinel)}/main/3?client_name=ours{query}") as store:
        await store.create("scan", b"start")
        assert "ours" in [client["name"] for client in ask(master, "CLIENT LIST", password="p/w")]
    assert ask(master, "EXISTS", KEY, password="p/w", db=3)


@pytest.mark.parametrize("topology", ["", "+sentinel", "+cluster"])
async def test_mutual_tls(start, start_sentinel, tmp_path, topology):
    pems = certificates.issue(tmp_path / "ours")
    identity = {"ssl_certfile": str(pems.certificate), "ssl_keyfile": str(pems.key)}
    if topology == "+cluster":
        options = ["--cluster-enabled", "yes", "--cluster-port", servers.free_port()]
        place = hosts(server := start(*options, "--cluster-announce-ip", "127.0.0.1", tls=pems))
        tls = identity | {"ssl": True, "ssl_ca_certs": str(pems.authority)}
        ask(server, "CLUSTER", "ADDSLOTSRANGE", 0, 16383, **tls)
        server.wait_until(lambda: "Cluster state changed: ok" in server.log.read_text("utf-8"))
    elif topology == "+sentinel":
        place = hosts(start_sentinel(start(tls=pems), tls=pems)) + "/main"
    else:
        place = hosts(start(tls=pems))
    url = f"rediss{topology}://{place}?ssl_certfile={pems.certificate}&ssl_keyfile={pems.key}&ssl_ca_certs="
    async with opened(f"{url}{pems.authority}") as store:
        await until(store.is_ready)
        await store.create("scan", b"start")
        await step(store)
    async with opened(f"{url}{certificates.issue(tmp_path / 'theirs').authority}") as store:
        assert not await store.is_ready()


@pytest.mark.parametrize(
    "url",
    [
        "redis://:secret@127.0.0.1:1?no_such_option=1",
        "redis://:secret@127.0.0.1:1?ssl_cert_reqs=none",
        "rediss://:secret@127.0.0.1:1?ssl_ca_certs=/no/such/file",
        "redis+sentinel://:secret@127.0.0.1:1",
        "redis+sentinel://:secret@127.0.0.1/main",
        "redis+sentinel://:secret@127.0.0.1:1/main/first",
        "redis+sentinel://:secret@127.0.0.1:1/main?socket_timeout=long",
        "redis+sentinel://:secret@127.0.0.1:1/main?no_such_option=1",
        "redis+cluster://:secret@127.0.0.1:1?no_such_option=1",
        "redis+cluster://:secret@127.0.0.1:1/2",
        "redis+other://:secret@127.0.0.1:1",
        "127.0.0.1:1",
    ],
)
def test_a_url_that_cannot_work_is_refused_at_the_start(url):
    with pytest.raises(InvalidInput, match="must look like") as refusal:
        RedisStore(url)
    assert "secret" not in refusal.value.message


def test_ipv6_addresses_can_be_listed():
    assert read_url("redis+cluster://[::1]:1,[::1]:2").addresses == [("::1", 1), ("::1", 2)]
