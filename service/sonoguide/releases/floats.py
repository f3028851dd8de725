"""Converts an 8-bit graph to floats for a GPU, where ONNX Runtime has no 8-bit convolution."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sonoguide.errors import InvalidInput

if TYPE_CHECKING:
    from onnx import NodeProto

FLOAT_GRAPH = "floats.onnx"  # it lies beside the graph that it was made from

_Constants = dict[str, NDArray[Any]]


def in_floats(graph: bytes) -> bytes:
    """Returns the graph in floats. It still rounds each activation, as the later models learnt to expect.

    No `QuantizeLinear` may stay: around one, ONNX Runtime would quantise the weights again, and more coarsely.
    """
    try:
        import onnx
    except ImportError:
        raise InvalidInput("bad_setting", "Graphs for a GPU need the onnx package. Install `sonoguide[gpu]`.") from None

    model = onnx.load_from_string(graph)
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    nodes = [new for node in model.graph.node for new in _replacements(node, constants)]
    used = {name for node in nodes for name in node.input}
    tensors = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items() if name in used]
    model.graph.CopyFrom(
        onnx.helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output, tensors)
    )
    return model.SerializeToString()


def _replacements(node: "NodeProto", constants: _Constants) -> list["NodeProto"]:
    """Returns the float nodes that do this node's work, and adds the constants that they read."""
    from onnx.helper import make_node

    if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
        return [node]
    (source, scale, zero_point), (result,) = node.input, node.output
    zero = constants[zero_point]
    if source in constants:  # a weight, with a scale for each output channel
        constants[result] = ((constants[source].T.astype(np.float32) - zero) * constants[scale]).T.astype(np.float32)
        return []
    if node.op_type == "DequantizeLinear":
        return [make_node("Mul", [source, scale], [result])]
    # The levels are counted from the zero point. Clipping them also does the work of a ReLU that was folded in.
    low, high, scaled, rounded = (f"{result}/{part}" for part in ("low", "high", "scaled", "rounded"))
    levels = np.iinfo(zero.dtype)
    constants[low], constants[high] = (np.array(end - zero.item(), np.float32) for end in (levels.min, levels.max))
    return [
        make_node("Div", [source, scale], [scaled]),
        make_node("Round", [scaled], [rounded]),
        make_node("Clip", [rounded, low, high], [result]),
    ]
