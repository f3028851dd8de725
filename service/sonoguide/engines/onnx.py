"""The engine that runs models with ONNX Runtime, in this process."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import onnxruntime

from sonoguide.engines import Device, Tensors
from sonoguide.engines.echo import ECHO
from sonoguide.errors import InvalidInput
from sonoguide.releases.contract import ModelName, Signature, TensorSpec
from sonoguide.releases.floats import in_floats

_PROVIDERS: dict[Device, str] = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class OnnxModel:
    """One loaded graph. Call it with its inputs."""

    def __init__(self, graph: bytes, threads: int = 1, device: Device = "cpu") -> None:
        options = onnxruntime.SessionOptions()
        provider = _PROVIDERS[device]
        # The models are small, so cores are better spent on other scans than on splitting one frame.
        options.intra_op_num_threads = threads
        options.enable_cpu_mem_arena = False  # It would keep the memory of the largest batch, and saves no time.
        if provider not in onnxruntime.get_available_providers():
            raise InvalidInput("bad_setting", "CUDA needs the onnxruntime-gpu package in place of onnxruntime.")
        graph = graph if device == "cpu" else in_floats(graph)
        self._session = onnxruntime.InferenceSession(graph, options, providers=[provider])
        if provider not in self._session.get_providers():  # it falls back to the CPU with only a warning
            raise InvalidInput("bad_setting", "ONNX Runtime found no GPU, or no CUDA libraries that suit it.")
        self._outputs = [output.name for output in self._session.get_outputs() if output.name != ECHO]

    @property
    def signature(self) -> Signature:
        """The graph's inputs and outputs."""
        return Signature(inputs=_specs(self._session.get_inputs()), outputs=_specs(self._session.get_outputs()))

    def __call__(self, inputs: Tensors) -> Tensors:
        return dict(zip(self._outputs, self._session.run(self._outputs, dict(inputs)), strict=True))


class OnnxEngine:
    """An `Engine` over a release's graphs."""

    def __init__(self, graphs: Mapping[ModelName, bytes], device: Device = "cpu") -> None:
        # Each is loaded when it is first asked for, since the parts of a combined graph never are.
        self._model = cache(lambda name: OnnxModel(graphs[name], device=device))

    def run(self, model: ModelName, inputs: Tensors) -> Tensors:
        return self._model(model)(inputs)

    def signature(self, model: ModelName) -> Signature:
        return self._model(model).signature

    def is_ready(self) -> bool:
        return True


def _specs(tensors: Iterable[Any]) -> dict[str, TensorSpec]:
    types = {"tensor(float)": "float32", "tensor(uint8)": "uint8"}
    return {
        tensor.name: TensorSpec(
            shape=tuple(length if isinstance(length, int) else None for length in tensor.shape[1:]),
            dtype=types.get(tensor.type, tensor.type),
        )
        for tensor in tensors
    }
