"""ONNX Runtime in this process."""

import asyncio
from collections.abc import Mapping

import onnxruntime

from sonoguide.engines import Tensors
from sonoguide.release import ModelName


class OnnxModel:
    def __init__(self, graph: bytes, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        # The models are small, so cores are better spent on other scans than on splitting one frame.
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, inputs: Tensors) -> Tensors:
        return dict(zip(self._outputs, self._session.run(self._outputs, dict(inputs)), strict=True))


class OnnxEngine:
    def __init__(self, graphs: Mapping[ModelName, bytes]) -> None:
        self._models = {name: OnnxModel(graph) for name, graph in graphs.items()}

    async def run(self, model: ModelName, inputs: Tensors) -> Tensors:
        return await asyncio.to_thread(self._models[model], inputs)

    async def is_ready(self) -> bool:
        return True
