"""A Triton backend in Python that serves `backend: "onnxruntime"` models. `install-triton` puts it in place."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self._inputs = [tensor["name"] for tensor in config["input"]]
        self._outputs = [tensor["name"] for tensor in config["output"]]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = _threads(config)
        graph = Path(triton.get_model_dir()) / (config.get("default_model_filename") or "model.onnx")
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        triton.Logger.log_info(f"Graph of {config['name']}: {graph.name}")
        threads = self._session.get_session_options().intra_op_num_threads or "one for each core"
        triton.Logger.log_info(f"Threads of {config['name']}: {threads}")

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


def _threads(config: dict[str, Any]) -> int:
    """As the real backend: a global pool overrides the model's count, and 0, the default, is one for each core."""
    command = Path(f"/proc/{os.getppid()}/cmdline").read_text()  # Triton hands a Python backend none of its flags
    flags = dict(re.findall(r"--backend-config[=\0]onnxruntime,([\w-]+)=(\w+)", command))
    if flags.get("enable-global-threadpool", "0").lower() in ("1", "true", "on"):
        return int(flags.get("intra_op_thread_count", 0))
    return int(config.get("parameters", {}).get("intra_op_thread_count", {}).get("string_value", 0))
