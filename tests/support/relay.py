"""A TCP relay on loopback, whose connections can go silent as they do when a firewall forgets them."""

import socket
import threading
from contextlib import contextmanager, suppress


class Relay:
    def __init__(self, listener, target):
        self.port = listener.getsockname()[1]
        self.target = target  # the port that new connections lead to
        self._listener = listener
        self._links = []

    def silence(self, *, requests=True):
        """The open connections stay open and never carry another reply. New ones work."""
        for _, _, asking, answering in list(self._links):
            answering.clear()
            if requests:
                asking.clear()

    def accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    near.close()
                    continue
                link = (near, far, threading.Event(), threading.Event())
                for source, sink, carrying in ((near, far, link[2]), (far, near, link[3])):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    carrying.set()
                    threading.Thread(target=_carry, args=(source, sink, carrying), daemon=True).start()
                self._links.append(link)

    def close(self):
        for end in (self._listener, *(end for link in self._links for end in link[:2])):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _carry(source, sink, carrying):
    with suppress(OSError):
        while data := source.recv(2**16):
            if carrying.is_set():
                sink.sendall(data)
    if carrying.is_set():
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
    source.close()


@contextmanager
def relay(target):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        made = Relay(listener, target)
        threading.Thread(target=made.accept, daemon=True).start()
        try:
            yield made
        finally:
            made.close()
