"""Names results after what they were made from, so that a changed input never resumes a stale one."""

import ast
import hashlib
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pydantic_core import to_jsonable_python

import sonoguide

_PACKAGES = {"sonoguide": Path(sonoguide.__file__).parent, "sonoguide_trainer": Path(__file__).parent}


def fingerprint(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(to_jsonable_python(inputs), sort_keys=True).encode()).hexdigest()[:12]


@cache
def code_key(module: str) -> str:
    """Of a module and all of Sonoguide's that it imports, however indirectly. Comments and layout do not count."""
    trees: dict[str, str] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) not in trees and (path := _source(name)):
            tree = ast.parse(path.read_bytes())
            trees[name] = ast.dump(tree)
            waiting += _imported(tree)
    return fingerprint(trees)


def _source(module: str) -> Path | None:
    package, *parts = module.split(".")
    if package not in _PACKAGES:
        return None
    path = _PACKAGES[package].joinpath(*parts)
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


def _imported(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
