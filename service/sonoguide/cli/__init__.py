"""The `sonoguide` command."""

import sys

from sonoguide.cli.app import app
from sonoguide.errors import SonoguideError


def main() -> None:
    try:
        app(prog_name="sonoguide")
    except SonoguideError as error:
        sys.exit(f"sonoguide: {error.message} ({error.code})")
