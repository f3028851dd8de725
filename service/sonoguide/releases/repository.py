"""The releases in a model repository. One is current; the others wait as `manifest.RELEASE.json`."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from sonoguide.errors import InvalidInput
from sonoguide.releases import triton_configs
from sonoguide.releases.contract import ModelName
from sonoguide.releases.manifest import MANIFEST_FORMAT, Manifest
from sonoguide.releases.migrations import migrated
from sonoguide.stores.files import write_text

MANIFEST = "manifest.json"


def read_manifest(repository: Path, file: str = MANIFEST) -> Manifest:
    """In the present format, whichever it was written in."""
    try:
        fields = json.loads((repository / file).read_bytes())
        if fields["format"] > MANIFEST_FORMAT:
            raise InvalidInput("bad_repository", "The model repository needs a later version of Sonoguide.")
        return migrated(fields)
    except ValidationError as error:
        raise InvalidInput.from_validation("bad_repository", error.errors()) from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise InvalidInput("bad_repository", f"{repository} has no readable {file}.") from None


def read_release(repository: Path, release: str | None = None) -> Manifest:
    """The manifest of the release with that name or, with none, of the current one."""
    if release is None or ((repository / MANIFEST).exists() and read_manifest(repository).release == release):
        return read_manifest(repository)
    if not release.isalnum() or not (repository / _shelved(release)).exists():
        raise InvalidInput("no_such_release", "The repository has no such release. `sonoguide models` lists them.")
    return read_manifest(repository, _shelved(release))


def read_graphs(repository: Path, manifest: Manifest) -> dict[ModelName, bytes]:
    """Refuses a graph that is not the very file that the manifest pins."""
    return {name: _read_graph(repository, manifest, name) for name in manifest.models}


def shipped_repository() -> Path:
    """Inside the package in a wheel, and at the root of a checkout."""
    package = Path(__file__).parents[1]
    in_wheel = package / "model_repository"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "model_repository"


def list_releases(repository: Path) -> list[Manifest]:
    """The current one comes first."""
    current = read_manifest(repository)
    others = (read_manifest(repository, path.name) for path in sorted(repository.glob(_shelved("*"))))
    return [current, *(manifest for manifest in others if manifest.release != current.release)]


def shelve(repository: Path, manifest: Manifest) -> None:
    """Stores a release without making it current."""
    write_text(repository / _shelved(manifest.release), manifest.model_dump_json(indent=2) + "\n")


def promote(repository: Path, release: str) -> Manifest:
    """The last act, one rename, makes the release current."""
    current = repository / MANIFEST
    in_service = []  # until each server has moved on. One that refused the current release is still on its parent.
    if current.exists():
        in_service = with_parent(repository, read_manifest(repository))
        write_text(repository / _shelved(in_service[0].release), current.read_text("utf-8"))
    manifest = read_release(repository, release)
    read_graphs(repository, manifest)
    keep_loaded(repository, [manifest, *in_service])
    (repository / _shelved(release)).replace(current)
    return manifest


def keep_loaded(repository: Path, releases: Iterable[Manifest]) -> None:
    """Has Triton load these releases' versions of their models, and no others.

    A damaged one is left out, since Triton loads no version of a model if it cannot load them all.
    """
    versions = defaultdict(set)
    for manifest in releases:
        for name, pinned in manifest.models.items():
            with suppress(InvalidInput):
                _read_graph(repository, manifest, name)
                versions[repository / manifest.folder(name) / triton_configs.CONFIG].add(pinned.version)
    for path in filter(Path.exists, versions):
        config = path.read_text("utf-8")
        if (changed := triton_configs.serving(config, versions[path])) != config:
            write_text(path, changed)


def with_parent(repository: Path, manifest: Manifest) -> list[Manifest]:
    """The release and, if the repository still has it, the one that it was made from."""
    with suppress(InvalidInput):
        if manifest.parent:
            return [manifest, read_release(repository, manifest.parent)]
    return [manifest]


def parent_release(repository: Path) -> str:
    """The one to roll back to."""
    parent = read_manifest(repository).parent
    if parent is None:
        raise InvalidInput("no_such_release", "The current release names no earlier one. Promote one by its name.")
    return parent


def _read_graph(repository: Path, manifest: Manifest, name: ModelName) -> bytes:
    path = manifest.model_path(repository, name)
    graph = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(graph).hexdigest() != manifest.models[name].sha256:
        raise InvalidInput("bad_repository", f"{path} is missing, or is not the file that the manifest pins.")
    return graph


def _shelved(release: str) -> str:
    return f"manifest.{release}.json"
