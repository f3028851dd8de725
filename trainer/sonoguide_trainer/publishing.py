"""Writes a release into a Triton model repository, so that readers see either the old one or all of the new."""

import hashlib
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx

from sonoguide.errors import InvalidInput
from sonoguide.release import MANIFEST, MODELS, Manifest, ModelName, PinnedModel, read_manifest
from sonoguide_trainer.fitting import whole_or_absent

GRAPH = "model.onnx"
GUIDE_WEIGHTS = "weights.safetensors"  # beside GuideNet's graph, to fine-tune and evaluate it from

ModelFiles = Mapping[str, bytes]

_TRITON_TYPES: dict[int, str] = {onnx.TensorProto.FLOAT: "TYPE_FP32", onnx.TensorProto.UINT8: "TYPE_UINT8"}
_MOST_IN_BATCH = 32


def pin(graph: bytes) -> PinnedModel:
    """The version is taken from the content, so a Triton that has loaded another repository cannot pass for this."""
    digest = hashlib.sha256(graph).hexdigest()
    return PinnedModel(version=int(digest[:7], 16) + 1, sha256=digest)


def publish(manifest: Manifest, models: Mapping[ModelName, ModelFiles], repository: Path) -> None:
    """Earlier versions and their manifest stay. The last act, one rename, makes the release current."""
    configs = {repository / name / "config.pbtxt": triton_config(name, models[name][GRAPH]) for name in MODELS}
    if any(
        path.exists() and _signature(path.read_text("utf-8")) != _signature(config) for path, config in configs.items()
    ):
        raise InvalidInput("bad_output", "The output holds models of other shapes. Choose a new folder.")
    for name in MODELS:
        folder = manifest.model_path(repository, name).parent
        if not folder.exists():
            draft = folder.with_name(".draft")  # Triton ignores a version that is not a number
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            for file, content in models[name].items():
                (draft / file).write_bytes(content)
            draft.rename(folder)
    for path, config in configs.items():
        if not path.exists():  # an operator may have tuned it
            _write(path, config)
    current = repository / MANIFEST
    if current.exists() and (earlier := read_manifest(repository).release) != manifest.release:
        _write(repository / f"manifest.{earlier}.json", current.read_text("utf-8"))
    _write(current, manifest.model_dump_json(indent=2) + "\n")


def triton_config(name: str, graph: bytes) -> str:
    signature = onnx.load_from_string(graph).graph
    lines = [
        f'name: "{name}"',
        'backend: "onnxruntime"',
        f"max_batch_size: {_MOST_IN_BATCH}",
        *_tensors("input", signature.input),
        *_tensors("output", signature.output),
        "version_policy { all {} }",
        "dynamic_batching {}",
    ]
    return "\n".join(lines) + "\n"


def _tensors(role: str, tensors: Iterable[onnx.ValueInfoProto]) -> list[str]:
    return [
        f'{role} {{ name: "{tensor.name}" data_type: {_TRITON_TYPES[tensor.type.tensor_type.elem_type]} '
        f"dims: {[dim.dim_value for dim in tensor.type.tensor_type.shape.dim[1:]]} }}"
        for tensor in tensors
    ]


def _signature(config: str) -> list[str]:
    return [line for line in config.splitlines() if line.startswith(("input", "output"))]


def _write(path: Path, text: str) -> None:
    with whole_or_absent(path) as draft:
        draft.write_text(text, encoding="utf-8")
