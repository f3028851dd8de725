"""Keeps every library's text out of the terminal and the log, because a library may quote a patient's data.

A library can speak in four ways: a warning, a logger, an exception that nothing catches, and native code that writes
to file descriptor 2. Sonoguide's own messages go through `sys.stderr` and its own loggers, and are not affected.
"""

import faulthandler
import io
import logging
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any

_STDERR = 2


@contextmanager
def libraries_silenced() -> Iterator[None]:
    """Silences the libraries of the whole process. Enter it once, around all that the process does."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda *_, **__: None
        stack.enter_context(_library_logs_withheld())
        stack.enter_context(_uncaught_text_withheld())
        if _descriptor_of_stderr() == _STDERR:
            own = os.fdopen(os.dup(_STDERR), "w", 1, sys.stderr.encoding, "backslashreplace")
            stack.enter_context(redirect_stderr(own))  # it stays open, since a log handler may outlive this block
            faulthandler.enable(own, all_threads=False)  # a native crash still says where it happened
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            stack.enter_context(_native_stderr_sent_to(nowhere.fileno()))
        yield


@contextmanager
def stderr_inherited() -> Iterator[None]:
    """Lets a process that is started in this block inherit the real standard error. It must silence itself."""
    with _native_stderr_sent_to(_descriptor_of_stderr() or _STDERR):
        yield


def is_own(record: logging.LogRecord) -> bool:
    """Returns whether one of Sonoguide's loggers made the record."""
    return record.name.partition(".")[0] in ("sonoguide", "sonoguide_trainer")


def without_text(error: BaseException) -> str:
    """Describes an unexpected error by its type and its stack. Only a failed import keeps its message."""
    message = f": {error}" if isinstance(error, ImportError) else ""
    return f"Unexpected {type(error).__name__}{message}\n{''.join(traceback.format_tb(error.__traceback__))}".rstrip()


@contextmanager
def _library_logs_withheld() -> Iterator[None]:
    """Replaces the text as each record is made, since some libraries add handlers of their own."""
    make_record = logging.getLogRecordFactory()

    def make_safe_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if record.name and not is_own(record):
            record.msg = f"Withheld: logged at {record.filename}:{record.lineno}"
            record.args = record.exc_info = record.stack_info = None
        return record

    default_handler = logging.lastResort or logging.NullHandler()
    default_handler.addFilter(is_own)
    logging.setLogRecordFactory(make_safe_record)
    try:
        yield
    finally:
        logging.setLogRecordFactory(make_record)
        default_handler.removeFilter(is_own)


@contextmanager
def _uncaught_text_withheld() -> Iterator[None]:
    """Covers errors in threads, callbacks and destructors. The caller handles those of the main thread."""

    def report(uncaught: Any) -> None:
        if isinstance(uncaught.exc_value, Exception):
            logging.getLogger(__name__).error("%s", without_text(uncaught.exc_value))

    hooks = threading.excepthook, sys.unraisablehook
    threading.excepthook = sys.unraisablehook = report
    try:
        yield
    finally:
        threading.excepthook, sys.unraisablehook = hooks


@contextmanager
def _native_stderr_sent_to(descriptor: int) -> Iterator[None]:
    before = os.dup(_STDERR)
    os.dup2(descriptor, _STDERR)
    try:
        yield
    finally:
        os.dup2(before, _STDERR)
        os.close(before)


def _descriptor_of_stderr() -> int | None:
    try:
        return sys.stderr.fileno()
    except (AttributeError, io.UnsupportedOperation):  # it is closed, or held in memory
        return None
