"""The one network that looks at every frame. Everything downstream reads its compact features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sonoguide.vocabulary import LANDMARKS, PLANES, TARGETS
from sonoguide_trainer.data.faults import FAULTS
from sonoguide_trainer.networks.layers import Backbone, Decoder, cell_centres, pointwise
from sonoguide_trainer.recipe import EncoderRecipe

# The layout of the features. Positions are x and y from −0.5 to 0.5; angles are in POSE_UNIT_DEG.
APPEARANCE = slice(0, 256)
POSE = slice(256, 258)  # elevation and nod, which read the same however the fetus lies
FACING = slice(258, 260)  # the direction from front to back in the image
POINTS = slice(260, 266)  # the anatomy's centre and its two landmarks
VISIBILITY = slice(266, 269)  # each mask's highest probability
FEATURES = 269
POSE_UNIT_DEG = 10.0
MAP_STRIDE = 8


class Encoding(NamedTuple):
    features: Tensor
    # The rest only shapes the features during training.
    planes: Tensor
    targets: Tensor  # which target's imagery this is, or none
    faults: Tensor
    masks: Tensor
    heatmaps: Tensor  # log probabilities over the flattened map, for each of POINTS
    coordinates: Tensor  # each cell's x and y in the anatomy frame


class Encoder(nn.Module):
    def __init__(self, recipe: EncoderRecipe) -> None:
        super().__init__()
        self.backbone = Backbone(recipe.backbone, pretrained=recipe.pretrained, frozen_stages=recipe.frozen_stages)
        self.summary = pointwise(self.backbone.channels[-1], APPEARANCE.stop)
        self.decoder = Decoder(self.backbone.channels[-3:], (48, 64, 96), len(LANDMARKS) + 3 + 2)
        self.dropout = nn.Dropout(0.1)
        self._answers = (4, len(PLANES), len(TARGETS) + 1, len(FAULTS))
        self.answer = nn.Linear(APPEARANCE.stop, sum(self._answers))

    def forward(self, frames: Tensor) -> Encoding:
        maps = self.backbone(frames)
        appearance = self.summary(maps[-1]).mean((2, 3))
        pose, planes, targets, faults = self.answer(self.dropout(appearance)).split(self._answers, dim=1)
        masks, heat, coordinates = self.decoder(maps[-3:]).split((len(LANDMARKS), 3, 2), dim=1)
        heatmaps = heat.flatten(2).log_softmax(2)
        points = (2 * heatmaps).softmax(2) @ cell_centres(heat)  # squared, so that a weak second peak hardly pulls
        visibility = masks.amax((2, 3)).sigmoid()
        features = torch.cat([appearance, pose, points.flatten(1), visibility], dim=1)
        return Encoding(features, planes, targets, faults, masks, heatmaps, coordinates)


class ServedEncoder(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, frame: Tensor) -> Tensor:
        return self.encoder(frame).features
