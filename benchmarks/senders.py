"""One scanner's side of each protocol. Packets are serialised beforehand, to keep the load generator light."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, NamedTuple

import aiohttp
import grpc
from tritonclient.grpc import service_pb2 as v2

from sonoguide.messages import Packet, Step
from sonoguide.transports.grpc import converters
from sonoguide.v1 import sonoguide_pb2 as pb

_OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
_JSON = {"content-type": "application/json"}


class Link(NamedTuple):
    send: Callable[[bytes], Awaitable[None]]
    receive: Callable[[], Awaitable[bytes]]


class Sender(NamedTuple):
    encode: Callable[[Packet], bytes]
    connect: Callable[[], AbstractAsyncContextManager[Link]]
    decode: Callable[[bytes], Step | None]  # after the clock has stopped; None for a refusal


def sonoguide_grpc(address: str) -> Sender:
    @asynccontextmanager
    async def connect() -> AsyncIterator[Link]:
        async with grpc.aio.insecure_channel(address, _OWN_CONNECTION) as channel:
            # The reply is the session's id as field 1, and so is the start of a `ScanRequest`.
            open_session: Any = channel.unary_unary("/sonoguide.v1.ScanService/OpenSession")
            session = await open_session(b"")
            stream: Any = channel.stream_stream("/sonoguide.v1.ScanService/Scan")()
            await stream.initial_metadata()
            yield Link(lambda packet: stream.write(session + packet), stream.read)

    def decode(reply: bytes) -> Step | None:
        response = pb.ScanResponse.FromString(reply)
        return converters.step_from_proto(response.step) if response.HasField("step") else None

    return Sender(
        lambda packet: pb.ScanRequest(packet=converters.packet_to_proto(packet)).SerializeToString(), connect, decode
    )


def sonoguide_rest(url: str) -> Sender:
    @asynccontextmanager
    async def connect() -> AsyncIterator[Link]:
        async with aiohttp.ClientSession(url, headers=_JSON) as http:
            session_id = json.loads(await _post(http, "/v1/sessions", b"{}"))["session_id"]
            yield _one_at_a_time(lambda packet: _post(http, f"/v1/sessions/{session_id}/steps", packet))

    return Sender(_json, connect, _step)


def peer_rest(url: str) -> Sender:
    @asynccontextmanager
    async def connect() -> AsyncIterator[Link]:
        start = b'{"session":"%b","packet":' % secrets.token_hex(16).encode()
        async with aiohttp.ClientSession(url, headers=_JSON) as http:
            yield _one_at_a_time(lambda packet: _post(http, "/predict", start + packet + b"}"))

    return Sender(_json, connect, _step)


def mlserver_grpc(address: str) -> Sender:
    @asynccontextmanager
    async def connect() -> AsyncIterator[Link]:
        session = pb.ScanRequest(session_id=secrets.token_hex(16)).SerializeToString()
        request = v2.ModelInferRequest(
            model_name="scan", inputs=[{"name": "request", "datatype": "BYTES", "shape": [1, 1]}]
        )
        async with grpc.aio.insecure_channel(address, _OWN_CONNECTION) as channel:
            infer: Any = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")

            async def call(packet: bytes) -> bytes:
                request.inputs[0].contents.bytes_contents[:] = [session + packet]
                return await infer(request.SerializeToString())

            await channel.channel_ready()
            yield _one_at_a_time(call)

    def decode(reply: bytes) -> Step | None:
        return _step(v2.ModelInferResponse.FromString(reply).outputs[0].contents.bytes_contents[0])

    return Sender(sonoguide_grpc(address).encode, connect, decode)


def _one_at_a_time(call: Callable[[bytes], Awaitable[bytes]]) -> Link:
    """Calls that overlapped could step out of order. A packet that has to wait is still timed from when it was due."""
    waiting: asyncio.Queue[bytes] = asyncio.Queue()

    async def receive() -> bytes:
        return await call(await waiting.get())

    return Link(waiting.put, receive)


async def _post(http: aiohttp.ClientSession, path: str, body: bytes) -> bytes:
    async with http.post(path, data=body) as response:
        content = await response.read()
        return content if response.ok else b""


def _json(packet: Packet) -> bytes:
    return packet.model_dump_json(exclude_defaults=True).encode()


def _step(reply: bytes) -> Step | None:
    return Step.model_validate_json(reply) if reply else None
