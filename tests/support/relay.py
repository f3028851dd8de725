"""A TCP relay on loopback, with which a test can silence, hold or cut the connections to one of its servers."""

import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass


@dataclass
class _Direction:
    source: socket.socket
    sink: socket.socket
    is_request: bool
    is_silent: bool = False


class Relay:
    """A connection that has sent over `hold_after` bytes waits until `released` is set."""

    def __init__(self, listener, target, hold_after):
        self.port = listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.target = target  # New connections lead to this port.
        self.released = threading.Event()
        self._hold_after = hold_after
        self._listener = listener
        self._directions = []

    def silence(self, *, requests=True):
        """Leaves the open connections open but drops their replies, as a firewall that forgot them would."""
        for direction in list(self._directions):
            direction.is_silent |= requests or not direction.is_request

    def cut(self):
        """Ends the open connections. New ones work."""
        for direction in list(self._directions):
            _shut(direction.source)

    def close(self):
        self.released.set()
        _shut(self._listener)
        self.cut()

    def accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    near.close()
                    continue
                for direction in (_Direction(near, far, True), _Direction(far, near, False)):
                    direction.source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._directions.append(direction)
                    threading.Thread(target=self._carry, args=[direction], daemon=True).start()

    def _carry(self, direction):
        carried = 0
        with suppress(OSError):
            while data := direction.source.recv(2**16):
                if not direction.is_silent:
                    direction.sink.sendall(data)
                carried += len(data)
                if direction.is_request and carried > self._hold_after:
                    self.released.wait()
        if not direction.is_silent:
            _shut(direction.sink)
        direction.source.close()


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


@contextmanager
def relay(target, hold_after=float("inf")):
    """Relays a free port to the port `target` until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        made = Relay(listener, target, hold_after)
        threading.Thread(target=made.accept, daemon=True).start()
        try:
            yield made
        finally:
            made.close()
