"""An OpenIGTLink peer built on the reference library, and a tracked probe for it to send."""

import asyncio
import struct
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from tests.support import servers

HEADERS = Path("/usr/include/openigtlink")
EPOCH = 1_790_000_000  # PLUS stamps its messages in UTC
_SCALAR_TYPES = {"u1": 3, "i2": 4, "u2": 5, "f4": 10}
_PATIENCE_SECONDS = 60


def compile_peer(folder):
    if not HEADERS.exists():
        pytest.skip("libopenigtlink-dev is not installed: see scripts/install-tools")
    source = Path(__file__).with_name("igtl_peer.cpp")
    command = [servers.tool("g++"), "-std=c++17", "-w", "-pthread", f"-I{HEADERS}", source, "-lOpenIGTLink"]
    subprocess.run([*command, "-o", folder / "peer"], check=True)
    return folder / "peer"


class Peer:
    def __init__(self, process, port):
        self.port = port
        self._process = process

    def transform(self, name, seconds, matrix):
        self._order("transform", name, *_stamp(seconds), *matrix[:3].ravel())

    def image(self, name, seconds, matrix, pixels, slices=1):
        rows, columns, colours = np.atleast_3d(pixels).shape
        kind = _SCALAR_TYPES[pixels.dtype.str[1:]], 1 if pixels.dtype.str[0] == ">" else 2
        self._order("image", name, *_stamp(seconds), *matrix[:3].ravel(), columns, rows, slices, colours, *kind)
        self._process.stdin.write(pixels.tobytes() * slices)

    def bytes(self, data):
        self._order("bytes", len(data))
        self._process.stdin.write(data)

    def hang_up(self):
        self._order("hangup")

    async def line(self):
        line = await asyncio.wait_for(self._process.stdout.readline(), _PATIENCE_SECONDS)
        assert line, "the peer has ended"
        return line.decode().strip()

    async def connection(self):
        while await self.line() != "connected":
            pass

    async def answer(self, condition=lambda answer: True):
        """The next one that meets the condition, by the devices' names without their prefix."""
        answer = {}
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while True:
                name, seconds, fraction, content = (await self.line()).removeprefix("Sonoguide").split(" ", 3)
                answer[name] = content
                if name == "Target":
                    answer[name] = np.array(content.split(), dtype=float).reshape(4, 4)
                    answer["seconds"] = int(seconds) + int(fraction) / 2**32
                    if condition(answer):
                        return answer

    async def answer_to(self, seconds):
        return await self.answer(lambda answer: answer["Plane"] != "none" and abs(answer["seconds"] - seconds) < 1e-4)

    def _order(self, *words):
        self._process.stdin.write(f"{' '.join(map(str, words))}\n".encode())


@asynccontextmanager
async def peer(program, port=0):
    process = await asyncio.create_subprocess_exec(program, str(port), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        yield Peer(process, int(await process.stdout.readline()))
    finally:
        process.kill()
        await process.communicate()


def header(kind, name, size, version=1):
    return struct.pack(">H12s20sIIQQ", version, kind, name, EPOCH, 0, size, 0)


def _stamp(seconds):
    return int(seconds), int(seconds % 1 * 2**32)


def rigid(rotation, position=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3] = rotation.as_matrix()
    matrix[:3, 3] = position
    return matrix


class TrackedProbe:
    """Pivots on one spot of skin, anywhere in a tracker's room, with a marker stuck on at any angle."""

    def __init__(self, seed=0, spacing=(0.4, 0.4), columns=320):
        rng = np.random.default_rng(seed)
        self.room = Rotation.random(rng=rng)
        self.mounting = Rotation.random(rng=rng)
        self._skin = rng.uniform(-500, 500, 3)
        self._probe_to_marker = rigid(self.mounting, rng.uniform(-80, 80, 3))
        width, height = spacing
        # Columns run along the probe's x, and rows down its z. The top row's middle is on the skin.
        self._pixels_to_probe = np.array(
            [[width, 0, 0, -width * (columns - 1) / 2], [0, 0, -width, 0], [0, height, 0, 0], [0, 0, 0, 1]]
        )
        self.image_to_marker = self._probe_to_marker @ self._pixels_to_probe

    def image_to_world(self, pose):
        return rigid(self.room * pose, self._skin) @ self._pixels_to_probe

    def marker_to_world(self, pose):
        return rigid(self.room * pose, self._skin) @ np.linalg.inv(self._probe_to_marker)
