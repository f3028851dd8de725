"""The encoder's network, which turns a frame into the compact features that the other step models read."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from sonoguide.releases.contract import POSE_UNIT_DEG, FeatureName, Layout
from sonoguide.simulation.phantom import PROBE_DEPTH
from sonoguide.step.faults import MOMENTS
from sonoguide_trainer.labels import FAULTS, LANDMARKS, OUTLINES, PLANES, SCORED_PLANES, TARGETS, standard_layers
from sonoguide_trainer.models.layers import Backbone, Decoder, FeatureMaps, cell_centres, pointwise
from sonoguide_trainer.recipe import EncoderRecipe

MAP_STRIDE = 8
# The log odds that the frame is upside down, that the fetus is too young to have its inner landmarks, and that the
# frame is a screen of Doppler, M-mode or a 3D rendering.
FLAGS: tuple[FeatureName, ...] = ("upside_down", "early", "other_mode")

APPEARANCE_WIDTH = 256
_LANDMARKS_GONE_DEG = 9  # the angle at which the training volumes' landmarks leave the image
_CLEARLY_BELOW_DEG = 3
_FIT_RADII = (0.26, 0.19)
_GREY_LEVELS = (0.02, 0.08, 0.16, 0.3, 0.5, 0.7, 0.92)


class Encoding(NamedTuple):
    """The encoder's outputs. Only `features` is served; the others exist to train it."""

    features: Float[Tensor, "batch features"]
    # The other outputs are used only in training.
    pooled_pose: Float[Tensor, "batch 2"]
    planes: Float[Tensor, "batch planes"]
    targets: Float[Tensor, "batch targets_and_none"]  # which target's imagery this is
    masks: Float[Tensor, "batch landmarks cell_rows cell_columns"]
    heatmaps: Float[Tensor, "batch 3 cells"]  # log probabilities, for each of the points
    coordinates: Float[Tensor, "batch 2 cell_rows cell_columns"]  # each cell's x and y in the anatomy frame


class Encoder(nn.Module):
    """A pretrained backbone, with small heads for the plane, pose, landmarks and faults."""

    def __init__(self, recipe: EncoderRecipe) -> None:
        super().__init__()
        self.backbone = Backbone(recipe.backbone, pretrained=recipe.pretrained, frozen_stages=recipe.frozen_stages)
        channels = self.backbone.channels
        self.summary = pointwise(channels[-1], APPEARANCE_WIDTH)
        self.decoder = Decoder(channels[-3:], (48, 64, 96), len(LANDMARKS) + 3 + 2)
        self.dropout = nn.Dropout(0.1)
        self._answers = (4, len(PLANES), len(TARGETS) + 1, *[1] * len(FLAGS))
        self.answer = nn.Linear(APPEARANCE_WIDTH, sum(self._answers))
        fault_inputs = APPEARANCE_WIDTH + 2 * channels[1] + 2 * len(_GREY_LEVELS)
        self.faults = nn.Sequential(
            nn.BatchNorm1d(fault_inputs), nn.Linear(fault_inputs, 64), nn.ReLU(), nn.Linear(64, len(FAULTS))
        )
        # Positions are x and y from −0.5 to 0.5, and angles are in POSE_UNIT_DEG.
        widths: dict[FeatureName, int] = {
            "appearance": APPEARANCE_WIDTH,
            "pose": 2,  # elevation and nod, which read the same however the fetus lies
            "facing": 2,  # the direction from front to back in the image
            "points": 6,  # the anatomy's centre, and the two places where an expert looks
            "visibility": len(LANDMARKS),  # each mask's highest probability
            "texture": 3 * channels[-2],  # an earlier layer's statistics keep what the training tasks had no use for
            "faults": len(FAULTS),
            "outlines": MOMENTS * len(TARGETS),
            **dict.fromkeys(FLAGS, 1),
        }
        self.layout = Layout(
            features=Layout.packed(widths),
            targets=TARGETS,
            landmarks=LANDMARKS,
            scored_planes=tuple(SCORED_PLANES),
            faults=FAULTS,
            checked_planes=PLANES,
        )

    def forward(self, frames: UInt8[Tensor, "batch rows columns"]) -> Encoding:
        """Returns the features of some frames, and the outputs that only training uses."""
        maps = self.backbone(frames)
        appearance = self.summary(maps[-1]).mean((2, 3))
        pooled, planes, targets, *flags = self.answer(self.dropout(appearance)).split(self._answers, dim=1)
        masks, heat, coordinates = self.decoder(maps[-3:]).split((len(LANDMARKS), 3, 2), dim=1)
        heatmaps = heat.flatten(2).log_softmax(2)
        points = (2 * heatmaps).softmax(2) @ cell_centres(heat)  # squaring the heatmap weakens a second peak
        parts: dict[FeatureName, Tensor] = {
            "appearance": appearance,
            "pose": _fitted_pose(coordinates, points[:, 0].detach()),
            "facing": pooled[:, 2:],
            "points": points.flatten(1),
            "visibility": masks.amax((2, 3)).sigmoid(),
            "texture": _texture(maps[-2]),
            "faults": self.faults(torch.cat([appearance, *_mean_and_spread(maps[1]), _grey_shares(frames)], dim=1)),
            "outlines": _moments(masks[:, OUTLINES].detach()).flatten(1),
            **dict(zip(FLAGS, flags, strict=True)),
        }
        features = torch.cat([parts[name] for name in self.layout.features], dim=1)
        return Encoding(features, pooled[:, :2], planes, targets, masks, heatmaps, coordinates)


def _mean_and_spread(maps: FeatureMaps) -> list[Tensor]:
    mean = maps.mean((2, 3), keepdim=True)
    return [mean.flatten(1), ((maps - mean).square().mean((2, 3)) + 1e-6).sqrt()]


def _texture(maps: FeatureMaps) -> Float[Tensor, "batch texture"]:
    """Returns each channel's mean over the image's centre, and its mean and spread over the whole image."""
    rows, columns = (slice(length // 3, length - length // 3) for length in maps.shape[2:])
    return torch.cat([maps[:, :, rows, columns].mean((2, 3)), *_mean_and_spread(maps)], dim=1)


def _grey_shares(frames: UInt8[Tensor, "batch rows columns"]) -> Float[Tensor, "batch greys"]:
    """Returns how much of the image, and of its middle, is above each grey level. The backbone cannot see gain."""
    sample = frames[:, None, ::4, ::4].float() / 255
    above = ((sample - sample.new_tensor(_GREY_LEVELS)[:, None, None]) * 50 + 0.5).clamp(0, 1)
    rows, columns = (slice(length // 5, length - length // 5) for length in above.shape[2:])
    return (torch.cat([above.mean((2, 3)), above[:, :, rows, columns].mean((2, 3))], dim=1) + 1e-3).sqrt()


def _moments(masks: FeatureMaps) -> Float[Tensor, "batch channels 5"]:
    """Returns each mask's centre, and its second moments about that centre."""
    weights = (masks.sigmoid().flatten(2) - 0.2).relu().square() + 1e-6
    x, y = cell_centres(masks).unbind(1)
    means = weights @ torch.stack([x, y, x * x, x * y, y * y], dim=1) / weights.sum(2, keepdim=True)
    x, y, xx, xy, yy = means.unbind(2)
    return torch.stack([x, y, xx - x * x, xy - x * y, yy - y * y], dim=2)


def _fitted_pose(coordinates: FeatureMaps, centre: Float[Tensor, "batch 2"]) -> Float[Tensor, "batch 2"]:
    """Returns the elevation and nod of the line that best fits the cells' heights, from front to back.

    Many local estimates carry over to an unseen fetus better than one estimate from the whole image.
    """
    apart = ((cell_centres(coordinates) - centre[:, None]) / centre.new_tensor(_FIT_RADII)).square().sum(-1)
    weights = (-apart.square()).softmax(1)
    along, height = coordinates.flatten(2).unbind(1)
    along = along - (weights * along).sum(1, keepdim=True)
    slope = (weights * along * height).sum(1) / ((weights * along.square()).sum(1) + 0.01)
    return torch.stack([(weights * height).sum(1) / PROBE_DEPTH, slope], dim=1) / math.radians(POSE_UNIT_DEG)


class ServedEncoder(nn.Module):
    """The encoder as it is exported."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, frame: UInt8[Tensor, "batch rows columns"]) -> Float[Tensor, "batch features"]:
        """Returns the features, with the pose corrected by `plausible_pose`."""
        layout = self.encoder.layout
        features = self.encoder(frame).features
        pose = plausible_pose(features[:, layout["pose"]], features[:, layout["visibility"]])
        return torch.cat([features[:, : layout["pose"].start], pose, features[:, layout["pose"].stop :]], dim=1)


def plausible_pose(
    pose: Float[Tensor, "batch 2"], visibility: Float[Tensor, "batch landmarks"]
) -> Float[Tensor, "batch 2"]:
    """Moves the pose away from the plane if an anatomy shows none of its inner landmarks.

    The landmarks are learnt from hundreds of patients and the pose from four, so the landmarks are trusted more. The
    missing distance is put above the plane, where a head has the fewest features, unless the pose is clearly below it.
    """
    min_distance = torch.zeros_like(pose[:, 0])
    for outline, *inner in map(standard_layers, TARGETS):
        if len(inner) > 1:
            landmarks_missing = visibility[:, outline] * ((0.8 - visibility[:, inner].amax(1)) / 0.5).clamp(0, 1)
            min_distance = torch.maximum(min_distance, landmarks_missing * _LANDMARKS_GONE_DEG / POSE_UNIT_DEG)
    unexplained = (min_distance - pose.square().sum(1).sqrt()).relu()
    side = (pose[:, 0] * POSE_UNIT_DEG - _CLEARLY_BELOW_DEG).clamp(-1, 1)
    return torch.stack([pose[:, 0] + side * unexplained, pose[:, 1]], dim=1)
