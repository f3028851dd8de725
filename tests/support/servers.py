"""Real processes on loopback: the service, Redis and Triton."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[2]
REPOSITORY = ROOT / "model_repository"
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


@dataclass
class Server(Running):
    http: httpx.Client
    grpc: str

    def open(self, target="head"):
        return self.http.post("/v1/sessions", json={"target": target}).raise_for_status().json()["session_id"]

    def post(self, session_id, packet):
        return self.http.post(f"/v1/sessions/{session_id}/steps", json=packet)

    def steps(self, packets, target="head"):
        session_id = self.open(target)
        return [self.post(session_id, packet).raise_for_status().json() for packet in packets]

    def clip(self, data=None, **files):
        return self.http.post("/v1/clips", files=files, data=data)


def sonoguide(*arguments, **options):
    return subprocess.run(
        [*SONOGUIDE, *map(str, arguments)], capture_output=True, encoding="utf-8", check=False, **options
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def process(command, log, env=None):
    with log.open("w") as output:
        started = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=os.environ | (env or {}))
    try:
        yield Running(started, log)
    finally:
        started.terminate()
        try:
            started.wait(20)
        finally:
            started.kill()


@contextmanager
def service(folder, *arguments, env=None):
    command = [*SONOGUIDE, "serve", "--http-port", 0, "--grpc-port", 0, *arguments]
    with process(command, folder / f"service-{time.monotonic_ns()}.log", env) as running:
        ports = running.wait_until(
            lambda: re.search(r"REST on (\S+) and gRPC on (\S+)\n", running.log.read_text("utf-8"))
        )
        with httpx.Client(base_url=ports[1], timeout=60, trust_env=False) as http:
            yield Server(running.process, running.log, http, ports[2])


@contextmanager
def redis(folder, port):
    if shutil.which("redis-server") is None:
        pytest.skip("redis-server is not installed")
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder]
    with process(command, folder / "redis.log") as running:
        running.wait_until(lambda: "Ready to accept" in running.log.read_text("utf-8"))
        yield f"redis://127.0.0.1:{port}"


@contextmanager
def triton(folder, repository):
    binary, port = ROOT / ".tools/triton/tritonserver", free_port()
    if not binary.exists() or b"Usage" not in subprocess.run([binary, "--help"], capture_output=True).stderr:
        pytest.skip("Triton does not run here: scripts/install-triton needs x86-64 Linux and Python 3.11")
    listening = ["--grpc-address=127.0.0.1", f"--grpc-port={port}", "--allow-http=false", "--allow-metrics=false"]
    with process([binary, f"--model-repository={repository}", *listening], folder / "triton.log") as running:
        running.wait_until(lambda: "Started GRPCInferenceService" in running.log.read_text("utf-8"))
        yield f"127.0.0.1:{port}"
