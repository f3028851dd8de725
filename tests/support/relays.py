"""A slow network on loopback, which a test can hold at a chosen point."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

_FREE_BYTES = 2**18


@dataclass
class Relay:
    """A connection that has sent a quarter of a megabyte waits until `released` is set."""

    url: str = ""
    released: threading.Event = field(default_factory=threading.Event)


@contextmanager
def holding_uploads(server):
    relay = Relay()

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            sent = 0
            with suppress(OSError), socket.create_connection(("127.0.0.1", server.http.base_url.port)) as upstream:
                other = {self.request: upstream, upstream: self.request}
                while data := (source := select.select(other, [], [])[0][0]).recv(2**16):
                    other[source].sendall(data)
                    sent += len(data) * (source is self.request)
                    if sent > _FREE_BYTES:
                        relay.released.wait()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as listener:
        listener.daemon_threads = True
        relay.url = f"http://127.0.0.1:{listener.server_address[1]}"
        threading.Thread(target=listener.serve_forever, args=[0.05]).start()
        try:
            yield relay
        finally:
            relay.released.set()
            listener.shutdown()
