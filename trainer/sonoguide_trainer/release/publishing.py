"""Writes a release into a Triton model repository. A reader sees either the old release or all of the new one."""

import hashlib
import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from sonoguide.errors import InvalidInput
from sonoguide.releases import repository, triton_configs
from sonoguide.releases.contract import ModelName
from sonoguide.releases.manifest import MANIFEST_FORMAT, Manifest, PinnedModel
from sonoguide.releases.repository import MANIFEST, read_manifest
from sonoguide.releases.triton_configs import CONFIG
from sonoguide.stores.files import write_text
from sonoguide_trainer.keys import fingerprint
from sonoguide_trainer.release.contracts import signature_of

GRAPH = "model.onnx"
WEIGHTS = "weights.safetensors"  # stored beside a graph, so that its model can be trained further

ModelFiles = Mapping[str, bytes]

_TRITON_TYPES = {"float32": "TYPE_FP32", "uint8": "TYPE_UINT8"}
_SETTINGS = 'backend: "onnxruntime"\nmax_batch_size: 32\ndynamic_batching {}\n'


def pin(graph: bytes) -> PinnedModel:
    """Returns a graph's digest and version. The version comes from the digest, so other weights never share it."""
    digest = hashlib.sha256(graph).hexdigest()
    return PinnedModel(version=int(digest[:7], 16) + 1, sha256=digest)


def named(manifest: Manifest) -> Manifest:
    """Names a release by a digest of everything that decides its answers."""
    digests = {name: pinned.sha256 for name, pinned in manifest.models.items()}
    release = fingerprint(
        digests,
        manifest.labels,
        manifest.contract,
        manifest.preparation,
        manifest.guidance,
        manifest.scoring,
        *manifest.optional_planes,
    )
    published = manifest.published if release == manifest.release else None  # a copy keeps its date
    return manifest.model_copy(update={"release": release, "format": MANIFEST_FORMAT, "published": published})


def publish(
    manifest: Manifest, models: Mapping[ModelName, ModelFiles], output: Path, *, promote: bool = True
) -> Manifest:
    """Writes a release beside the earlier ones, and returns its manifest as written."""
    current = read_manifest(output) if (output / MANIFEST).exists() else None
    pins = {
        name: _write_model(name, pinned, models[name], output, _folder_in_use(name, current))
        for name, pinned in manifest.models.items()
    }
    if current and current.release == manifest.release:
        return current
    parent = manifest.parent or (current and current.release)
    manifest = manifest.model_copy(
        update={
            "models": pins,
            "parent": None if parent == manifest.release else parent,
            "published": manifest.published or datetime.now(UTC).replace(microsecond=0),
        }
    )
    repository.shelve(output, manifest)
    return repository.promote(output, manifest.release) if promote else manifest


def _folder_in_use(name: ModelName, current: Manifest | None) -> str:
    """Returns the folder whose tuning a model inherits. A first combined graph inherits the encoder's."""
    return current.folder(name if name in current.models else "encoder") if current else name


def _write_model(name: ModelName, pinned: PinnedModel, files: ModelFiles, output: Path, in_use: str) -> PinnedModel:
    """Writes a model's files. If its tensors have changed, it gets a new folder with the tuning of `in_use`."""
    tensors = _tensors(files[GRAPH])
    config = output / name / CONFIG
    fits = not config.exists() or _shapes(config.read_text("utf-8")) == _shapes("\n".join(tensors))
    folder = output / (name if fits else f"{name}-{fingerprint(tensors)[:6]}")
    if not (folder / CONFIG).exists():  # an operator may have tuned it
        tuned = output / in_use / CONFIG
        settings = _settings(tuned.read_text("utf-8")) if tuned.exists() else _SETTINGS
        write_text(folder / CONFIG, triton_config(folder.name, files[GRAPH], settings))
    if not (folder / str(pinned.version)).exists():
        draft = folder / ".draft"  # Triton ignores a version that is not a number
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        for file, content in files.items():
            (draft / file).write_bytes(content)
        draft.rename(folder / str(pinned.version))
    return pinned.model_copy(update={"folder": None if fits else folder.name})


def triton_config(name: str, graph: bytes, settings: str = _SETTINGS) -> str:
    """Returns a Triton config that loads only this graph's version. Promoting a release updates that."""
    config = "\n".join([f'name: "{name}"', *_tensors(graph), settings])
    return triton_configs.serving(config, [pin(graph).version])


def _tensors(graph: bytes) -> list[str]:
    signature = signature_of(graph)
    return [
        f'{role} {{ name: "{name}" data_type: {_TRITON_TYPES[spec.dtype]} dims: {list(spec.shape)} }}'
        for role, tensors in (("input", signature.inputs), ("output", signature.outputs))
        for name, spec in tensors.items()
    ]


def _shapes(config: str) -> list[dict[str, object]]:
    parsed = _parsed(config)
    return [{x.name: (x.data_type, list(x.dims)) for x in tensors} for tensors in (parsed.input, parsed.output)]


def _settings(config: str) -> str:
    """Returns the parts of a config that do not depend on the model's tensors."""
    parsed = _parsed(config)
    for field in ("name", "input", "output", "model_warmup", "version_policy"):
        parsed.ClearField(field)
    return text_format.MessageToString(parsed)


def _parsed(config: str) -> Any:
    try:
        return text_format.Parse(config, ModelConfig())
    except text_format.ParseError as error:
        raise InvalidInput("bad_repository", f"A {CONFIG} of the repository cannot be read: {error}") from None
