"""The work folder: where each stage's checkpoint or cache is, and why an earlier one cannot be resumed."""

import re
from pathlib import Path

from rich.console import Console

from sonoguide_trainer.keys import Digests, Key

_CHANGES = Digests(
    data="the data or the seed has changed",
    recipe="the recipe has changed",
    model="the model that it builds on has changed",
    version="this version of Sonoguide trains it differently",
)
_STARTING_FLAGS = {"encoder": "--encoder-from", "landmarks": "--segmenter-from"}


class WorkFolder:
    """Finds the files of a run's stages. It never deletes one, and writes under no other run's name."""

    def __init__(self, folder: Path, console: Console) -> None:
        self._folder = folder
        self._console = console
        self._folder_in_use: set[Path] = set()

    def path(self, name: str, key: Key, ending: str) -> Path:
        """Returns the path of a stage's result.

        If it is absent and the folder holds another run's result for the stage, this tells the user why that is unused.
        """
        path = self._folder / f"{name}-{'-'.join(key.digests)}{ending}"
        if not path.exists():
            self._explain_restart(name, key)
        self._folder_in_use.add(path)
        return path

    def _explain_restart(self, name: str, key: Key) -> None:
        pattern = re.compile(rf"{re.escape(name)}-([0-9a-f]{{12}}|[0-9a-f]{{8}}(?:-[0-9a-f]{{8}}){{3}})(?:\.pt|-\d+)")
        matches = {path: pattern.fullmatch(path.name) for path in set(self._folder.glob("*")) - self._folder_in_use}
        if others := {path: match[1] for path, match in matches.items() if match}:
            latest = max(others, key=lambda path: path.stat().st_mtime)
            found = others[latest].split("-")
            self._console.print(
                f"{name}: cannot resume from {latest.name}, because {_reason(found, key)}. "
                f"This stage starts again, and nothing is deleted.{_advice(found, key)}",
                soft_wrap=True,
            )


def _reason(found: list[str], key: Key) -> str:
    if len(found) == 1:
        return "an earlier version of Sonoguide made it"
    changes = [text for text, old, new in zip(_CHANGES, found, key.digests, strict=True) if old != new]
    return " and ".join(changes) or _CHANGES.recipe  # with the same key, a cache differs in its number of rows


def _advice(found: list[str], key: Key) -> str:
    """Names the flag that carries another version's weights over, unless the run already starts from some."""
    if key.stage not in _STARTING_FLAGS or key.model is not None or found[-1] == key.digests.version:
        return ""
    return f" To start from what it learnt, give its last checkpoint to {_STARTING_FLAGS[key.stage]}."
