"""The program that a job process runs, and the messages between it and the server."""

import io
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from threading import Thread
from typing import Any

from sonoguide.errors import SonoguideError, public_error
from sonoguide.serving import runtime
from sonoguide.step.pipeline import Pipeline
from sonoguide.telemetry import logs
from sonoguide.telemetry.metrics import Metrics
from sonoguide.telemetry.silence import libraries_silenced

# Both are pickled, so each is a module's function or a `partial` of one. Its arguments may hold open files.
Job = Callable[[Pipeline], Iterable[bytes]]  # It yields a response's body in pieces.
PipelineLoader = Callable[[Metrics], Pipeline]
Failure = tuple[type[SonoguideError], str, str, list[list[int]] | None]  # An error's kind and arguments.

CANCEL = signal.SIGURG  # A process that is still starting ignores this one.


def no_job(_: Pipeline) -> Iterator[bytes]:
    """Does nothing. Running it loads the models."""
    return iter(())


def send(connection: Connection, message: object) -> None:
    """Sends a message. An open file in it travels as its descriptor, so that an upload never needs a name."""
    files: list[io.IOBase] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            if not isinstance(value, io.IOBase):
                return None
            files.append(value)
            return len(files) - 1

    Pickler(pickled := io.BytesIO()).dump(message)
    connection.send(len(files))
    for file in files:
        send_handle(connection, file.fileno(), 0)
        file.flush()  # This also raises if the file was closed meanwhile, and its descriptor may be another's.
    connection.send_bytes(pickled.getbuffer())


def _receive(connection: Connection, stack: ExitStack) -> Any:
    files = [stack.enter_context(os.fdopen(recv_handle(connection), "rb")) for _ in range(connection.recv())]

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> io.IOBase:
            files[index].seek(0)
            return files[index]

    return Unpickler(io.BytesIO(connection.recv_bytes())).load()


class _Replies(Metrics):
    """Sends each piece of a job to the server, with the timings since the last piece for the server's metrics."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        self._timings: list[tuple[str, float]] = []

    def observe_stage(self, stage: str, seconds: float) -> None:
        self._timings.append((stage, seconds))

    def send(self, piece: bytes | Failure | None) -> None:
        timings, self._timings = self._timings, []
        self._connection.send((piece, timings))


def _serve(connection: Connection) -> None:
    cancels: list[int] = []
    signal.signal(CANCEL, lambda number, _: cancels.append(number))
    replies = _Replies(connection)
    while True:
        failure = None
        with ExitStack() as files:
            job, loader, request_id = _receive(connection, files)
            cancels.clear()
            logs.request_id.set(request_id)
            if loader:
                pipeline = cache(partial(loader, replies))
            try:
                for piece in job(pipeline()):
                    if cancels:
                        break
                    replies.send(piece)
            except Exception as cause:
                error = public_error(cause)
                failure = type(error), error.code, error.message, error.studies
        replies.send(failure)
        runtime.release_free_memory()  # The next job's threads would not reuse what this one's freed.


def _end_with_server() -> None:
    os.read(0, 1)  # The server never writes here, so this returns when the server has gone.
    os._exit(0)


if __name__ == "__main__":
    # A terminal or systemd signals all of the server's processes, but the server decides when a job ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    Thread(target=_end_with_server, daemon=True).start()
    with libraries_silenced():
        logs.log_as_json()
        try:
            _serve(Connection(int(sys.argv[1])))
        except (EOFError, ConnectionError):
            pass  # The server has gone.
        except Exception as error:
            public_error(error)
