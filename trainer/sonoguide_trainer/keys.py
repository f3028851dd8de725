"""Keys for checkpoints and caches. A key says what a result was made from, so that a stale one is never resumed."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

# Raise a stage's version when a change to the code makes the same data and recipe give a different result.
# The stages that come after it then run again too.
STAGE_VERSIONS = {
    "encoder": 3,
    "features": 1,
    "labelled features": 1,
    "gaze strand": 1,
    "landmarks": 3,
    "skill features": 1,
    "skill": 1,
    "windows": 1,
    "site windows": 1,
    "bilevel": 1,
    "scans": 1,
    "guidenet": 2,
    "follower scans": 2,
    "guidenet on followers": 1,
    "test scans": 1,
    "screen": 1,
    # These stages only train the papers' own networks.
    "twin features": 1,
    "twin": 1,
    "unet": 1,
    "unet windows": 1,
    "unet site windows": 1,
    "supervised": 1,
}


class Part(NamedTuple):
    """Some fields of a recipe's section: `only` the named ones, or all but those in `without`."""

    section: BaseModel
    only: set[str] | None = None
    without: Mapping[str, Any] | set[str] | None = None


class Digests(NamedTuple):
    """A digest of each kind of input, so that a run can tell its user which kind has changed."""

    data: str
    recipe: str
    model: str
    version: str


@dataclass(frozen=True)
class Key:
    """Everything that one stage's result depends on, and nothing else."""

    stage: str  # one of STAGE_VERSIONS
    data: object = None  # digests of the data that it reads
    recipe: Mapping[str, object] = field(default_factory=dict)  # the sections, parts and values that it reads
    model: object = None  # a digest of the trained model that it starts from or runs
    after: "Key | None" = None  # the stage whose result it goes on from

    @property
    def settings(self) -> dict[str, Any]:
        """Returns its part of the recipe without the fields that have their default, so a new field changes nothing."""
        parts = {name: Part(each) if isinstance(each, BaseModel) else each for name, each in self.recipe.items()}
        values = {name: _non_defaults(each) if isinstance(each, Part) else each for name, each in parts.items()}
        return {name: value for name, value in values.items() if value != {}}

    @property
    def digests(self) -> Digests:
        """Returns the digests of its inputs, and of those of every stage before it."""
        own = (self.data, self.settings, self.model, (self.stage, STAGE_VERSIONS[self.stage]))
        earlier = self.after.digests if self.after else [None] * len(own)
        return Digests(*(fingerprint(*pair)[:8] for pair in zip(own, earlier, strict=True)))


def fingerprint(*inputs: object) -> str:
    """Returns a short digest of values that can be written as JSON."""
    return hashlib.sha256(json.dumps(to_jsonable_python(inputs), sort_keys=True).encode()).hexdigest()[:12]


def graph_digest(graph: bytes) -> str:
    """Returns the SHA-256 of an exported or stored model."""
    return hashlib.sha256(graph).hexdigest()


def _non_defaults(part: Part) -> dict[str, Any]:
    fields = part.section.model_dump(mode="json", include=part.only, exclude=part.without, exclude_defaults=True)
    return {name: value for name, value in fields.items() if value != {}}
