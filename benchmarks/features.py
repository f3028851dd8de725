"""Each feature through each interface that users call, one request at a time, beside the earlier release."""

import asyncio
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import psutil
from scipy.spatial.transform import Rotation
from tests.support import igtl, servers

from benchmarks import senders
from benchmarks.inputs import FULL_HD, Inputs, whole_screen
from benchmarks.stacks import EARLIER, Stack, environment, started
from benchmarks.workload import Workload, on_screen
from sonoguide.imaging import frames
from sonoguide.imaging.frames import Size
from sonoguide.messages import Frame, Include, Packet, RawImage
from sonoguide.timing import STEPS_PER_SECOND

_RELEASES = (EARLIER, None)
_RECORDING_MINUTES = 20
_STEPS = 120
_LARGE_STEPS = 40
_WARM_UP_STEPS = 10
_REPEATS = 2  # the quicker one counts


class Timing(NamedTuple):
    cpu_ms: float
    wall_ms: float


class Feature(NamedTuple):
    name: str
    earlier: Timing | None  # unless that release lacks it
    now: Timing


def measure(data: Path, workload: Workload) -> Iterator[Feature]:
    with tempfile.TemporaryDirectory() as name, ExitStack() as running:
        folder = Path(name)
        inputs = Inputs.write(folder, data, workload)
        stacks = {}
        for release, stack in zip(_RELEASES, (f"{EARLIER}-grpc", "grpc"), strict=True):
            stacks[release] = running.enter_context(started(stack, Path(tempfile.mkdtemp(dir=folder)), 0))

        def compared(
            title: str, run: Callable[[str | None], Timing], *, is_new: bool = False, repeats: int = _REPEATS
        ) -> Feature:
            releases = _RELEASES[is_new:]
            rounds = [[run(release) for release in releases] for _ in range(repeats)]
            *earlier, now = map(min, zip(*rounds, strict=True))
            return Feature(title, earlier[0] if earlier else None, now)

        for title, packets in _scans(workload):
            for interface in ("gRPC", "REST"):
                yield compared(f"{interface}, a step {title}", partial(_steps, stacks, interface, packets))
        for title, path, files, fields in _uploads(inputs):
            yield compared(f"REST, {title}", partial(_upload, stacks, path, files, fields))
        for title, files, fields in _new_exams(inputs):
            yield compared(f"REST, {title}", partial(_upload, stacks, "/v1/exams", files, fields), is_new=True)
        for title, arguments in _commands(inputs):
            yield compared(title, partial(_command, folder, [*servers.SONOGUIDE, *arguments]))
        for title, call in _calls(inputs):
            program = [sys.executable, "-c", f"from sonoguide import local; local.{call}"]
            yield compared(f"`sonoguide.local`, {title}", partial(_command, folder, program), is_new=True)
        (recording,) = workload.write_clips(Path(tempfile.mkdtemp(dir=folder)), _RECORDING_MINUTES, size=FULL_HD)
        exam = [*servers.SONOGUIDE, "exam", recording, "--pixel-size-mm", 0.12, "--json"]
        yield compared(
            f"`exam`, a {_RECORDING_MINUTES}-minute 1080p recording", partial(_command, folder, exam), repeats=1
        )
        peer = igtl.compile_peer(folder)
        for size in (Size(432, 336), FULL_HD):
            bridged = asyncio.run(_bridge(peer, workload, size))
            yield Feature(f"`igtl`, a step with landmarks at {size.width} × {size.height}", None, bridged)


def _scans(workload: Workload) -> Iterator[tuple[str, list[Packet]]]:
    packets = workload.packets(STEPS_PER_SECOND, _STEPS)
    includes = {
        "with no extras": Include(),
        "with landmarks": Include(landmarks=True),
        "with measurements": Include(landmarks=True, pixel_size_mm=0.3),
        "with 100 samples": Include(samples=100),
        "with saliency": Include(saliency=True),
    }
    for title, include in includes.items():
        yield title, [packet.model_copy(update={"include": include}) for packet in packets]
    sweep = workload.pixels[::5][:_LARGE_STEPS]
    screens = [on_screen(pixels, FULL_HD) for pixels in sweep]
    images: dict[str, Callable[[Any], dict[str, Any]]] = {
        "raw": lambda screen: {"raw": RawImage(**FULL_HD._asdict(), pixels=screen.tobytes())},
        "PNG": lambda screen: {"encoded": frames.encode_png(screen)},
        "JPEG": lambda screen: {"encoded": frames.encode_jpeg(screen)},
    }
    for title, image in images.items():
        yield f"at 1080p, {title}", _showing(packets, map(image, screens))
    ruled = [images["JPEG"](whole_screen(pixels)) for pixels in sweep]
    yield "on a whole screen with a ruler", _showing(packets, ruled)
    yield "on that screen, with landmarks", _showing(packets, ruled, Include(landmarks=True))


def _showing(packets: list[Packet], images: Iterable[dict[str, Any]], include: Include | None = None) -> list[Packet]:
    return [
        each.model_copy(update={"frame": Frame(time_us=each.frame.time_us, **image), "include": include or Include()})
        for each, image in zip(packets, images, strict=False)
        if each.frame
    ]


def _uploads(inputs: Inputs) -> Iterator[tuple[str, str, list[tuple[str, Path]], dict[str, str]]]:
    scale = {"pixel_size_mm": "0.2"}
    yield "a still, measured", "/v1/clips", [("clip", inputs.still)], scale
    yield "a 1-minute 720p clip", "/v1/clips", [("clip", inputs.long_clip)], {}
    yield "a 10 s clip with previews", "/v1/clips", [("clip", inputs.short_clip)], {"previews": "true"}
    yield (
        "a 10 s clip with a 30-minute IMU log",
        "/v1/clips",
        [("clip", inputs.short_clip), ("imu", inputs.long_imu)],
        {},
    )
    yield "a 3 s raw DICOM cine, measured", "/v1/clips", [("clip", inputs.short_cine)], {}
    yield "a 30 s JPEG DICOM cine, measured", "/v1/clips", [("clip", inputs.long_cine)], {}
    stills = [("clip", path) for path in sorted(inputs.stills.iterdir())]
    yield "an exam of 4 stills", "/v1/exams", stills[:4], scale
    yield (
        f"an exam of {len(stills)} stills and a 1-minute clip",
        "/v1/exams",
        [*stills, ("clip", inputs.long_clip)],
        scale,
    )
    screens = [("clip", path) for path in sorted(inputs.screens.iterdir())]
    yield f"an exam of {len(screens)} whole 1080p screens", "/v1/exams", screens, {"pixel_size_mm": "0.13"}


def _new_exams(inputs: Inputs) -> Iterator[tuple[str, list[tuple[str, Path]], dict[str, str]]]:
    """Yields the exams that the earlier release could not make."""
    scale = {"pixel_size_mm": "0.2"}
    stills, screens = ([("clip", path) for path in sorted(each.iterdir())] for each in (inputs.stills, inputs.screens))
    yield "an exam of 1 whole screen, by its ruler", screens[:1], {}
    yield f"an exam of {len(screens)} whole screens, by their rulers", screens, {}
    yield f"an exam of a zip of {len(stills)} stills", [("clip", inputs.zipped)], scale
    corrections = json.dumps([{"clip": number, "label": "abdomen"} for number in range(len(stills))])
    yield f"an exam of {len(stills)} stills, each corrected", stills, scale | {"corrections": corrections}


def _calls(inputs: Inputs) -> Iterator[tuple[str, str]]:
    yield "a still, with the imports", f"analyze({str(inputs.still)!r})"
    yield "an exam of the whole screens, with the imports", f"exam({str(inputs.screens)!r})"


def _commands(inputs: Inputs) -> Iterator[tuple[str, list[object]]]:
    yield "`--help`", ["--help"]
    yield "`analyze`, a still", ["analyze", inputs.still]
    for kind in ("html", "video"):
        yield f"`analyze --format {kind}`, 10 s", ["analyze", inputs.short_clip, "--format", kind, "--output", "out"]
    yield (
        f"`exam`, {len(list(inputs.stills.iterdir()))} stills to a report",
        ["exam", inputs.stills, "--pixel-size-mm", 0.2, "--output", "out"],
    )


def _steps(stacks: dict[str | None, Stack], interface: str, packets: Sequence[Packet], release: str | None) -> Timing:
    stack = stacks[release]
    sender = stack.sender if interface == "gRPC" else senders.sonoguide_rest(stack.url)
    encoded = list(map(sender.encode, packets))

    async def scan() -> Timing:
        async with sender.connect() as link:
            replies = []
            for number, packet in enumerate(encoded):
                if number == _WARM_UP_STEPS:
                    stop = _stopwatch(stack.cpu_seconds, len(encoded) - number)
                await link.send(packet)
                replies.append(await link.receive())
            timing = stop()
        if not all((step := sender.decode(reply)) and step.plane for reply in replies):
            raise RuntimeError("A packet was not stepped.")
        return timing

    return asyncio.run(scan())


def _upload(
    stacks: dict[str | None, Stack],
    path: str,
    files: list[tuple[str, Path]],
    fields: dict[str, str],
    release: str | None,
) -> Timing:
    parts = [(name, file.read_bytes()) for name, file in files]
    with httpx.Client(base_url=stacks[release].url, trust_env=False, timeout=300) as http:
        stop = _stopwatch(stacks[release].cpu_seconds)
        http.post(path, files=parts, data=fields).raise_for_status()
        return stop()


def _command(folder: Path, arguments: Sequence[object], release: str | None) -> Timing:
    command = list(map(str, arguments))
    stop = _stopwatch(lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
    subprocess.run(command, cwd=tempfile.mkdtemp(dir=folder), env=environment(release), check=True, capture_output=True)
    return stop()


async def _bridge(program: Path, workload: Workload, size: Size) -> Timing:
    """Its start is left out, as a server's is."""
    screens = [on_screen(pixels, size) for pixels in workload.pixels[::5]]
    place = igtl.TrackedProbe(spacing=(130 / size.width,) * 2, columns=size.width).image_to_world(Rotation.identity())
    async with igtl.peer(program) as peer:
        command = [*servers.SONOGUIDE, "igtl", f"127.0.0.1:{peer.port}", "--json"]
        bridge = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert bridge.stdout is not None
        try:
            await peer.connection()
            for number, screen in enumerate(screens):
                if number == _WARM_UP_STEPS:
                    stop = _stopwatch(lambda: sum(psutil.Process(bridge.pid).cpu_times()[:2]), len(screens) - number)
                peer.image("Image", igtl.EPOCH + number / STEPS_PER_SECOND, place, screen)
                await asyncio.wait_for(bridge.stdout.readline(), 30)
            return stop()
        finally:
            bridge.kill()
            await bridge.communicate()


def _stopwatch(cpu_seconds: Callable[[], float], count: int = 1) -> Callable[[], Timing]:
    """What is timed is shared among `count` steps."""
    cpu = cpu_seconds()
    wall = time.perf_counter()
    return lambda: Timing(1000 * (cpu_seconds() - cpu) / count, 1000 * (time.perf_counter() - wall) / count)
