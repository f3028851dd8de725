"""A Triton backend in Python that serves `backend: "onnxruntime"` models. `install-triton` puts it in place."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self._inputs, self._outputs = ([tensor["name"] for tensor in config[role]] for role in ("input", "output"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        graph = Path(triton.get_model_dir()) / "model.onnx"
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def execute(self, requests: list[Any]) -> list[Any]:
        """Runs the requests that Triton batched as one, and splits the result."""
        parts = {
            name: [triton.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            for name in self._inputs
        }
        outputs = self._session.run(self._outputs, {name: np.concatenate(arrays) for name, arrays in parts.items()})
        cuts = np.cumsum([len(array) for array in parts[self._inputs[0]]])[:-1]
        return [
            triton.InferenceResponse([triton.Tensor(*pair) for pair in zip(self._outputs, arrays, strict=True)])
            for arrays in zip(*(np.split(output, cuts) for output in outputs), strict=True)
        ]
