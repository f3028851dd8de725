"""Streams a recording to a server as a scanner would."""

import asyncio
import time
from collections.abc import AsyncIterator

from sonoguide import limits
from sonoguide.client import Scan
from sonoguide.exams.playback import Playback
from sonoguide.messages import Frame, GazeSample, ImuSample, Packet, Quaternion, RawImage, Step
from sonoguide.step.observations import Observation

_MAX_SAMPLES = limits.SENSOR_SAMPLES_PER_PACKET


async def replay(playback: Playback, scan: Scan, speed: float) -> AsyncIterator[Step]:
    """Sends each frame when its time comes, and yields the server's answers."""
    packets = map(_packet, playback)
    started = None
    while packet := await asyncio.to_thread(next, packets, None):
        assert packet.frame is not None
        started = started or time.monotonic()
        await asyncio.sleep(started + packet.frame.time_us / 1e6 / speed - time.monotonic())
        yield await scan.step(packet)


def _packet(observation: Observation) -> Packet:
    assert observation.picture is not None
    pixels = observation.picture.decode()
    raw = RawImage(width=pixels.shape[1], height=pixels.shape[0], pixels=pixels.tobytes())
    return Packet(
        sequence=observation.sequence,
        frame=Frame(time_us=observation.picture.time_us, raw=raw),
        imu=[
            ImuSample(time_us=round(time_us), orientation=Quaternion(w=w, x=x, y=y, z=z))
            for time_us, w, x, y, z in observation.imu[-_MAX_SAMPLES:]
        ],
        gaze=[GazeSample(time_us=round(time_us), x=x, y=y) for time_us, x, y in observation.gaze[-_MAX_SAMPLES:]],
    )
