"""Writes a release into a Triton model repository, so that readers see either the old one or all of the new."""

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
WEIGHTS = "weights.safetensors"  # beside a graph, to train its model on from

ModelFiles = Mapping[str, bytes]

_TRITON_TYPES = {"float32": "TYPE_FP32", "uint8": "TYPE_UINT8"}
_SETTINGS = 'backend: "onnxruntime"\nmax_batch_size: 32\ndynamic_batching {}\n'


def pin(graph: bytes) -> PinnedModel:
    """The version is taken from the content, so a Triton that has loaded another repository cannot pass for this."""
    digest = hashlib.sha256(graph).hexdigest()
    return PinnedModel(version=int(digest[:7], 16) + 1, sha256=digest)


def named(manifest: Manifest) -> Manifest:
    """Names a release after all that decides its answers."""
    digests = {name: pinned.sha256 for name, pinned in manifest.models.items()}
    release = fingerprint(
        digests, manifest.labels, manifest.contract, manifest.preparation, manifest.guidance, manifest.scoring
    )
    published = manifest.published if release == manifest.release else None  # a copy keeps its date
    return manifest.model_copy(update={"release": release, "format": MANIFEST_FORMAT, "published": published})


def publish(
    manifest: Manifest, models: Mapping[ModelName, ModelFiles], output: Path, *, promote: bool = True
) -> Manifest:
    """Earlier releases stay. Returns the manifest as it was written."""
    current = read_manifest(output) if (output / MANIFEST).exists() else None
    pins = {
        name: _placed(name, pinned, models[name], output, _in_use(name, current))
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


def _in_use(name: ModelName, current: Manifest | None) -> str:
    """The folder whose tuning a model takes over. Most of a first combined graph's work was the encoder's."""
    return current.folder(name if name in current.models else "encoder") if current else name


def _placed(name: ModelName, pinned: PinnedModel, files: ModelFiles, output: Path, in_use: str) -> PinnedModel:
    """A model with other tensors than its folder's gets a new one, tuned as the folder `in_use` is."""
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
    """It loads this graph's version alone. Promoting a release changes that."""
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
    """All of a config that holds for any tensors."""
    parsed = _parsed(config)
    for field in ("name", "input", "output", "model_warmup", "version_policy"):
        parsed.ClearField(field)
    return text_format.MessageToString(parsed)


def _parsed(config: str) -> Any:
    try:
        return text_format.Parse(config, ModelConfig())
    except text_format.ParseError as error:
        raise InvalidInput("bad_repository", f"A {CONFIG} of the repository cannot be read: {error}") from None
