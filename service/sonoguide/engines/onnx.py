"""ONNX Runtime in this process."""

from collections.abc import Mapping

import onnxruntime

from sonoguide.engines import Tensors
from sonoguide.errors import InvalidInput
from sonoguide.release import ModelName
from sonoguide.settings import Device

_PROVIDERS: dict[Device, str] = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class OnnxModel:
    def __init__(self, graph: bytes, threads: int = 1, device: Device = "cpu") -> None:
        options, provider = onnxruntime.SessionOptions(), _PROVIDERS[device]
        # The models are small, so cores are better spent on other scans than on splitting one frame.
        options.intra_op_num_threads = threads
        if provider not in onnxruntime.get_available_providers():
            raise InvalidInput("bad_setting", "CUDA needs the onnxruntime-gpu package in place of onnxruntime.")
        self._session = onnxruntime.InferenceSession(graph, options, providers=[provider])
        if provider not in self._session.get_providers():  # it falls back to the CPU with only a warning
            raise InvalidInput("bad_setting", "ONNX Runtime found no GPU, or no CUDA libraries that suit it.")
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, inputs: Tensors) -> Tensors:
        return dict(zip(self._outputs, self._session.run(self._outputs, dict(inputs)), strict=True))


class OnnxEngine:
    def __init__(self, graphs: Mapping[ModelName, bytes], device: Device = "cpu") -> None:
        self._models = {name: OnnxModel(graph, device=device) for name, graph in graphs.items()}

    def run(self, model: ModelName, inputs: Tensors) -> Tensors:
        return self._models[model](inputs)

    def is_ready(self) -> bool:
        return True
