"""Writes a release into a Triton model repository, so that readers see either the old one or all of the new."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

from sonoguide.releases import repository
from sonoguide.releases.contract import MODELS, ModelName, TensorSpec
from sonoguide.releases.manifest import MANIFEST_FORMAT, Manifest, PinnedModel
from sonoguide.releases.repository import MANIFEST, read_manifest
from sonoguide.stores.files import write_text
from sonoguide_trainer.keys import fingerprint
from sonoguide_trainer.release.contracts import signature_of

GRAPH = "model.onnx"
WEIGHTS = "weights.safetensors"  # beside a graph, to train its model on from

ModelFiles = Mapping[str, bytes]

_TRITON_TYPES = {"float32": "TYPE_FP32", "uint8": "TYPE_UINT8"}
_CONFIG = "config.pbtxt"
_MOST_IN_BATCH = 32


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
    return manifest.model_copy(update={"release": release, "format": MANIFEST_FORMAT})


def publish(
    manifest: Manifest, models: Mapping[ModelName, ModelFiles], output: Path, *, promote: bool = True
) -> Manifest:
    """Earlier releases stay. Returns the manifest as it was written."""
    pins = {name: _placed(name, manifest.models[name], models[name], output) for name in MODELS}
    parent = manifest.parent or ((output / MANIFEST).exists() and read_manifest(output).release) or None
    manifest = manifest.model_copy(update={"models": pins, "parent": None if parent == manifest.release else parent})
    if (output / MANIFEST).exists() and read_manifest(output).release == manifest.release:
        return read_manifest(output)
    repository.shelve(output, manifest)
    return repository.promote(output, manifest.release) if promote else manifest


def _placed(name: ModelName, pinned: PinnedModel, files: ModelFiles, output: Path) -> PinnedModel:
    signature = _signature(triton_config(name, files[GRAPH]))
    config = output / name / _CONFIG
    fits = not config.exists() or _signature(config.read_text("utf-8")) == signature
    folder = output / (name if fits else f"{name}-{fingerprint(signature)[:6]}")
    if not (folder / _CONFIG).exists():  # an operator may have tuned it
        write_text(folder / _CONFIG, triton_config(folder.name, files[GRAPH]))
    if not (folder / str(pinned.version)).exists():
        draft = folder / ".draft"  # Triton ignores a version that is not a number
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        for file, content in files.items():
            (draft / file).write_bytes(content)
        draft.rename(folder / str(pinned.version))
    return pinned.model_copy(update={"folder": None if fits else folder.name})


def triton_config(name: str, graph: bytes) -> str:
    signature = signature_of(graph)
    lines = [
        f'name: "{name}"',
        'backend: "onnxruntime"',
        f"max_batch_size: {_MOST_IN_BATCH}",
        *_tensors("input", signature.inputs),
        *_tensors("output", signature.outputs),
        "version_policy { all {} }",
        "dynamic_batching {}",
    ]
    return "\n".join(lines) + "\n"


def _tensors(role: str, tensors: Mapping[str, TensorSpec]) -> list[str]:
    return [
        f'{role} {{ name: "{name}" data_type: {_TRITON_TYPES[spec.dtype]} dims: {list(spec.shape)} }}'
        for name, spec in tensors.items()
    ]


def _signature(config: str) -> list[str]:
    return [line for line in config.splitlines() if line.startswith(("input", "output"))]
