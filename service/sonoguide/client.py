"""A client for the gRPC scan stream. It reconnects and resumes by itself."""

import asyncio
import os
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import grpc

from sonoguide.anatomy import DEFAULT_TARGET, Target
from sonoguide.errors import SonoguideError, Unavailable
from sonoguide.messages import CaptureReview, Dates, Exam, NewSession, Packet, Setup, Step
from sonoguide.scan import Scan as Scan
from sonoguide.transports.grpc import converters
from sonoguide.transports.grpc.errors import CODE_METADATA, STATUSES
from sonoguide.v1 import sonoguide_pb2 as pb
from sonoguide.v1.sonoguide_pb2_grpc import ScanServiceStub

if TYPE_CHECKING:
    from sonoguide.v1.sonoguide_pb2_grpc import ScanServiceAsyncStub

Result = TypeVar("Result")

_ANSWER_SECONDS = 10
_CHANNEL = [
    ("grpc.enable_http_proxy", 0),  # frames must not follow a proxy variable out of the hospital
    ("grpc.use_local_subchannel_pool", 1),  # so that a new channel tries at once, whatever the last one met
]


@dataclass(frozen=True)
class Tls:
    """The PEM files for TLS. With no `authority`, the server's certificate must be a public one."""

    authority: Path | None = None
    certificate: Path | None = None  # the client's own, for mutual TLS
    key: Path | None = None


class _RemoteScan(Scan):
    """One live scan on a server."""

    def __init__(
        self, addresses: list[str], request: NewSession, api_key: str | None, tls: Tls | None, retry_seconds: float
    ) -> None:
        self._addresses = addresses
        self._request = request
        self._tls = tls
        self._retry_seconds = retry_seconds
        self._metadata = (("authorization", f"Bearer {api_key}"),) if api_key else ()
        self._channel: grpc.aio.Channel | None = None
        self._stream: grpc.aio.StreamStreamCall[pb.ScanRequest, pb.ScanResponse] | None = None
        self._acknowledged: int | None = None
        self._one_at_a_time = asyncio.Lock()

    async def step(self, packet: Packet) -> Step:
        """Sends one packet and waits for its step. After a packet's own error, the scan can go on.

        If the service has lost the session, the scan goes on in a new one, and a step says `reset="state_lost"`.
        """
        async with self._one_at_a_time:
            numbered = packet.model_copy(update={"acknowledged": self._acknowledged})
            step = await self._with_retries(lambda: self._exchange(converters.packet_to_proto(numbered)))
            self._acknowledged = max(step.sequence, self._acknowledged or 0)
            opened_with = self._request
            self._request = NewSession(
                target=packet.target or opened_with.target, setup=packet.setup or opened_with.setup
            )
            return step

    async def open(self) -> None:
        """Opens the session."""
        await self._with_retries(self._open_session)

    async def close(self) -> None:
        """Closes the session and the connection."""
        if self.session_id:
            with suppress(grpc.RpcError):  # a session that cannot be closed expires
                request = pb.CloseSessionRequest(session_id=self.session_id)
                await self._stub().CloseSession(request, metadata=self._metadata, timeout=2)
        await self._disconnect()

    async def _exam(self, dates: Dates) -> Exam:
        request = pb.GetExamRequest(session_id=self.session_id, **dates.model_dump(mode="json"))
        async with self._one_at_a_time:
            response = await self._with_retries(lambda: self._stub().GetExam(request, metadata=self._metadata))
        return converters.exam_from_proto(response.exam)

    async def _review(self, review: CaptureReview) -> None:
        async with self._one_at_a_time:
            request = pb.ReviewCaptureRequest(session_id=self.session_id, **review.model_dump())
            await self._with_retries(lambda: self._stub().ReviewCapture(request, metadata=self._metadata))

    async def _open_session(self) -> None:
        request = converters.new_session_to_proto(self._request)
        self.session_id = (await self._stub().OpenSession(request, metadata=self._metadata)).session_id

    async def _exchange(self, packet: pb.Packet) -> Step:
        # The stream is set aside until the answer comes, since a cancelled step would leave its answer on it.
        stream = self._stream or self._stub().Scan(metadata=self._metadata)
        self._stream = None
        try:
            with suppress(asyncio.InvalidStateError):  # the stream has ended; reading says why
                await stream.write(pb.ScanRequest(session_id=self.session_id, packet=packet))
            response = await stream.read()
        except BaseException:
            stream.cancel()
            raise
        if not isinstance(response, pb.ScanResponse):
            raise Unavailable("unavailable", "The server ended the stream.")
        self._stream = stream
        error = response.error
        if error.code == "session_not_found":
            await self._open_session()
            raise Unavailable(error.code, error.message)
        if response.HasField("error"):
            raise (Unavailable if error.retryable else SonoguideError)(error.code, error.message)
        return converters.step_from_proto(response.step)

    async def _with_retries(self, attempt: Callable[[], Awaitable[Result]]) -> Result:
        deadline = time.monotonic() + self._retry_seconds
        pause = 0.02
        while True:
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    return await attempt()
            except (grpc.aio.AioRpcError, TimeoutError) as cause:
                error = _translated(cause)
                await self._try_elsewhere()
            except Unavailable as cause:
                error = cause
                if error.code == "overloaded" and len(self._addresses) > 1:
                    await self._try_elsewhere()
            if not error.retryable or time.monotonic() + pause > deadline:
                raise error
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, 0.5)

    async def _try_elsewhere(self) -> None:
        await self._disconnect()
        self._addresses.append(self._addresses.pop(0))

    def _stub(self) -> "ScanServiceAsyncStub":
        if self._channel is None:
            address = self._addresses[0]
            tls = self._tls
            if tls is None:
                self._channel = grpc.aio.insecure_channel(address, _CHANNEL)
            else:
                files = (path.read_bytes() if path else None for path in (tls.authority, tls.key, tls.certificate))
                self._channel = grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(*files), _CHANNEL)
        return ScanServiceStub(self._channel)

    async def _disconnect(self) -> None:
        channel = self._channel
        self._channel = None
        self._stream = None
        if channel is not None:
            await channel.close()


@asynccontextmanager
async def open_scan(
    address: str = "127.0.0.1:50051",
    target: Target = DEFAULT_TARGET,
    *,
    setup: Setup | None = None,
    api_key: str | None = None,
    tls: Tls | None = None,
    retry_seconds: float = 15,
) -> AsyncIterator[Scan]:
    """Opens a live scan on a server, and closes it afterwards.

    `address` may list replicas, with commas between. The key defaults to the variable SONOGUIDE_API_KEY.
    """
    request = NewSession(target=target, setup=setup or Setup())
    key = api_key or os.environ.get("SONOGUIDE_API_KEY")
    scan = _RemoteScan([each.strip() for each in address.split(",")], request, key, tls, retry_seconds)
    try:
        await scan.open()
        yield scan
    finally:
        await scan.close()


def _translated(cause: grpc.aio.AioRpcError | TimeoutError) -> SonoguideError:
    """A failure that the service did not name is the connection's, and another try may succeed."""
    if isinstance(cause, TimeoutError):
        return Unavailable("unavailable", "The server did not answer.")
    code = (cause.trailing_metadata() or grpc.aio.Metadata()).get(CODE_METADATA)
    message = cause.details() or "The call failed."
    if code is None and "larger than max" in message:
        return SonoguideError("body_too_large", message)
    kind = next((kind for kind, status in STATUSES.items() if status == cause.code()), SonoguideError)
    return kind(str(code), message) if code else Unavailable("unavailable", message)
