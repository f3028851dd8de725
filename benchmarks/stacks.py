"""Starts each stack on loopback, and reads what its processes use."""

import json
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import psutil
from tests.support import servers

from benchmarks import senders

EARLIER = "0.4.0"  # the release that `peers/install` unpacks

_PEERS = servers.ROOT / ".tools/peers"
_PEER_BATCH = 8
_PEER_BATCH_SECONDS = 0.005


@dataclass(frozen=True)
class Stack:
    sender: senders.Sender
    url: str
    pids: Sequence[int]
    ready_seconds: float

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._processes())

    def memory_mb(self) -> float:
        """Returns the peak memory so far, summed over the stack's processes."""
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self._processes())
        return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024 / 1e6

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pauses the stack, since one that polls while it is idle would slow the one that is being measured."""
        for process in (processes := self._processes()):
            process.suspend()
        try:
            yield
        finally:
            for process in processes:
                process.resume()

    def _processes(self) -> list[psutil.Process]:
        return [member for root in map(psutil.Process, self.pids) for member in (root, *root.children(recursive=True))]


class Launcher:
    """Stops all that it started when its `ExitStack` ends."""

    def __init__(self, running: ExitStack, folder: Path, cores: int) -> None:
        self._running = running
        self._folder = folder
        self._cores = cores
        self._started = time.perf_counter()
        self._pids = list[int]()
        self._http = servers.free_port()
        self._grpc = servers.free_port()
        self._url = f"http://127.0.0.1:{self._http}"
        self._address = f"127.0.0.1:{self._grpc}"

    def sonoguide(self, *, rest: bool = False, backends: bool = False, release: str | None = None) -> Stack:
        command = [*servers.SONOGUIDE, "serve", "--http-port", self._http, "--grpc-port", self._grpc]
        if backends:
            triton = self._running.enter_context(servers.triton(self._folder, servers.REPOSITORY))
            self._pids.append(triton.process.pid)
            command += ["--redis-url", self._redis(), "--triton-url", triton.url]
        sender = senders.sonoguide_rest(self._url) if rest else senders.sonoguide_grpc(self._address)
        return self._ready([*command, "--drain-seconds", 0], "/readyz", sender, release=release)

    def mlserver(self, *, workers: bool, release: str | None = None) -> Stack:
        """Its manual advises workers and adaptive batching for a model that is bound by the CPU."""
        settings = {
            "debug": False,
            "host": "127.0.0.1",
            "http_port": self._http,
            "grpc_port": self._grpc,
            "metrics_port": servers.free_port(),
            "metrics_dir": str(self._folder / "metrics"),
            "environments_dir": str(self._folder / "environments"),
            "parallel_workers": self._cores * workers,
        }
        model: dict[str, object] = {"name": "scan", "implementation": "benchmarks.peers.on_mlserver.ScanModel"}
        if workers:
            model |= {"max_batch_size": _PEER_BATCH, "max_batch_time": _PEER_BATCH_SECONDS}
        for name, content in {"settings.json": settings, "model-settings.json": model}.items():
            (self._folder / name).write_text(json.dumps(content))
        command = [_PEERS / "mlserver/bin/mlserver", "start", self._folder]
        sender = senders.mlserver_grpc(self._address)
        return self._ready(command, "/v2/models/scan/ready", sender, self._redis() if workers else "", release)

    def litserve(self) -> Stack:
        arguments = [self._http, self._cores, _PEER_BATCH, _PEER_BATCH_SECONDS]
        command = [_PEERS / "litserve/bin/python", "-m", "benchmarks.peers.on_litserve", *arguments]
        return self._ready(command, "/health", senders.peer_rest(self._url), self._redis())

    def papers(self) -> Stack:
        command = [sys.executable, "-m", "uvicorn", "benchmarks.peers.papers:app", "--port", self._http]
        return self._ready([*command, "--no-access-log"], "/openapi.json", senders.peer_rest(self._url))

    def _redis(self) -> str:
        redis = self._running.enter_context(servers.redis(self._folder, servers.free_port()))
        self._pids.append(redis.process.pid)
        return redis.url

    def _ready(
        self,
        command: Sequence[object],
        path: str,
        sender: senders.Sender,
        redis_url: str = "",
        release: str | None = None,
    ) -> Stack:
        variables = environment(release) | {"PEER_REDIS_URL": redis_url}
        with httpx.Client(base_url=self._url, trust_env=False) as http:
            # In the checkout's own folder, a peer would import this release's `benchmarks` whatever its variables say.
            process = servers.process(command, self._folder / "server.log", variables, cwd=self._folder)
            server = self._running.enter_context(process)
            self._running.callback(server.kill)

            def answers() -> bool:
                with suppress(httpx.TransportError):
                    return http.get(path).is_success
                return False

            server.wait_until(answers)
        return Stack(sender, self._url, [*self._pids, server.process.pid], time.perf_counter() - self._started)


STACKS: dict[str, Callable[[Launcher], Stack]] = {
    "grpc": Launcher.sonoguide,
    "rest": partial(Launcher.sonoguide, rest=True),
    "triton": partial(Launcher.sonoguide, backends=True),
    f"{EARLIER}-grpc": partial(Launcher.sonoguide, release=EARLIER),
    f"{EARLIER}-mlserver": partial(Launcher.mlserver, workers=False, release=EARLIER),
    "mlserver": partial(Launcher.mlserver, workers=True),
    "mlserver-alone": partial(Launcher.mlserver, workers=False),
    "litserve": Launcher.litserve,
    "papers": Launcher.papers,
}


def environment(release: str | None) -> dict[str, str]:
    """Returns the variables under which `sonoguide` is that release, or this checkout, on the same libraries."""
    root = _PEERS / release if release else servers.ROOT
    return os.environ | {"PYTHONPATH": f"{root}/service:{root}"}


@contextmanager
def on_cores(cores: Collection[int]) -> Iterator[None]:
    """Confines this thread, and whatever it starts meanwhile for good."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def started(name: str, folder: Path, cores: int) -> Iterator[Stack]:
    with ExitStack() as running:
        yield STACKS[name](Launcher(running, folder, cores))
