"""The segmenter's network, which gives a mask for each landmark and a second opinion on the plane."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from sonoguide.imaging.frames import Size
from sonoguide_trainer.labels import SHAPES
from sonoguide_trainer.models.graphs import blank_frames, to_onnx
from sonoguide_trainer.models.layers import Backbone, Decoder, FeatureMaps, Frames, pointwise, take_over, upsampled

MaskLogits = Float[Tensor, "batch landmarks rows columns"]
PlaneLogits = Float[Tensor, "batch planes"]

_OPINION_WIDTH = 192


class Opinion(nn.Module):
    """Names the plane from the two coarsest feature maps."""

    def __init__(self, channels: Sequence[int], planes: int) -> None:
        super().__init__()
        self.summaries = nn.ModuleList(pointwise(width, _OPINION_WIDTH) for width in channels)
        self.answer = nn.Sequential(nn.Dropout(0.2), nn.Linear(2 * _OPINION_WIDTH * len(channels), planes))

    def forward(self, maps: Sequence[FeatureMaps]) -> PlaneLogits:
        """Returns each plane's logit. It reads each channel's peak too, since one kidney or a second bone decides."""
        summaries = [summary(each) for summary, each in zip(self.summaries, maps, strict=True)]
        return self.answer(torch.cat([pool for x in summaries for pool in (x.mean((2, 3)), x.amax((2, 3)) / 4)], dim=1))


class Segmenter(nn.Module):
    """A copy of the encoder's backbone with a finer decoder. It runs on few frames, so it can afford the detail."""

    def __init__(self, backbone: Backbone, landmarks: Sequence[str], planes: Sequence[str] = ()) -> None:
        super().__init__()
        self._rows = {"decoder.output": tuple(landmarks), "opinion.answer.1": tuple(planes)}
        self.backbone = backbone
        self.decoder = Decoder(backbone.channels[-4:], (24, 40, 64, 96), len(landmarks))
        self.decoder.output.bias = nn.Parameter(prior_logits(landmarks))
        self.opinion = Opinion(backbone.channels[-2:], len(planes)) if planes else None

    def forward(self, frame: Frames) -> MaskLogits:
        """Returns the masks' logits, at the frame's size."""
        return upsampled(self.decoder(self.backbone(frame)[-4:]), frame.shape[-2:])

    def start_from(self, earlier: "Segmenter") -> None:
        """Takes over an earlier segmenter's weights. A landmark or a plane that it lacked keeps its own."""
        take_over(self, self._rows, earlier.state_dict(), earlier._rows)


class WithOpinion(nn.Module):
    """Runs a segmenter for both of its outputs."""

    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__()
        self.segmenter = segmenter

    def forward(self, frame: Frames) -> tuple[MaskLogits, PlaneLogits]:
        """Returns the logits of the masks and of the planes."""
        segmenter = self.segmenter
        assert segmenter.opinion is not None
        maps = segmenter.backbone(frame)
        planes = segmenter.opinion(maps[-2:])  # first, since the graph's last convolution is the one kept in floats
        return upsampled(segmenter.decoder(maps[-4:]), frame.shape[-2:]), planes


class _Served(WithOpinion):
    def forward(self, frame: Frames) -> tuple[MaskLogits, PlaneLogits]:
        masks, planes = super().forward(frame)
        return masks.sigmoid(), planes.softmax(1)


def prior_logits(landmarks: Sequence[str]) -> Float[Tensor, " landmarks"]:
    """Returns starting biases for an output layer, from roughly how much of an image each landmark covers."""
    return torch.tensor([-2.0 if SHAPES[name] == "ellipse" else -4.0 for name in landmarks])


def export_segmenter(segmenter: nn.Module, size: Size) -> bytes:
    """Exports a segmenter as a graph that gives probabilities."""
    if isinstance(segmenter, Segmenter) and segmenter.opinion is not None:
        return to_onnx(_Served(segmenter), {"frame": blank_frames(size)}, ["masks", "planes"])
    return to_onnx(nn.Sequential(segmenter, nn.Sigmoid()), {"frame": blank_frames(size)}, ["masks"])
