"""Builds a release's contract, the description of its tensors, from its graphs."""

from collections.abc import Iterable, Mapping, Sequence

import onnx

from sonoguide.anatomy import ANATOMIES, UNKNOWN
from sonoguide.releases.contract import Contract, Layout, Members, ModelName, Signature, TensorSpec


def signature_of(graph: bytes) -> Signature:
    """Returns the shapes and types of a graph's inputs and outputs."""
    ends = onnx.load_from_string(graph).graph
    return Signature(inputs=_specs(ends.input), outputs=_specs(ends.output))


def contract_of(layout: Layout, labels: Sequence[str], graphs: Mapping[ModelName, bytes]) -> Contract:
    """Returns a contract that states every shape, including those that an earlier format left open.

    The other models never learnt a plane that the first training held out. So if `add-planes` later gives a release's
    contract that label, the plane joins no anatomy and gets no second opinion.
    """
    tensors = {name: signature_of(graph) for name, graph in graphs.items()}
    (width,) = tensors["encoder"].outputs["features"].shape
    features = {name: (start, width if end is None else end) for name, (start, end) in layout.features.items()}
    members = {label for label in labels if not isinstance(layout, Contract) or layout.anatomy_of(label)}
    anatomies = {
        name: Members(
            planes=tuple(plane.label for plane in ANATOMIES[name].planes if plane.label in members),
            landmarks=tuple(mark.name for mark in ANATOMIES[name].landmarks if mark.name in layout.landmarks),
        )
        for name in layout.targets
    }
    checked = tuple(label if label in labels else UNKNOWN for label in layout.checked_planes)
    stated = {"features": features, "checked_planes": checked, "anatomies": anatomies, "tensors": tensors}
    return Contract.model_validate(vars(layout) | stated)


def _specs(tensors: Iterable[onnx.ValueInfoProto]) -> dict[str, TensorSpec]:
    return {
        tensor.name: TensorSpec(
            shape=tuple(dim.dim_value for dim in tensor.type.tensor_type.shape.dim[1:]),
            dtype=onnx.helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type).name,
        )
        for tensor in tensors
    }
