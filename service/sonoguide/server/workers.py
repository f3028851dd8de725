"""Runs a server as one process or, since one can use only a few cores, as several that share its ports."""

import multiprocessing
import os
import signal
import sys
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from sonoguide.errors import InvalidInput, SonoguideError, Unavailable
from sonoguide.server import lifecycle
from sonoguide.server.settings import Settings
from sonoguide.serving.service import default_threads
from sonoguide.telemetry import logs
from sonoguide.telemetry.silence import libraries_silenced, stderr_inherited, without_text
from sonoguide.telemetry.worker_metrics import WorkerMetrics

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run


def serve(settings: Settings) -> None:
    """Runs the workers until they are told to stop."""
    if settings.workers == 1:
        run(lifecycle.serve(settings))
        return
    if not settings.redis_url or sys.platform != "linux":
        raise InvalidInput("bad_setting", "Several workers need Linux, and a Redis in which to share their sessions.")
    # The ports are bound once without sharing, so that another server on them is an error.
    with (
        lifecycle.listener(settings, settings.http_port) as http,
        lifecycle.listener(settings, settings.grpc_port) as grpc,
    ):
        settings = replace(settings, http_port=http.getsockname()[1], grpc_port=grpc.getsockname()[1])
    settings = replace(settings, threads=settings.threads or default_threads(settings.workers))
    with TemporaryDirectory(prefix="sonoguide-metrics-") as folder:
        _supervise(settings, Path(folder))


def _supervise(settings: Settings, folder: Path) -> None:
    """Starts the workers. If one dies, the rest stop too, so that whatever runs the service can restart it."""
    spawn = multiprocessing.get_context("spawn").Process
    workers = [
        spawn(target=_work, args=(settings, WorkerMetrics(folder, number))) for number in range(settings.workers)
    ]

    def pass_on(number: int, _: object = None) -> None:
        for worker in workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)
    with stderr_inherited():
        for worker in workers:
            worker.start()
    wait([worker.sentinel for worker in workers])
    pass_on(signal.SIGINT)
    for worker in workers:
        worker.join()
    if any(worker.exitcode for worker in workers):
        raise Unavailable("worker_failed", "A worker failed, so the server has stopped.")


def _work(settings: Settings, worker_metrics: WorkerMetrics) -> None:
    Thread(target=_stop_with_parent, daemon=True).start()
    try:
        with libraries_silenced():
            logs.log_as_json()
            run(lifecycle.serve(settings, worker_metrics))
    except SonoguideError as error:
        sys.exit(f"sonoguide: {error.message} ({error.code})")
    except Exception as error:
        sys.exit(f"sonoguide: {without_text(error)}")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent sends this if another worker stopped first.


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGINT)
