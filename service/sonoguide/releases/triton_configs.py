"""Edits the settings that Sonoguide manages in a Triton model's config. All other text is left as it is."""

import re
from collections.abc import Iterable

from sonoguide.releases.floats import FLOAT_GRAPH

CONFIG = "config.pbtxt"

_THREADS = "intra_op_thread_count"
_POLICY = re.compile(r"\bversion_policy\s*:?\s*\{[^{}]*(\{[^{}]*\}[^{}]*)?\}")
_FILE = re.compile(r"""\bdefault_model_filename\s*:\s*["']([^"'\n]*)["']\n?""")
_STRING_OR_COMMENT = re.compile(r""""[^"\n]*"|'[^'\n]*'|(#.*)""")


def serving(config: str, versions: Iterable[int]) -> str:
    """Returns the config changed to load only these versions, and to use one thread unless it sets another number."""
    policy = f"version_policy {{ specific {{ versions: {sorted(set(versions))} }} }}"
    settings = _without_comments(config)
    if found := _POLICY.search(settings):
        config = config[: found.start()] + policy + config[found.end() :]
    else:
        config = _appended(config, policy)
    if _THREADS not in settings:  # the default is a spinning thread for each core, in each instance
        config = _appended(config, f'parameters {{ key: "{_THREADS}" value {{ string_value: "1" }} }}')
    return config


def listed_versions(config: str) -> set[int]:
    """Returns the versions that a config loads. A config of 0.3.0 or earlier lists none, and loads them all."""
    found = _POLICY.search(_without_comments(config))
    return set(map(int, re.findall(r"\d+", found[0]))) if found and "specific" in found[0] else set()


def loading_floats(config: str, *, floats: bool) -> str:
    """Returns the config changed to load each version's float graph, or else its own."""
    if found := _FILE.search(_without_comments(config)):
        config = config[: found.start()] + config[found.end() :]
    return _appended(config, f'default_model_filename: "{FLOAT_GRAPH}"') if floats else config


def loads_floats(config: str) -> bool:
    """Returns whether a config loads the float graphs."""
    found = _FILE.search(_without_comments(config))
    return found is not None and found[1] == FLOAT_GRAPH


def _appended(config: str, line: str) -> str:
    return config.removesuffix("\n") + f"\n{line}\n"


def _without_comments(config: str) -> str:
    """Replaces comments with spaces, so that every other character keeps its position."""
    return _STRING_OR_COMMENT.sub(lambda found: " " * len(found[0]) if found[1] else found[0], config)
