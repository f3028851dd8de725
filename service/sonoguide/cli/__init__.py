"""The `sonoguide` command."""

import os
import sys

from sonoguide.cli.app import app
from sonoguide.errors import SonoguideError
from sonoguide.stores.files import quoted, remove_drafts_when_terminated


def main() -> None:
    # The matrices are too small to share out, and idle BLAS threads spin for longer than a still takes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    remove_drafts_when_terminated()
    try:
        app(prog_name="sonoguide")
    except SonoguideError as error:
        sys.exit(f"sonoguide: {error.message} ({error.code})")
    except OSError as error:  # such as a full disk
        _give_up_unwritable_output()
        place = f"{quoted(error.filename)}: " if error.filename else ""
        sys.exit(f"sonoguide: {place}{error.strerror or error}. (system_error)")


def _give_up_unwritable_output() -> None:
    """Python would try it again as it exits, and report that too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
