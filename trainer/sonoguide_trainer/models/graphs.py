"""Turns a network into an ONNX graph that takes any batch size, and runs such a graph."""

import logging
import math
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx.helper import make_node, make_tensor_value_info
from torch import Tensor, nn

from sonoguide.arrays import Floats, Pixels
from sonoguide.engines.echo import ECHO, stride
from sonoguide.engines.onnx import OnnxModel
from sonoguide.imaging.frames import Size

# The newest that the ONNX Runtime in Triton 24.10 reads are opset 21 and IR 10.
_OPSET = 18
_IR_VERSION = 10
_EXAMPLE_BATCH = 3


class FrameModel:
    """An exported image model on single frames. Heads learn from the very features that they will be served."""

    def __init__(self, graph: bytes) -> None:
        self._model = OnnxModel(graph, threads=torch.get_num_threads())

    def __call__(self, frame: Pixels) -> Floats:
        (output,) = self._model({"frame": frame[None]}).values()
        return output[0]


def to_onnx(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str]) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch = torch.export.Dim("batch")
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=[{0: batch}] * len(inputs),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    model.ir_version = _IR_VERSION
    # The exporter records stack traces, with the paths of the machine that trained.
    graph = model.graph
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    add_echo(graph)
    return model.SerializeToString()


def add_echo(graph: onnx.GraphProto) -> None:
    """Gives the graph the output that `sonoguide.engines.echo` checks."""
    parts = []
    width = 0
    for source in sorted([*graph.input, *graph.output], key=lambda each: each.name):
        size = math.prod(dim.dim_value for dim in source.type.tensor_type.shape.dim[1:])
        places = np.arange(0, size, stride(size))
        flat, indices, sampled, part = (f"{ECHO}_{source.name}_{step}" for step in range(4))
        graph.initializer.append(onnx.numpy_helper.from_array(places, indices))
        graph.node.append(make_node("Flatten", [source.name], [flat]))
        graph.node.append(make_node("Gather", [flat, indices], [sampled], axis=1))
        graph.node.append(make_node("Cast", [sampled], [part], to=onnx.TensorProto.FLOAT))
        parts.append(part)
        width += len(places)
    graph.node.append(make_node("Concat", parts, [ECHO], axis=1))
    graph.output.append(make_tensor_value_info(ECHO, onnx.TensorProto.FLOAT, ["batch", width]))


def blank_frames(size: Size) -> Tensor:
    return torch.zeros(_EXAMPLE_BATCH, size.height, size.width, dtype=torch.uint8)


def zeros(*shape: int) -> Tensor:
    return torch.zeros(_EXAMPLE_BATCH, *shape)
