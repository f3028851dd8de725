"""Copies the shipped release onto a shared volume when Triton starts. Several processes may do this at once."""

from pathlib import Path

from sonoguide.releases import repository
from sonoguide.releases.manifest import Manifest
from sonoguide.releases.repository import MANIFEST, read_graphs, read_manifest
from sonoguide.releases.triton_configs import CONFIG, listed_versions
from sonoguide.stores.files import whole_or_absent


def seed(source: Path, target: Path) -> Manifest:
    """Gives a new repository the source's release, or repairs a partial copy. Returns the target's current release."""
    shipped = read_manifest(source)
    is_new = _is_truncated(target / MANIFEST, source / MANIFEST)
    current = shipped if is_new else read_manifest(target)
    for name, pinned in current.models.items():
        if pinned == shipped.models.get(name):
            version = shipped.model_path(source, name).parent
            for original in version.iterdir():
                _copy(original, target / original.relative_to(source))
            config = Path(shipped.folder(name), CONFIG)
            if _is_truncated(target / config, source / config):
                _copy(source / config, target / config)
    read_graphs(target, current)
    if is_new:
        _copy(source / MANIFEST, target / MANIFEST)
    # A promotion may be under way, so a config that lists all it should is left alone.
    configs = {target / current.folder(name) / CONFIG: pinned.version for name, pinned in current.models.items()}
    if not all(
        path.exists() and version in listed_versions(path.read_text("utf-8")) for path, version in configs.items()
    ):
        repository.keep_loaded(target, repository.with_parent(target, current))
    return current


def _is_truncated(copy: Path, original: Path) -> bool:
    return not copy.exists() or original.read_bytes().startswith(copy.read_bytes())


def _copy(original: Path, copy: Path) -> None:
    content = original.read_bytes()
    if not copy.exists() or copy.read_bytes() != content:  # Triton would load an untouched model again
        with whole_or_absent(copy) as draft:
            draft.write_bytes(content)
