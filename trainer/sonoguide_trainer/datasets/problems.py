"""Collects the problems in a user's data, so that one refusal can name them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.stores.files import named


class Problems:
    """The problems found so far, in order and without repeats."""

    def __init__(self) -> None:
        self._codes: dict[str, str] = {}  # by message

    def __len__(self) -> int:
        return len(self._codes)

    def add(self, error: SonoguideError, path: Path | None = None) -> None:
        """Notes a problem, and the file that it is in."""
        self._codes[(named(path, error) if path else error).message] = error.code

    @contextmanager
    def noted(self, path: Path | None = None) -> Iterator[None]:
        """Notes a refusal that the block raises, and goes on after the block."""
        try:
            yield
        except SonoguideError as error:
            self.add(error, path)

    def raise_all(self) -> None:
        """Raises one error that lists every problem, if there is any. It has the first one's code."""
        if self._codes:
            heading = [f"There are {len(self)} problems."] if len(self) > 1 else []
            raise InvalidInput(next(iter(self._codes.values())), "\n- ".join([*heading, *self._codes]))
