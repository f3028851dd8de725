"""Keys for checkpoints and caches. Each is a digest of what its result was made from, so a stale one is not resumed."""

import hashlib
import json

from pydantic_core import to_jsonable_python

# Raise a stage's version when a change to the code makes the same data and recipe give a different result.
STAGE_VERSIONS = {
    "encoder": 1,
    "features": 1,
    "gaze strand": 1,
    "landmarks": 1,
    "skill": 1,
    "bilevel": 1,
    "guidenet": 1,
    "test scans": 1,
    "planes comparison": 1,
    "skill comparison": 1,
}


def fingerprint(*inputs: object) -> str:
    """Returns a short digest of values that can be written as JSON."""
    return hashlib.sha256(json.dumps(to_jsonable_python(inputs), sort_keys=True).encode()).hexdigest()[:12]
