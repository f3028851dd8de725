"""Reads a network's weights back from its exported graph, so that it can be trained further."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from sonoguide_trainer.models.layers import FeatureMaps, Frames


def weights_of(graph: bytes) -> dict[str, Tensor]:
    """Returns a graph's constants by name. One that is stored in 8 bits is returned as floats, under its first name."""
    stored = {x.name: torch.tensor(numpy_helper.to_array(x)) for x in onnx.load_from_string(graph).graph.initializer}
    weights = dict(stored)
    for name, levels in stored.items():
        if (original := name.removesuffix("_quantized")) != name:
            scale = stored[f"{name}_scale" if f"{name}_scale" in stored else f"{original}_scale"]
            weights[original] = (levels.movedim(0, -1) * scale).movedim(-1, 0)
    return weights


@torch.no_grad()
def unfold_batch_norms(network: nn.Module, folded: Mapping[str, Tensor], frames: Frames) -> None:
    """Loads each convolution into which the export folded a BatchNorm, and splits it in two again.

    The pair computes what the `folded` convolution does, and its statistics are those of `frames`.
    """
    layers = [(name, layer) for name, layer in network.named_modules() if list(layer.parameters(False))]
    hooks = []
    for (name, convolution), (_, norm) in pairwise(layers):
        if isinstance(norm, nn.BatchNorm2d):
            assert isinstance(convolution, nn.Conv2d)
            weight = folded[f"{name}.weight"]
            # Before a BatchNorm, a weight's size only sets how fast it learns. So it gets the layer's usual size back.
            scale = weight.flatten(1).norm(dim=1).clamp(min=1e-6) / convolution.weight.flatten(1).norm(dim=1).median()
            convolution.weight.copy_(weight / scale[:, None, None, None])
            hooks.append(norm.register_forward_pre_hook(partial(_fit, scale, folded[f"{name}.weight_bias"])))
    network.eval()(frames)
    for hook in hooks:
        hook.remove()


def _fit(scale: Tensor, bias: Tensor, norm: nn.BatchNorm2d, inputs: tuple[FeatureMaps]) -> None:
    """Gives a BatchNorm the statistics of its input, and the weights with which it computes `scale * x + bias`."""
    norm.running_var, norm.running_mean = torch.var_mean(inputs[0], (0, 2, 3))
    norm.weight.copy_(scale * (norm.running_var + norm.eps).sqrt())
    norm.bias.copy_(bias + scale * norm.running_mean)
