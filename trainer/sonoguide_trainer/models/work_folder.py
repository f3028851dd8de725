"""The work folder: where each stage's checkpoint or cache is, and why an earlier one cannot be resumed."""

import re
from pathlib import Path

from rich.console import Console

from sonoguide_trainer.keys import Digests, Key
from sonoguide_trainer.models.keys_0_4_0 import keys_in_0_4_0

_CHANGES = Digests(
    data="the data or the seed has changed",
    recipe="the recipe has changed",
    model="the model that it builds on has changed",
    version="this version of Sonoguide trains it differently",
)


class WorkFolder:
    """Finds the files of a run's stages. It never deletes one, and writes under no other run's name."""

    def __init__(self, folder: Path, console: Console) -> None:
        self._folder = folder
        self._console = console
        self._folder_in_use: set[Path] = set()

    def paths(self, name: str, key: Key, ending: str) -> list[Path]:
        """Returns the path to write a stage's result to, followed by those at which an earlier release wrote it.

        If none exists and the folder holds another run's result for the stage, this tells the user why it is not used.
        """
        paths = [self._folder / f"{name}-{each}{ending}" for each in ("-".join(key.digests), *keys_in_0_4_0(key))]
        if not any(path.exists() for path in paths):
            self._explain_restart(name, key)
        self._folder_in_use.update(paths)
        return paths

    def _explain_restart(self, name: str, key: Key) -> None:
        pattern = re.compile(rf"{re.escape(name)}-([0-9a-f]{{12}}|[0-9a-f]{{8}}(?:-[0-9a-f]{{8}}){{3}})(?:\.pt|-\d+)")
        matches = {path: pattern.fullmatch(path.name) for path in set(self._folder.glob("*")) - self._folder_in_use}
        if others := {path: match[1] for path, match in matches.items() if match}:
            latest = max(others, key=lambda path: path.stat().st_mtime)
            self._console.print(
                f"{name}: cannot resume from {latest.name}, because {_reason(others[latest].split('-'), key)}. "
                "This stage starts again, and nothing is deleted.",
                soft_wrap=True,
            )


def _reason(found: list[str], key: Key) -> str:
    if len(found) == 1:
        return "an earlier version of Sonoguide made it, with another network, other data or another recipe"
    changes = [text for text, old, new in zip(_CHANGES, found, key.digests, strict=True) if old != new]
    return " and ".join(changes) or _CHANGES.recipe  # with the same key, a cache differs in its number of rows
