"""Finds the clips in the paths that a command is given, and prints what it leaves out."""

from collections.abc import Sequence
from pathlib import Path

from sonoguide.cli.terms import warn
from sonoguide.exams import folders
from sonoguide.exams.clip_files import LocalFile
from sonoguide.exams.folders import is_collection as is_collection
from sonoguide.stores.files import quoted


def files_among(paths: Sequence[Path], *, with_reports: bool = False) -> list[LocalFile]:
    """Returns the stills and clips in these paths. Each file that is passed over gets a line on standard error."""
    return folders.files_among(paths, _say_left_out, with_reports=with_reports)


def _say_left_out(path: Path, reason: str) -> None:
    warn(f"sonoguide: left out {quoted(path)}: {reason}")
