"""Turns networks into ONNX graphs that take any batch size."""

import logging
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from sonoguide.engines.onnx import OnnxModel
from sonoguide.frames import Size
from sonoguide.vocabulary import TARGETS, Floats, Pixels
from sonoguide_trainer.networks.encoder import Encoder, ServedEncoder
from sonoguide_trainer.networks.guide import OUTPUTS, Guide
from sonoguide_trainer.networks.guidenet import STATE_SIZE
from sonoguide_trainer.networks.heads import ServedSkill
from sonoguide_trainer.networks.planes import GAZE_MAP_SIZE, Classifier

# The newest that the ONNX Runtime in Triton 24.10 reads are opset 21 and IR 10.
_OPSET, _IR_VERSION = 18, 10
_EXAMPLE_BATCH = 3


def export_encoder(encoder: Encoder, size: Size) -> bytes:
    return _export(ServedEncoder(encoder), {"frame": _frames(size)}, ["features"])


def export_classifier(classifier: Classifier, encoder_graph: bytes, size: Size) -> bytes:
    gaze = {"frame": _frames(size), "gaze_map": _zeros(*GAZE_MAP_SIZE[::-1])} if classifier.strand else {}
    return _export(classifier, {"features": _features(encoder_graph), **gaze}, ["probabilities"])


def export_skill(head: nn.Module, encoder_graph: bytes) -> bytes:
    return _export(ServedSkill(head), {"features": _features(encoder_graph)}, ["score", "visibility"])


def export_landmarks(segmenter: nn.Module, size: Size) -> bytes:
    return _export(nn.Sequential(segmenter, nn.Sigmoid()), {"frame": _frames(size)}, ["masks"])


def export_guide(guide: Guide, encoder_graph: bytes) -> bytes:
    sizes = {"target": len(TARGETS), "turn": 5, "gaze": 3, "state": STATE_SIZE}
    return _export(
        guide, {"features": _features(encoder_graph)} | {name: _zeros(size) for name, size in sizes.items()}, OUTPUTS
    )


class FrameModel:
    """An exported image model on single frames. Heads learn from the very features that they will be served."""

    def __init__(self, graph: bytes) -> None:
        self._model = OnnxModel(graph, threads=torch.get_num_threads())

    def __call__(self, frame: Pixels) -> Floats:
        (output,) = self._model({"frame": frame[None]}).values()
        return output[0]


def _export(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str]) -> bytes:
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
    return model.SerializeToString()


def _frames(size: Size) -> Tensor:
    return torch.zeros(_EXAMPLE_BATCH, size.height, size.width, dtype=torch.uint8)


def _features(encoder_graph: bytes) -> Tensor:
    return _zeros(onnx.load_from_string(encoder_graph).graph.output[0].type.tensor_type.shape.dim[1].dim_value)


def _zeros(*shape: int) -> Tensor:
    return torch.zeros(_EXAMPLE_BATCH, *shape)
