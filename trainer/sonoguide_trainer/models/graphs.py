"""Exports networks as ONNX graphs that take any batch size, combines such graphs, and runs them."""

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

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
    """Runs an exported image model on single frames, so that later stages learn from exactly what is served."""

    def __init__(self, graph: bytes) -> None:
        self._model = OnnxModel(graph, threads=torch.get_num_threads())

    def __call__(self, frame: Pixels) -> Floats:
        output, *_ = self._model({"frame": frame[None]}).values()
        return output[0]


def to_onnx(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str]) -> bytes:
    """Exports a module as a release's graph, which takes any batch size and has an echo."""
    model = exported_model(module, inputs, outputs, {0: torch.export.Dim("batch")})
    add_echo(model.graph)
    return model.SerializeToString()


def exported_model(
    module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], dynamic_axes: Mapping[int, Any]
) -> onnx.ModelProto:
    """Exports a module, given example `inputs`, the names of its `outputs`, and the input axes whose size may vary."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=[dynamic_axes] * len(inputs),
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
    return model


def combined(graphs: Sequence[bytes]) -> bytes:
    """Returns one graph that runs them all. An input takes an earlier graph's output of the same name, if any."""
    models = [onnx.load_from_string(graph) for graph in graphs]
    merged = onnx.GraphProto(name="combined")
    for number, graph in enumerate(model.graph for model in models):
        known = {each.name for each in (*merged.input, *merged.output)}
        merged.input.extend(each for each in graph.input if each.name not in known)
        merged.output.extend(each for each in graph.output if each.name != ECHO)
        shared = {"", *(each.name for each in (*graph.input, *graph.output))}
        for tensor in (tensor for tensor in graph.initializer if not tensor.name.startswith(ECHO)):
            tensor.name = tensor.name if tensor.name in shared else f"{number}/{tensor.name}"
            merged.initializer.append(tensor)
        for node in (node for node in graph.node if not node.output[0].startswith(ECHO)):
            node.name = f"{number}/{node.name}"
            for names in (node.input, node.output):
                names[:] = [name if name in shared else f"{number}/{name}" for name in names]
            merged.node.append(node)
    add_echo(merged)
    return onnx.helper.make_model(
        merged, opset_imports=models[0].opset_import, ir_version=_IR_VERSION
    ).SerializeToString()


def add_echo(graph: onnx.GraphProto) -> None:
    """Adds the output that `sonoguide.engines.echo` checks: a sample of the graph's inputs and outputs."""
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
    """Returns a batch of black frames, as an example input for exporting."""
    return torch.zeros(_EXAMPLE_BATCH, size.height, size.width, dtype=torch.uint8)


def zeros(*shape: int) -> Tensor:
    """Returns a batch of zeros, as an example input for exporting."""
    return torch.zeros(_EXAMPLE_BATCH, *shape)
