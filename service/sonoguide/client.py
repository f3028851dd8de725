"""A small client for the gRPC scan stream."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import grpc

from sonoguide.errors import SonoguideError
from sonoguide.grpc import converters
from sonoguide.grpc.errors import CODE_METADATA
from sonoguide.messages import Packet, Step
from sonoguide.v1 import sonoguide_pb2 as pb
from sonoguide.v1.sonoguide_pb2_grpc import ScanServiceStub
from sonoguide.vocabulary import Target


class Scan:
    def __init__(self, session_id: str, stream: grpc.aio.StreamStreamCall[pb.ScanRequest, pb.ScanResponse]) -> None:
        self.session_id, self._stream = session_id, stream

    async def step(self, packet: Packet) -> Step:
        """Sends one packet and waits for its step. After a packet's own error, the scan can go on."""
        with _as_our_errors():
            await self._stream.write(
                pb.ScanRequest(session_id=self.session_id, packet=converters.packet_to_proto(packet))
            )
            response = await self._stream.read()
        if not isinstance(response, pb.ScanResponse):
            raise SonoguideError("unavailable", "The server ended the stream.")
        if response.HasField("error"):
            raise SonoguideError(response.error.code, response.error.message)
        return converters.step_from_proto(response.step)


@asynccontextmanager
async def open_scan(address: str = "127.0.0.1:50051", target: Target = "head") -> AsyncIterator[Scan]:
    async with grpc.aio.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        stub = ScanServiceStub(channel)
        with _as_our_errors():
            session_id = (await stub.OpenSession(pb.OpenSessionRequest(target=target))).session_id
        stream = stub.Scan()
        try:
            yield Scan(session_id, stream)
        finally:
            stream.cancel()
            with suppress(grpc.RpcError):  # a session that cannot be closed expires
                await stub.CloseSession(pb.CloseSessionRequest(session_id=session_id), timeout=2)


@contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        code = error.trailing_metadata().get(CODE_METADATA) or error.code().name.lower()
        raise SonoguideError(str(code), error.details() or "The call failed.") from None
