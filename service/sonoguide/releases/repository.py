"""Reads and switches a repository's releases. One is current, and the others are in `manifest.RELEASE.json`."""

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
from sonoguide.releases.floats import FLOAT_GRAPH, in_floats
from sonoguide.releases.manifest import MANIFEST_FORMAT, Manifest
from sonoguide.releases.migrations import migrated
from sonoguide.stores.files import whole_or_absent, write_text

MANIFEST = "manifest.json"


def read_manifest(repository: Path, file: str = MANIFEST) -> Manifest:
    """Reads a manifest of any released format, and returns it in the present one."""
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
    """Returns the manifest of the named release, or of the current one if no name is given."""
    if release is None or ((repository / MANIFEST).exists() and read_manifest(repository).release == release):
        return read_manifest(repository)
    if not release.isalnum() or not (repository / _shelved(release)).exists():
        raise InvalidInput("no_such_release", "The repository has no such release. `sonoguide models` lists them.")
    return read_manifest(repository, _shelved(release))


def read_graphs(repository: Path, manifest: Manifest) -> dict[ModelName, bytes]:
    """Returns a release's graphs. It refuses any whose SHA-256 is not the one in the manifest."""
    return {name: _read_graph(repository, manifest, name) for name in manifest.models}


def shipped_repository() -> Path:
    """Returns the repository that comes with Sonoguide: inside the package in a wheel, or at a checkout's root."""
    package = Path(__file__).parents[1]
    in_wheel = package / "model_repository"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "model_repository"


def list_releases(repository: Path) -> list[Manifest]:
    """Returns every release, with the current one first."""
    current = read_manifest(repository)
    others = (read_manifest(repository, path.name) for path in sorted(repository.glob(_shelved("*"))))
    return [current, *(manifest for manifest in others if manifest.release != current.release)]


def shelve(repository: Path, manifest: Manifest) -> None:
    """Stores a release without making it current."""
    write_text(repository / _shelved(manifest.release), manifest.model_dump_json(indent=2) + "\n")


def promote(repository: Path, release: str) -> Manifest:
    """Makes a release the current one. The switch is a single rename, which comes last."""
    current = repository / MANIFEST
    # These stay loaded until each server has switched. A server that refused the current one is still on its parent.
    in_service = []
    if current.exists():
        in_service = with_parent(repository, read_manifest(repository))
        write_text(repository / _shelved(in_service[0].release), current.read_text("utf-8"))
    manifest = read_release(repository, release)
    read_graphs(repository, manifest)
    keep_loaded(repository, [manifest, *in_service])
    (repository / _shelved(release)).replace(current)
    return manifest


def keep_loaded(repository: Path, releases: Iterable[Manifest]) -> None:
    """Tells Triton to load these releases' versions of their models, and no others.

    A damaged version is left out, since Triton loads no version of a model if it cannot load them all.
    """
    versions = defaultdict(set)
    for manifest in releases:
        for name, pinned in manifest.models.items():
            with suppress(InvalidInput):
                _read_graph(repository, manifest, name)
                versions[repository / manifest.folder(name) / triton_configs.CONFIG].add(pinned.version)
    for path in filter(Path.exists, versions):
        _configure(path, triton_configs.serving(path.read_text("utf-8"), versions[path]))


def serve_floats(repository: Path, *, floats: bool) -> None:
    """Tells Triton to load float graphs, which suit a GPU, or else the graphs as they were published."""
    read_manifest(repository)  # this refuses a folder that is no repository
    for path in repository.glob(f"*/{triton_configs.CONFIG}"):
        _configure(path, triton_configs.loading_floats(path.read_text("utf-8"), floats=floats))


def with_parent(repository: Path, manifest: Manifest) -> list[Manifest]:
    """Returns the release, and the one that it was made from if the repository still has that."""
    with suppress(InvalidInput):
        if manifest.parent:
            return [manifest, read_release(repository, manifest.parent)]
    return [manifest]


def parent_release(repository: Path) -> str:
    """Returns the name of the release to roll back to."""
    parent = read_manifest(repository).parent
    if parent is None:
        raise InvalidInput("no_such_release", "The current release names no earlier one. Promote one by its name.")
    return parent


def _configure(path: Path, config: str) -> None:
    """Writes a model's config, after any float graph that it needs."""
    versions = triton_configs.listed_versions(config)
    for graph in path.parent.glob("[0-9]*/model.onnx") if triton_configs.loads_floats(config) else ():
        floats = graph.with_name(FLOAT_GRAPH)
        if not floats.exists() and (not versions or graph.parent.name in map(str, versions)):
            with whole_or_absent(floats) as draft:
                draft.write_bytes(in_floats(graph.read_bytes()))
    if config != path.read_text("utf-8"):
        write_text(path, config)


def _read_graph(repository: Path, manifest: Manifest, name: ModelName) -> bytes:
    path = manifest.model_path(repository, name)
    graph = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(graph).hexdigest() != manifest.models[name].sha256:
        raise InvalidInput("bad_repository", f"{path} is missing, or is not the file that the manifest pins.")
    return graph


def _shelved(release: str) -> str:
    return f"manifest.{release}.json"
