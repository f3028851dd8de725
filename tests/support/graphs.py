"""Tiny ONNX graphs that keep a signature."""

import numpy as np
from onnx import helper, load_from_string, numpy_helper


def constant_graph(signature, value=0.25, **outputs):
    """Every output is `value`, unless it is named, for a batch of one."""

    def ends(tensors):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), ["batch", *x.shape])
            for name, x in tensors.items()
        ]

    nodes = [
        helper.make_node(
            "Constant",
            [],
            [name],
            value=numpy_helper.from_array(np.full((1, *x.shape), outputs.get(name, value), "f4")),
        )
        for name, x in signature.outputs.items()
    ]
    graph = helper.make_graph(nodes, "constant", ends(signature.inputs), ends(signature.outputs))
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()


def assert_cannot_saturate(graph):
    """Without VNNI, a processor adds two 8-bit products in 16 bits."""
    tensors = load_from_string(graph).graph.initializer
    weights = [numpy_helper.to_array(x) for x in tensors if x.data_type == x.INT8 and len(x.dims) == 4]
    assert len(weights) > 10
    assert 2 * 255 * max(int(abs(each.astype(int)).max()) for each in weights) < 2**15
