"""The releases in a model repository. One is current; the others wait as `manifest.RELEASE.json`."""

from pathlib import Path

from sonoguide.errors import InvalidInput
from sonoguide.files import write_text
from sonoguide.release import MANIFEST, Manifest, read_graphs, read_manifest


def list_releases(repository: Path) -> list[Manifest]:
    """The current one comes first."""
    current = read_manifest(repository)
    others = (read_manifest(repository, path.name) for path in sorted(repository.glob(_shelved("*"))))
    return [current, *(manifest for manifest in others if manifest.release != current.release)]


def shelve(repository: Path, manifest: Manifest) -> None:
    write_text(repository / _shelved(manifest.release), manifest.model_dump_json(indent=2) + "\n")


def promote(repository: Path, release: str) -> Manifest:
    """The last act, one rename, makes the release current."""
    current = repository / MANIFEST
    if current.exists():
        write_text(repository / _shelved(read_manifest(repository).release), current.read_text("utf-8"))
    if not release.isalnum() or not (repository / _shelved(release)).exists():
        raise InvalidInput("no_such_release", "The repository has no such release. `sonoguide models` lists them.")
    manifest = read_manifest(repository, _shelved(release))
    read_graphs(repository, manifest)
    (repository / _shelved(release)).replace(current)
    return manifest


def roll_back(repository: Path) -> Manifest:
    parent = read_manifest(repository).parent
    if parent is None:
        raise InvalidInput("no_such_release", "The current release names no earlier one. Promote one by its name.")
    return promote(repository, parent)


def _shelved(release: str) -> str:
    return f"manifest.{release}.json"
