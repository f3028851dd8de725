"""The one network that looks at every frame. Everything downstream reads its compact features."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sonoguide.phantom import PROBE_DEPTH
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
FEATURES = 269  # those that guidance and skill read
TEXTURE = slice(FEATURES, None)  # earlier layers' statistics, which keep what the training tasks had no use for
POSE_UNIT_DEG = 10.0
MAP_STRIDE = 8
_LANDMARKS_GONE_DEG = 9  # as in the training volumes
_FIT_RADII = (0.26, 0.19)


class Encoding(NamedTuple):
    features: Tensor
    # The rest only shapes the features during training.
    pooled_pose: Tensor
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

    def fault_reader(self) -> dict[str, Tensor]:
        """The weights of a linear layer from the appearance to each fault's severity."""
        return {name: weights[-len(FAULTS) :] for name, weights in self.answer.state_dict().items()}

    def forward(self, frames: Tensor) -> Encoding:
        maps = self.backbone(frames)
        appearance = self.summary(maps[-1]).mean((2, 3))
        pooled, planes, targets, faults = self.answer(self.dropout(appearance)).split(self._answers, dim=1)
        masks, heat, coordinates = self.decoder(maps[-3:]).split((len(LANDMARKS), 3, 2), dim=1)
        heatmaps = heat.flatten(2).log_softmax(2)
        points = (2 * heatmaps).softmax(2) @ cell_centres(heat)  # squared, so that a weak second peak hardly pulls
        visibility = masks.amax((2, 3)).sigmoid()
        pose = _fitted_pose(coordinates, points[:, 0].detach())
        features = torch.cat([appearance, pose, pooled[:, 2:], points.flatten(1), visibility, *_texture(maps)], dim=1)
        return Encoding(features, pooled[:, :2], planes, targets, faults, masks, heatmaps, coordinates)


def _texture(maps: list[Tensor]) -> list[Tensor]:
    """The mean over the image's centre, then the mean and the spread over all of it."""
    middle = maps[-2]
    mean = middle.mean((2, 3), keepdim=True)
    rows, columns = (slice(length // 3, length - length // 3) for length in middle.shape[2:])
    spread = ((middle - mean).square().mean((2, 3)) + 1e-6).sqrt()
    return [middle[:, :, rows, columns].mean((2, 3)), mean.flatten(1), spread]


def _fitted_pose(coordinates: Tensor, centre: Tensor) -> Tensor:
    """The line through the cells' heights, from front to back.

    Many local judgements carry over to an unseen fetus better than one judgement of the whole image.
    """
    apart = ((cell_centres(coordinates) - centre[:, None]) / centre.new_tensor(_FIT_RADII)).square().sum(-1)
    weights = (-apart.square()).softmax(1)
    along, height = coordinates.flatten(2).unbind(1)
    along = along - (weights * along).sum(1, keepdim=True)
    slope = (weights * along * height).sum(1) / ((weights * along.square()).sum(1) + 0.01)
    return torch.stack([(weights * height).sum(1) / PROBE_DEPTH, slope], dim=1) / math.radians(POSE_UNIT_DEG)


class ServedEncoder(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, frame: Tensor) -> Tensor:
        features = self.encoder(frame).features
        return torch.cat([features[:, : POSE.start], _plausible_pose(features), features[:, POSE.stop :]], dim=1)


def _plausible_pose(features: Tensor) -> Tensor:
    """A head that shows neither landmark is not on the plane, whatever the heights say.

    Landmarks are learnt from hundreds of patients and heights from four. What the pose leaves unexplained is taken to
    lie above the plane, where a head has the fewest features.
    """
    pose, (head, csp, ventricle) = features[:, POSE], features[:, VISIBILITY].unbind(1)
    least = head * ((0.8 - torch.maximum(csp, ventricle)) / 0.5).clamp(0, 1) * _LANDMARKS_GONE_DEG / POSE_UNIT_DEG
    unexplained = (least - pose.square().sum(1).sqrt()).relu()
    return torch.stack([pose[:, 0] - unexplained, pose[:, 1]], dim=1)
