"""The contract that both stores keep."""

import asyncio
import secrets

import pytest

from sonoguide.errors import Overloaded
from sonoguide.stores.memory import MemoryStore
from sonoguide.stores.redis import RedisStore


@pytest.fixture(params=["memory", "redis"])
def make_store(request):
    if request.param == "memory":
        return MemoryStore
    url = request.getfixturevalue("redis_url")
    return lambda **options: RedisStore(url, **options)


@pytest.fixture
async def store(make_store):
    made = make_store()
    yield made
    await made.close()


@pytest.fixture
def name():
    return secrets.token_hex(16)


async def test_bytes_come_back_unchanged(store, name):
    assert await store.load(name) is None
    await store.create(name, bytes(range(256)))
    assert (await store.load(name)).state == bytes(range(256))


async def test_one_of_several_writers_wins(store, name):
    await store.create(name, b"start")
    revision = (await store.load(name)).revision
    won = await asyncio.gather(*(store.replace(name, revision, bytes([n])) for n in range(8)))
    (winner,) = [n for n, saved in enumerate(won) if saved is not None]
    assert await store.load(name) == (won[winner], bytes([winner]))


async def test_a_deleted_session_cannot_be_written_back(store, name):
    await store.create(name, b"start")
    revision = (await store.load(name)).revision
    assert await store.delete(name)
    assert await store.replace(name, revision, b"late") is None
    assert not await store.delete(name)


async def test_an_idle_session_expires(make_store, name):
    store = make_store(idle_seconds=0.05)
    await store.create(name, b"start")
    await asyncio.sleep(0.1)
    assert await store.load(name) is None
    await store.close()


async def test_a_cancelled_load_never_hands_its_reply_to_another(store):
    names = [secrets.token_hex(16) for _ in range(8)]
    for name in names:
        await store.create(name, name.encode() * 2000)
    for turns in range(200):
        abandoned = asyncio.create_task(store.load(names[0]))
        for _ in range(turns % 12):
            await asyncio.sleep(0)
        abandoned.cancel()
        other = names[1 + turns % 7]
        assert (await store.load(other)).state == other.encode() * 2000


async def test_a_full_process_refuses_new_sessions_and_keeps_the_old():
    store = MemoryStore(capacity=1)
    await store.create("first", b"start")
    with pytest.raises(Overloaded):
        await store.create("second", b"start")
    assert await store.load("first")
