"""Scanners that send at 6 Hz on gRPC without waiting for answers, and go on whatever they are told."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count

import grpc
import numpy as np

from sonoguide.imaging import frames
from sonoguide.v1 import sonoguide_pb2 as pb

_CHANNEL = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]


def plain(picture, **include):
    """Returns a packet with the picture as a PNG."""
    return pb.Packet(frame=pb.Frame(encoded=frames.encode_png(picture)), include=pb.Include(**include))


def largest(picture):
    """Returns a packet whose raw frame has the most pixels that are allowed."""
    rows, columns = (np.arange(size) * old // size for size, old in zip((3072, 4096), picture.shape, strict=True))
    return pb.Packet(
        frame=pb.Frame(raw=pb.RawImage(width=4096, height=3072, pixels=picture[rows][:, columns].tobytes()))
    )


class Scanner:
    """Sends one packet again and again, with new times. With no packet, it sends only IMU samples."""

    def __init__(self, server, packet):
        self.sent = 0
        self.outcomes = Counter()  # Each is "stepped", "skipped", "dropped" or an error's code.
        self.latencies = []
        self._server = server
        self._session_id = server.open()
        self._packet = packet

    async def scan(self):
        async with grpc.aio.insecure_channel(self._server.grpc, _CHANNEL) as channel, asyncio.TaskGroup() as tasks:
            stream = channel.stream_stream("/sonoguide.v1.ScanService/Scan", None, pb.ScanResponse.FromString)()
            start = time.monotonic()
            tasks.create_task(self._send(stream, start))
            for number in count():
                reply = await stream.read()
                step = reply.step
                self.outcomes[
                    reply.error.code or ("dropped" if step.dropped else "skipped" if step.skipped else "stepped")
                ] += 1
                self.latencies.append(time.monotonic() - start - number / 6)

    def close(self):
        self._server.http.delete(f"/v1/sessions/{self._session_id}")

    async def _send(self, stream, start):
        for number in count():
            await asyncio.sleep(start + number / 6 - time.monotonic())
            time_us = round(number * 1e6 / 6)
            packet = pb.Packet(sequence=number + 1, imu=[pb.ImuSample(time_us=time_us, orientation=pb.Quaternion(w=1))])
            if self._packet:
                packet.frame.time_us = time_us
            # Protobuf merges messages that are joined, so the pixels are serialised only once.
            await stream.write(
                self._packet + pb.ScanRequest(session_id=self._session_id, packet=packet).SerializeToString()
            )
            self.sent += 1


def scanners(server, number, packet=None):
    """Opens a session for each of so many scanners."""
    serialised = pb.ScanRequest(packet=packet).SerializeToString() if packet else b""
    return [Scanner(server, serialised) for _ in range(number)]


@asynccontextmanager
async def scanning(group):
    """Runs the scanners until the block ends, and then closes their sessions."""
    running = [asyncio.create_task(scanner.scan()) for scanner in group]
    try:
        yield
    finally:
        for task in running:
            task.cancel()
        ends = await asyncio.gather(*running, return_exceptions=True)
        await asyncio.sleep(0.01)  # gRPC reports its cancelled calls, which must not find the loop closed.
    for scanner in group:
        scanner.close()
    assert all(isinstance(end, asyncio.CancelledError) for end in ends), ends


def outcomes(group):
    """Counts how the packets of all the scanners were answered."""
    return sum((scanner.outcomes for scanner in group), Counter())
