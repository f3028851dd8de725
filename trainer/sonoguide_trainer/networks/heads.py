"""The served skill head and landmark segmenter."""

import torch
from torch import Tensor, nn

from sonoguide.vocabulary import LANDMARKS
from sonoguide_trainer.networks.encoder import APPEARANCE, FEATURES
from sonoguide_trainer.networks.layers import Backbone, Decoder, upsampled


class SkillHead(nn.Module):
    """The Dice that the segmenter can be expected to reach on a frame, for each landmark."""

    def __init__(self) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(FEATURES, affine=False)
        # Few patients teach skill, and a wide view of their appearance would learn them by heart.
        self.appearance = nn.Sequential(nn.Dropout(0.4), nn.Linear(APPEARANCE.stop, 8))
        self.layers = nn.Sequential(
            nn.Linear(8 + FEATURES - APPEARANCE.stop, 48), nn.ReLU(), nn.Linear(48, len(LANDMARKS)), nn.Sigmoid()
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The frame's score, and its three parts."""
        standard = self.standardise(features[:, :FEATURES])
        parts = self.layers(
            torch.cat([self.appearance(standard[:, APPEARANCE]), standard[:, APPEARANCE.stop :]], dim=1)
        )
        return parts.mean(1, keepdim=True), parts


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
