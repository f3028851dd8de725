"""Runs long jobs, such as clips and exams, in processes of low priority, so that live scans get the CPU first."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe

from sonoguide.errors import SonoguideError, stopping
from sonoguide.serving import job_process
from sonoguide.serving.job_process import Failure, Job, PipelineLoader
from sonoguide.telemetry import logs
from sonoguide.telemetry.metrics import Metrics

logger = logging.getLogger(__name__)

_CANCEL_SECONDS = 1  # A cancelled job that has not ended by then is killed with its process.


class Jobs:
    """A pool of processes. Each starts when it is first needed, runs one job at a time, and stays warm."""

    loader: PipelineLoader  # New jobs run on the release that it loads.

    def __init__(self, metrics: Metrics, max_jobs: int, niceness: int) -> None:
        self.metrics = metrics
        self.niceness = niceness
        self.is_stopped = False
        self._slots = [_Slot(self) for _ in range(max_jobs)]
        self._free: asyncio.LifoQueue[_Slot] = asyncio.LifoQueue()  # The last one used is the most likely to be warm.
        for slot in self._slots:
            self._free.put_nowait(slot)

    def warm_up(self) -> None:
        """Starts the first process, so that the first job need not wait for it."""
        self._slots[-1].thread.submit(self._slots[-1].reset)

    async def run(self, job: Job) -> AsyncGenerator[bytes, None]:
        """Waits for a free process, and yields the job's pieces. Closing this generator ends the job."""
        loop = asyncio.get_running_loop()
        slot = await self._free.get()
        try:
            await loop.run_in_executor(slot.thread, slot.start, job, logs.request_id.get())
            while isinstance(piece := await loop.run_in_executor(slot.thread, slot.receive), bytes):
                yield piece
        except (EOFError, OSError):
            if self.is_stopped:
                raise stopping() from None
            logger.error("A job's process crashed or was killed. It may have run out of memory.")
            raise SonoguideError("job_failed", "The process that read the files crashed, or was killed.") from None
        finally:
            slot.signal(job, job_process.CANCEL)
            loop.call_later(_CANCEL_SECONDS, slot.signal, job, signal.SIGKILL)
            slot.thread.submit(slot.reset)
            self._free.put_nowait(slot)
        if piece:
            kind, code, message, studies = piece
            raise kind(code, message, studies)

    def stop(self) -> None:
        """Fails every job, now and from now on, while its client can still be told why."""
        self.is_stopped = True
        for slot in self._slots:
            if slot.process:
                slot.process.kill()


class _Slot:
    """The server's end of one process. All but `signal` block, so they run in order on `thread`."""

    def __init__(self, pool: Jobs) -> None:
        self.thread = ThreadPoolExecutor(1, "job")
        self._pool = pool
        self.process: subprocess.Popen[bytes] | None = None
        self._job: Job | None = None
        self._loader: PipelineLoader | None = None

    def start(self, job: Job, request_id: str | None = None) -> None:
        if not self._is_alive():
            self._spawn()
        self._job = job
        loader = self._pool.loader
        try:
            job_process.send(self._connection, (job, None if loader is self._loader else loader, request_id))
        except Exception:
            self._kill()  # It may have received half of the job.
            raise
        self._loader = loader

    def receive(self) -> bytes | Failure | None:
        """Returns the job's next piece, or its failure, or None at its end."""
        piece, timings = self._connection.recv()
        for stage, seconds in timings:
            self._pool.metrics.observe_stage(stage, seconds)
        if not isinstance(piece, bytes):
            self._job = None
        return piece

    def reset(self) -> None:
        """Waits for the end of a cancelled job, and replaces the process if it has died."""
        try:
            while self._job:
                self.receive()
        except (EOFError, OSError):
            self._kill()
        if not self._is_alive():
            with suppress(EOFError, OSError, SonoguideError):
                self.start(job_process.no_job)
                self.receive()
        self._job = None

    def signal(self, job: Job, number: int) -> None:
        if self.process and self._job is job:
            self.process.send_signal(number)

    def _kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def _is_alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def _spawn(self) -> None:
        if self._pool.is_stopped:
            raise stopping()
        self._loader = None
        self._connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", job_process.__name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=sys.stderr,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        os.setpriority(os.PRIO_PROCESS, self.process.pid, os.nice(0) + self._pool.niceness)
        if sys.platform == "linux" and self._pool.niceness == 19:
            # A process that is only nice may finish its time slice first, and a step waits for that many times.
            os.sched_setscheduler(self.process.pid, os.SCHED_IDLE, os.sched_param(0))
