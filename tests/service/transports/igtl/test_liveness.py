"""A source that goes silent without closing is left, and one that is only idle is kept."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress

import pytest
from tests.support import igtl

from sonoguide.transports.igtl.link import Address, Link
from sonoguide.transports.igtl.liveness import Silence, expecting_acknowledgements, keep_alive

STATUS = igtl.header(b"STATUS", b"", 30) + bytes(30)
TEXT = igtl.header(b"STRING", b"Node", 4) + bytes(4)
SILENCE_SECONDS = 0.1


@asynccontextmanager
async def source_that_sends(first_words):
    """Sends the same bytes on each connection, and then nothing, without closing. Gives a queue of its connections."""
    connections = asyncio.Queue()
    said = []

    async def serve(reader, writer):
        writer.write(first_words)
        connections.put_nowait(writer)
        with suppress(ConnectionError):
            await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        link = Link("source", Address(*server.sockets[0].getsockname()), said.append, SILENCE_SECONDS)
        task = asyncio.create_task(link.run(lambda: None, lambda _: None))
        try:
            async with asyncio.timeout(60):
                yield connections, said
        finally:
            task.cancel()
            await asyncio.wait([task])
            await link.close()


@pytest.mark.slow
async def test_a_source_whose_heartbeat_stops_is_left_every_time():
    async with source_that_sends(2 * STATUS) as (connections, said):
        for _ in range(3):
            await connections.get()
    assert said.count("The source has gone silent. Connecting again.") >= 2


@pytest.mark.slow
@pytest.mark.parametrize(("first_words", "count"), [(b"", 1), (3 * TEXT, 2)], ids=["says nothing", "sends its nodes"])
async def test_an_idle_source_is_left_at_most_once(first_words, count):
    async with source_that_sends(first_words) as (connections, said):
        for _ in range(count):
            writer = await connections.get()
        for _ in range(2):
            await asyncio.sleep(4 * SILENCE_SECONDS)
            assert not writer.is_closing()
            writer.write(TEXT if first_words else b"")
        assert connections.empty()
        assert sum("silent" in line for line in said) == count - 1


def verdicts(*connections):
    """Each connection is the times of its messages, after which it is silent. None is a failure to connect."""
    silence = Silence(3)
    for times in connections:
        if times is None:
            silence.forget()
            continue
        silence.connected(0)
        for time in times:
            silence.heard(time, is_status=False)
        yield silence.means_lost()


STREAM = [index / 10 for index in range(50)]


@pytest.mark.parametrize(
    ("connections", "expected"),
    [
        ([STREAM, STREAM, STREAM], [True, True, True]),  # each new connection brought the images back
        ([STREAM, [], STREAM], [True, False, False]),  # it had only paused
        ([STREAM, [2 + time for time in STREAM]], [True, False]),
        ([STREAM, [], None, STREAM], [True, False, True]),  # another server took its place
    ],
)
def test_a_source_with_no_heartbeat_is_left_only_while_that_helps(connections, expected):
    assert list(verdicts(*connections)) == expected


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="the options are Linux's")
def test_the_system_gives_up_on_a_dead_machine_within_ten_seconds():
    with socket.socket() as connection:

        def option(name):
            return connection.getsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_{name}"))

        keep_alive(connection)
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert option("KEEPIDLE") + option("KEEPCNT") * option("KEEPINTVL") <= 10
        with expecting_acknowledgements(connection):
            assert 0 < option("USER_TIMEOUT") <= 10_000
        assert option("USER_TIMEOUT") == 0
