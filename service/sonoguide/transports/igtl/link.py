"""Keeps a connection to an OpenIGTLink server, and connects again when it is lost.

pyigtl packs and unpacks the messages. Its client is not used: that never notices a closed connection, reads a body of
any size, sends nothing while messages keep coming, and prints its errors.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from sonoguide.transports.igtl.incoming import Incoming, NotOpenIgtLink, Received
from sonoguide.transports.igtl.liveness import Silence, expecting_acknowledgements, keep_alive

_CONNECT_SECONDS = 5
_RETRY_SECONDS = 0.5
_CLOSE_SECONDS = 0.5
_BUFFER_BYTES = 2**20


class Address(NamedTuple):
    """Where an OpenIGTLink server listens."""

    host: str
    port: int


class Link:
    """A connection to one server. `role` is what the messages to the user call that server."""

    def __init__(self, role: str, address: Address, say: Callable[[str], None], silence_seconds: float) -> None:
        self._role = role
        self._address = address
        self._say = say
        self._silence_seconds = silence_seconds
        self._silence = Silence(silence_seconds)
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def run(self, connected: Callable[[], None], received: Callable[[Received], None]) -> None:
        """Connects and passes on each message, until it is cancelled. The connection then stays open for `close`."""
        while True:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    self._streams = await asyncio.open_connection(*self._address, limit=_BUFFER_BYTES)
                self._say(f"Connected to the {self._role}.")
                connected()
                await self._listen(*self._streams, received)
            except NotOpenIgtLink:
                self._say(f"The {self._role} sent something that is no OpenIGTLink message. Connecting again.")
            except (OSError, EOFError):
                self._say(f"The {self._role} {'was lost' if self._streams else 'does not answer'}. Trying again.")
                self._silence.forget()
            self._drop()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _listen(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, received: Callable[[Received], None]
    ) -> None:
        """Passes on each message, and returns when the server's silence shows that it is gone."""
        incoming = Incoming(reader)
        connection = writer.get_extra_info("socket")
        keep_alive(connection)
        self._silence.connected(time.monotonic())
        while True:
            try:
                async with asyncio.timeout(self._silence_seconds):
                    header = await incoming.header()
            except TimeoutError:
                if self._silence.means_lost():
                    self._say(f"The {self._role} has gone silent. Connecting again.")
                    return
                with expecting_acknowledgements(connection):
                    header = await incoming.header()
            self._silence.heard(time.monotonic(), is_status=header["message_type"] == "STATUS")
            if message := await incoming.message(header):
                received(message)

    def send(self, data: bytes) -> None:
        """Sends the data if the peer is connected and keeping up. Queued data would be out of date on arrival."""
        if self._streams is None:
            return
        transport = self._streams[1].transport
        if not transport.is_closing() and not transport.get_write_buffer_size():
            transport.write(data)

    async def close(self) -> None:
        """Closes the connection. It first reads for a moment, as closing with unread data can lose the last answer."""
        if self._streams is not None:
            reader, writer = self._streams
            with suppress(OSError):
                writer.write_eof()
                async with asyncio.timeout(_CLOSE_SECONDS):
                    while await reader.read(_BUFFER_BYTES):
                        pass
        self._drop()

    def _drop(self) -> None:
        if self._streams is not None:
            self._streams[1].transport.abort()
        self._streams = None
