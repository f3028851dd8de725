"""Real processes on loopback: the service, Redis and Triton."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
REPOSITORY = ROOT / "model_repository"
FORMATS = ROOT / "tests/formats"  # files as earlier releases wrote them
OFFLINE_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SONOGUIDE = [sys.executable, "-m", "sonoguide"]


@dataclass
class Running:
    process: subprocess.Popen
    log: Path

    def wait_until(self, condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise ChildProcessError(self.log.read_text("utf-8")[-2000:])
            time.sleep(0.05)
        return result

    def kill(self):
        """With its children, as a machine that fails would."""
        if self.process.poll() is not None:
            return
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()

    @contextmanager
    def paused(self):
        """Its sockets stay open, and nothing answers on them."""
        family = self._pausable()
        try:
            for member in family:
                member.suspend()
            yield
        finally:
            for member in reversed(family):  # or a parent could take its children for hung
                with suppress(psutil.NoSuchProcess):
                    member.resume()

    def peak_mb(self):
        """Returns the sum of its own and its children's peak memory, since it was last asked."""
        total = sum(_status_mb(member, "VmHWM") for member in self.family())
        for member in self.family():
            Path(f"/proc/{member.pid}/clear_refs").write_text("5")
        return total

    def shared_mb(self):
        """Returns how much of that sum is libraries that a child shares with it, and that are in memory only once."""
        parent, *children = (_status_mb(member, "RssFile") for member in self.family())
        return sum(min(parent, child) for child in children)

    def family(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def _pausable(self):
        return self.family()


def _status_mb(member, field):
    return int(Path(f"/proc/{member.pid}/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


@dataclass
class Server(Running):
    http: httpx.Client
    grpc: str

    def open(self, target="head", **setup):
        return (
            self.http.post("/v1/sessions", json={"target": target, "setup": setup})
            .raise_for_status()
            .json()["session_id"]
        )

    def post(self, session_id, packet):
        return self.http.post(f"/v1/sessions/{session_id}/steps", json=packet)

    def steps(self, packets, target="head", **setup):
        session_id = self.open(target, **setup)
        return [self.post(session_id, packet).raise_for_status().json() for packet in packets]

    def clip(self, data=None, **files):
        return self.http.post("/v1/clips", files=files, data=data)

    def metrics(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return defaultdict(
            float, {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
        )


def sonoguide(*arguments, **options):
    return subprocess.run(
        [*SONOGUIDE, *map(str, arguments)], capture_output=True, encoding="utf-8", check=False, **options
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def process(command, log, env=None, cwd=None):
    with log.open("w") as output:
        variables = os.environ | (env or {})
        started = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=variables, cwd=cwd)
    try:
        yield Running(started, log)
    finally:
        with suppress(psutil.NoSuchProcess):
            if "strace" in str(command[0]):  # it would let its child run on
                Running(started, log).kill()
        started.terminate()
        try:
            started.wait(20)
        finally:
            started.kill()


@contextmanager
def service(folder, *arguments, env=None, wrapper=(), **client):
    command = [*wrapper, *SONOGUIDE, "serve", "--http-port", 0, "--grpc-port", 0, *arguments]
    # Other tests keep the machine busy, and jobs of low priority would wait for them all.
    defaults = {"SONOGUIDE_DRAIN_SECONDS": "0", "SONOGUIDE_JOB_NICENESS": "0"}
    with process(command, folder / f"service-{time.monotonic_ns()}.log", defaults | (env or {})) as running:
        ports = running.wait_until(
            lambda: re.search(r'REST on (\S+) and gRPC on (\S+)"', running.log.read_text("utf-8"))
        )
        with httpx.Client(base_url=ports[1], timeout=60, trust_env=False, **client) as http:
            yield Server(running.process, running.log, http, ports[2])


def tool(name):
    found = shutil.which(name, path=f"{ROOT}/.tools/conda/bin:{ROOT}/.tools/prometheus/usr/bin:{os.environ['PATH']}")
    return str(found) if found else pytest.skip(f"{name} is not installed: see scripts/install-tools")


@dataclass
class Backend(Running):
    url: str
    port: int

    def _pausable(self):
        """Returns the server alone. Triton's children are the stand-in backend's, and the real backend has none.

        Triton gives up on a child that is paused in mid-call, takes its answer for the next call's, and crashes.
        """
        return self.family()[:1]


@contextmanager
def redis(folder, port, *options, tls=None):
    """With `tls`, it speaks nothing else, and admits only clients that the same authority signed."""
    listening = ["--port", port]
    if tls:
        listening = ["--port", 0, "--tls-port", port, "--tls-replication", "yes", "--tls-cluster", "yes"]
        listening += ["--tls-ca-cert-file", tls.authority, "--tls-cert-file", tls.certificate]
        listening += ["--tls-key-file", tls.key]
    command = [tool("redis-server"), *options, "--bind", "127.0.0.1", *listening, "--dir", folder]
    with process(
        [*command, *([] if "--sentinel" in options else ["--save", ""])], folder / f"redis-{port}.log"
    ) as running:
        running.wait_until(lambda: re.search("Ready to accept|Sentinel ID", running.log.read_text("utf-8")))
        yield Backend(running.process, running.log, f"redis://127.0.0.1:{port}", port)


def _backends(folder):
    """The installed Python backend, beside this checkout's stand-in for the ONNX Runtime one."""
    backends = folder / f"backends-{time.monotonic_ns()}"
    (backends / "onnxruntime").mkdir(parents=True)
    (backends / "python").symlink_to(ROOT / ".tools/triton/backends/python")
    shutil.copy(ROOT / "scripts/triton_onnx_backend.py", backends / "onnxruntime/model.py")
    return backends


@contextmanager
def triton(folder, repository, *options, port=None):
    binary = ROOT / ".tools/triton/tritonserver"
    port = port or free_port()
    if not binary.exists() or b"Usage" not in subprocess.run([binary, "--help"], capture_output=True).stderr:
        pytest.skip("Triton does not run here: scripts/install-triton needs x86-64 Linux and Python 3.11")
    listening = ["--grpc-address=127.0.0.1", f"--grpc-port={port}", "--allow-http=false", "--allow-metrics=false"]
    command = [
        binary,
        *[f"--model-repository={repository}"] * bool(repository),
        *listening,
        f"--backend-directory={_backends(folder)}",
        "--exit-timeout-secs=2",
        *options,
    ]
    with process(command, folder / "triton.log") as running:
        running.wait_until(lambda: "Started GRPCInferenceService" in running.log.read_text("utf-8"))
        yield Backend(running.process, running.log, f"127.0.0.1:{port}", port)


def triton_threads(running):
    """How many threads each model instance got, as the stand-in backend logged it."""
    return re.findall(r"Threads of [\w-]+: ([\w ]+)", running.log.read_text("utf-8"))
