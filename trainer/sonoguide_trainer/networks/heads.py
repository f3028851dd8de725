"""The served skill head and landmark segmenter."""

import torch
from torch import Tensor, nn

from sonoguide.vocabulary import LANDMARKS
from sonoguide_trainer.data.faults import FAULTS
from sonoguide_trainer.networks.encoder import APPEARANCE, FEATURES, VISIBILITY
from sonoguide_trainer.networks.layers import Backbone, Decoder, upsampled


class SkillHead(nn.Module):
    """The Dice that the segmenter can be expected to reach on a frame, for each landmark.

    Of the appearance it reads only the faults. Few patients teach skill, and it would learn their scanners by heart.
    """

    def __init__(self) -> None:
        super().__init__()
        width = len(FAULTS) + FEATURES - APPEARANCE.stop
        self.faults = nn.Linear(APPEARANCE.stop, len(FAULTS)).requires_grad_(False)  # a copy of the encoder's own
        self.layers = nn.Sequential(
            nn.BatchNorm1d(width), nn.Linear(width, 48), nn.ReLU(), nn.Linear(48, len(LANDMARKS)), nn.Sigmoid()
        )

    def forward(self, features: Tensor) -> Tensor:
        faults = self.faults(features[:, APPEARANCE])
        return self.layers(torch.cat([faults, features[:, APPEARANCE.stop : FEATURES]], dim=1))


class ServedSkill(nn.Module):
    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The frame's score, and how visible each landmark is."""
        return self.head(features).mean(1, keepdim=True), features[:, VISIBILITY]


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
