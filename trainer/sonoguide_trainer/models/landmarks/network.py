"""The segmenter's network, which gives a mask for each landmark."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from sonoguide.imaging.frames import Size
from sonoguide_trainer.labels import SHAPES
from sonoguide_trainer.models.graphs import blank_frames, to_onnx
from sonoguide_trainer.models.layers import Backbone, Decoder, Frames, upsampled


class Segmenter(nn.Module):
    """A copy of the encoder's backbone with a finer decoder. It runs only on request, so it can afford the detail."""

    def __init__(self, backbone: Backbone, landmarks: Sequence[str]) -> None:
        super().__init__()
        self.backbone = backbone
        self.decoder = Decoder(backbone.channels[-4:], (24, 40, 64, 96), len(landmarks))
        self.decoder.output.bias = nn.Parameter(prior_logits(landmarks))

    def forward(self, frame: Frames) -> Float[Tensor, "batch landmarks rows columns"]:
        """Returns the masks' logits, at the frame's size."""
        return upsampled(self.decoder(self.backbone(frame)[-4:]), frame.shape[-2:])


def prior_logits(landmarks: Sequence[str]) -> Float[Tensor, " landmarks"]:
    """Returns starting biases for an output layer, from roughly how much of an image each landmark covers."""
    return torch.tensor([-2.0 if SHAPES[name] == "ellipse" else -4.0 for name in landmarks])


def export_segmenter(segmenter: nn.Module, size: Size) -> bytes:
    """Exports a segmenter as a graph that gives probabilities."""
    return to_onnx(nn.Sequential(segmenter, nn.Sigmoid()), {"frame": blank_frames(size)}, ["masks"])
