"""The small networks over the encoder's features, and the landmark segmenter."""

import torch
from torch import Tensor, nn

from sonoguide.vocabulary import LANDMARKS
from sonoguide_trainer.networks.encoder import FEATURES
from sonoguide_trainer.networks.layers import Backbone, Decoder, upsampled


class Head(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.BatchNorm1d(FEATURES), nn.Dropout(0.15), nn.Linear(FEATURES, 96), nn.ReLU(), nn.Linear(96, outputs)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)


class Classifier(nn.Module):
    temperature: Tensor

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.head = Head(labels)
        self.register_buffer("temperature", torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        return (self.head(features) / self.temperature).softmax(1)


class Segmenter(nn.Module):
    """Starts from a copy of the encoder's backbone. It runs only on request, so it can afford finer detail."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.decoder = Decoder(backbone.channels[-4:], (24, 40, 64, 96), len(LANDMARKS))
        self.decoder.output.bias = nn.Parameter(torch.tensor([-1.0, -4.0, -4.0]))

    def forward(self, frame: Tensor) -> Tensor:
        """Logits at the frame's size."""
        return upsampled(self.decoder(self.backbone(frame)[-4:]), frame.shape[-2:])
