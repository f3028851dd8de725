"""Writes the server's log as one JSON object a line, each with the id of its request."""

import json
import logging
import secrets
from contextvars import ContextVar
from datetime import UTC, datetime

from sonoguide.telemetry.silence import is_own

REQUEST_ID_HEADER = "x-request-id"

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def begin_request() -> str:
    """Gives this task's log lines an id. It is the service's own, so that a client cannot write into the log."""
    request_id.set(new_id := secrets.token_hex(8))
    return new_id


def log_as_json() -> None:
    """Sends the log to standard error. Call it inside `libraries_silenced`, which withholds libraries' text."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    handler.addFilter(lambda record: is_own(record) or record.levelno >= logging.ERROR)
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("sonoguide").setLevel(logging.INFO)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
        }
        return json.dumps(line | getattr(record, "fields", {}))
