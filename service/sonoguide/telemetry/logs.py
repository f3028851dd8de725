"""One JSON object a line. Only Sonoguide's own messages are written out, since a library's may quote its input."""

import json
import logging
import secrets
from contextvars import ContextVar
from datetime import UTC, datetime

REQUEST_ID_HEADER = "x-request-id"

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def begin_request() -> str:
    """Gives this task's log lines an id. It is the service's own, so that a client cannot write into the log."""
    request_id.set(new_id := secrets.token_hex(8))
    return new_id


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("sonoguide").setLevel(logging.INFO)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        ours = record.name.partition(".")[0] == "sonoguide"
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage() if ours else f"Withheld: logged at {record.filename}:{record.lineno}",
            "request_id": request_id.get(),
        }
        return json.dumps(line | getattr(record, "fields", {}))
