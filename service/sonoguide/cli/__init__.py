"""The entry point of the `sonoguide` command."""

import os
import sys

from sonoguide.cli.app import app
from sonoguide.cli.terms import in_flags
from sonoguide.errors import SonoguideError
from sonoguide.stores.files import quoted, remove_drafts_when_terminated
from sonoguide.telemetry.silence import libraries_silenced, without_text


def main() -> None:
    """Runs the command that the arguments name, and turns a failure into a short message and exit status 1."""
    # The matrices are too small to share out, and idle BLAS threads spin for longer than a still takes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    remove_drafts_when_terminated()
    try:
        with libraries_silenced():
            app(prog_name="sonoguide")
    except SonoguideError as error:
        sys.exit(f"sonoguide: {in_flags(error.message)} ({error.code})")
    except OSError as error:  # such as a full disk
        _give_up_unwritable_output()
        place = f"{quoted(error.filename)}: " if error.filename else ""
        sys.exit(f"sonoguide: {place}{error.strerror or error}. (system_error)")
    except Exception as error:
        if sys.argv[1:2] == ["train"]:  # after hours of work, the trainer's user needs the cause, such as a full GPU
            raise
        sys.exit(f"sonoguide: {without_text(error)}\nIts message is withheld, as it may hold patient data. (internal)")


def _give_up_unwritable_output() -> None:
    """Discards output that cannot be written. Python would try it again as it exits, and report that too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
