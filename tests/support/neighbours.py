"""Clients that stall or send raw requests, for tests of a service that they set up on loopback."""

import socket
import sys
from contextlib import contextmanager

import grpc

from sonoguide.messages import Packet
from sonoguide.transports.grpc import converters
from sonoguide.v1 import sonoguide_pb2 as pb
from sonoguide.v1.sonoguide_pb2_grpc import ScanServiceStub

LINES = {"accept": "application/x-ndjson"}


def after(code):
    """Returns a `wrapper` for `servers.service` that first runs `code` in the service's process."""
    start = "import runpy, sys; sys.argv = sys.argv[3:]; runpy.run_module('sonoguide', run_name='__main__')"
    return [sys.executable, "-c", f"from sonoguide import limits\n{code}\n{start}"]


@contextmanager
def sent(server, path, *, withheld=0, **content):
    """Sends a request, but for its last `withheld` bytes, and yields the connection without reading from it."""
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
    """Reads everything up to the connection's end."""
    return b"".join(iter(lambda: connection.recv(2**16), b""))


def request(session_id, packet):
    return pb.ScanRequest(session_id=session_id, packet=converters.packet_to_proto(Packet.model_validate(packet)))


def streamed(server, requests):
    with grpc.insecure_channel(server.grpc) as channel:
        return list(ScanServiceStub(channel).Scan(iter(requests)))
