"""Tells a server that has lost power or hung from one that is alive and has nothing to send.

Neither closes the connection. TCP's own probes find a machine that is off, whatever program it ran. The pattern of a
server's messages finds that sooner, and also finds a program that has hung.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Not every system has every option. macOS calls the first one TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 3, "TCP_KEEPALIVE": 3, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 5}
_UNACKNOWLEDGED_MS = 8_000


class Silence:
    """Decides whether a server's silence means that it is lost.

    PLUS is never silent: with no images, it sends a STATUS four times a second. 3D Slicer is silent whenever nothing
    changes. A server that has sent no such heartbeat may be either, so the first silence ends its connection. If it
    then accepts a new one and does not go straight on sending, it was only idle, and its later silences are accepted.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.forget()
        self.connected(0)

    def forget(self) -> None:
        """Forgets what is known of the server, since it has gone away and another may take its place."""
        self._was_dropped = False
        self._may_idle = False

    def connected(self, now: float) -> None:
        """Starts to follow a new connection."""
        self._connected_at = now
        self._first_at: float | None = None
        self._last_at = now
        self._statuses = 0

    def heard(self, now: float, *, is_status: bool) -> None:
        """Counts a message."""
        self._first_at = now if self._first_at is None else self._first_at
        self._last_at = now
        self._statuses += is_status

    def means_lost(self) -> bool:
        """Returns whether to end the connection, now that the server has been silent for too long."""
        has_heartbeat = self._statuses > 1
        if self._was_dropped and not has_heartbeat and not self._went_on_sending():
            self._may_idle = True
        self._was_dropped = has_heartbeat or (self._first_at is not None and not self._may_idle)
        return self._was_dropped

    def _went_on_sending(self) -> bool:
        """A burst does not count, since Slicer may send its nodes once to each new connection."""
        brief = self._seconds / 4
        return (
            self._first_at is not None and self._first_at - self._connected_at < brief < self._last_at - self._first_at
        )


def keep_alive(connection: socket.socket) -> None:
    """Makes the system probe an idle connection, and end it if the other machine does not answer."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        _set_option(connection, name, value)


@contextmanager
def expecting_acknowledgements(connection: socket.socket) -> Iterator[None]:
    """Ends the connection if what is sent on it goes unacknowledged. The system sends no probes in that case.

    It is only for a server that is silent, since it would also end the connection to one that never reads its answers.
    """
    _set_option(connection, "TCP_USER_TIMEOUT", _UNACKNOWLEDGED_MS)
    try:
        yield
    finally:
        _set_option(connection, "TCP_USER_TIMEOUT", 0)


def _set_option(connection: socket.socket, name: str, value: int) -> None:
    with suppress(AttributeError, OSError):  # the system lacks the option, or the connection has ended
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
