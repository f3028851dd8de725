"""New streams take turns to read their first message, since its size cannot be known before it has arrived."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from sonoguide import limits
from sonoguide.serving.backlog import Arrival, Backlog
from sonoguide.serving.limiter import ByteBudget

TURNS = limits.FIRST_READS_AT_ONCE


class Stream:
    def __init__(self):
        self.is_read = asyncio.Event()
        self.messages = asyncio.Queue()

    async def read(self):
        self.is_read.set()
        return await self.messages.get()

    async def answer(self, arrival, dropped):
        pass


async def settled():
    for _ in range(20):
        await asyncio.sleep(0)


@asynccontextmanager
async def opened(number):
    budget = ByteBudget(2**20)
    streams = [Stream() for _ in range(number)]
    tasks = [asyncio.create_task(Backlog(budget).serve(stream.read, stream.answer)) for stream in streams]
    await settled()
    try:
        yield streams, tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.mark.parametrize("event", ["message", "end", "cancellation"])
async def test_a_stream_passes_its_turn_on(event):
    async with opened(TURNS + 2) as (streams, tasks):
        assert [stream.is_read.is_set() for stream in streams] == [True] * TURNS + [False, False]
        if event == "cancellation":
            tasks[0].cancel()
        else:
            streams[0].messages.put_nowait(Arrival("packet", "session", None, 100) if event == "message" else None)
        await settled()
        assert [stream.is_read.is_set() for stream in streams[TURNS:]] == [True, False]


@pytest.mark.slow
async def test_streams_that_send_nothing_keep_no_other_from_being_read():
    async with opened(limits.STREAMS_AT_ONCE) as (streams, _):
        _, unread = await asyncio.wait([asyncio.create_task(stream.is_read.wait()) for stream in streams], timeout=30)
        assert not unread
