"""The `rescore` command: measures a release's scores again, and stores them in its manifest."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_json

from sonoguide.releases.manifest import Score
from sonoguide.releases.repository import MANIFEST, read_manifest
from sonoguide.stores.files import write_text


class Rescoring(NamedTuple):
    """What new scores did to a manifest."""

    changed: list[tuple[Score | None, Score]]  # each old score, if there was one, and its replacement
    kept: int  # how many old scores were not measured again


def store_scores(repository: Path, scores: Sequence[Score]) -> Rescoring:
    """Replaces the current release's scores of the same names. Nothing else in its manifest changes."""
    old = {score.name: score for score in read_manifest(repository).scores}
    new = {score.name: score for score in scores}
    fields = json.loads((repository / MANIFEST).read_bytes())
    fields["scores"] = [score.model_dump(mode="json") for score in (old | new).values()]
    write_text(repository / MANIFEST, to_json(fields, indent=2).decode() + "\n")
    return Rescoring(
        [(old.get(name), score) for name, score in new.items() if score != old.get(name)], len(old.keys() - new)
    )
