"""Converts a graph's convolutions to 8 bits, which a CPU runs in about half the time."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import Tensor, nn
from torch.nn.utils import parametrize

from sonoguide.arrays import Pixels
from sonoguide.engines import Tensors

CALIBRATION_FRAMES = 300

_WEIGHT_LEVELS = 64  # the levels on each side of zero, with `reduce_range`


class _Frames(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, frames: Iterable[Pixels]) -> None:
        self._frames = iter(frames)

    def get_next(self) -> Tensors | None:
        return next(({"frame": frame[None]} for frame in self._frames), None)


class _Rounding(nn.Module):
    """Rounds a weight.

    Each output channel has its own scale, so the rounding still holds once BatchNorm is folded in.
    """

    def forward(self, weight: Tensor) -> Tensor:
        exact = weight.detach()
        step = exact.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / _WEIGHT_LEVELS
        return weight + ((exact / step).round() * step - exact)


@contextmanager
def rounded_weights(network: nn.Module) -> Iterator[None]:
    """Rounds the convolutions' weights as they will be served, while the network trains. It keeps the rounded ones."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    for layer in layers:
        parametrize.register_parametrization(layer, "weight", _Rounding())
    yield
    for layer in layers:
        parametrize.remove_parametrizations(layer, "weight")


def quantised(graph: bytes, frames: Iterable[Pixels]) -> bytes:
    """Returns the graph in 8 bits. The range of each activation is measured on `frames`."""
    model = onnx.load_from_string(graph)
    with tempfile.TemporaryDirectory() as folder:
        logging.disable(logging.WARNING)  # its advice is for graphs that the exporter has not simplified
        try:
            quantize_static(
                model,
                path := Path(folder, "model.onnx"),
                _Frames(frames),
                op_types_to_quantize=["Conv", "Add", "Relu", "Clip"],
                nodes_to_quantize=list(_convolutional(model.graph)),
                per_channel=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                reduce_range=True,  # without VNNI, a processor's sums of full-range products saturate
            )
        finally:
            logging.disable(logging.NOTSET)
        return path.read_bytes()


def _convolutional(graph: onnx.GraphProto) -> Iterator[str]:
    """Yields the names of the nodes to quantise: the convolutions, their activations and their residual sums.

    The first convolution is left out, because it reads one channel and is slower in 8 bits. The last is left out,
    because its channels have very different ranges.
    """
    _, *convolutions, _ = (node.name for node in graph.node if node.op_type == "Conv")
    made: set[str] = set()
    for node in graph.node:
        reads = node.input if node.op_type == "Add" else node.input[:1]
        if node.name in convolutions or (node.op_type in ("Add", "Relu", "Clip") and made.issuperset(reads)):
            made.update(node.output)
            yield node.name
