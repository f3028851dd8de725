"""Clients that stall, and a link that breaks, for tests of a service that they set up on loopback."""

import asyncio
import socket
import sys
from contextlib import asynccontextmanager, contextmanager, suppress

import grpc

from sonoguide.messages import Packet
from sonoguide.transports.grpc import converters
from sonoguide.v1 import sonoguide_pb2 as pb
from sonoguide.v1.sonoguide_pb2_grpc import ScanServiceStub

LINES = {"accept": "application/x-ndjson"}


def after(code):
    """A `wrapper` for `servers.service` that first runs `code` in the service's process."""
    start = "import runpy, sys; sys.argv = sys.argv[3:]; runpy.run_module('sonoguide', run_name='__main__')"
    return [sys.executable, "-c", f"from sonoguide import limits\n{code}\n{start}"]


@contextmanager
def sent(server, path, *, withheld=0, **content):
    """A connection on which a request has been sent, but for its last bytes, and that reads nothing by itself."""
    request = server.http.build_request("POST", path, **content)
    body = request.read()
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(60)
        connection.connect((request.url.host, request.url.port))
        connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body[: len(body) - withheld])
        yield connection


def received(connection):
    """Everything up to the connection's end."""
    return b"".join(iter(lambda: connection.recv(2**16), b""))


def request(session_id, packet):
    return pb.ScanRequest(session_id=session_id, packet=converters.packet_to_proto(Packet.model_validate(packet)))


def streamed(server, requests):
    with grpc.insecure_channel(server.grpc) as channel:
        return list(ScanServiceStub(channel).Scan(iter(requests)))


class Link:
    """Passes a port's traffic on. While it is `deaf`, replies are lost."""

    def __init__(self, address):
        self.address = None
        self.deaf = False
        self._target = address.rsplit(":", 1)
        self._writers = []

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()
        self._writers.clear()
        self.deaf = False

    async def connect(self, client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection(*self._target)
        self._writers += [client_writer, server_writer]
        await asyncio.gather(self._pass(client_reader, server_writer), self._pass(server_reader, client_writer, True))

    async def _pass(self, reader, writer, is_reply=False):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                if not (is_reply and self.deaf):
                    writer.write(data)
        writer.close()


@asynccontextmanager
async def link_to(address):
    link = Link(address)
    async with await asyncio.start_server(link.connect, "127.0.0.1", 0) as listener:
        link.address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        yield link
        link.cut()
