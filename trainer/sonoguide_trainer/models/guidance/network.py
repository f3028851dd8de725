"""GuideNet's network, which predicts probe turns and gaze from one recurrent step.

A fetus mirrored across the image plane gives the same frames. So the network runs twice with shared weights: once on
the probe's turns as measured, and once on their mirror image. Each run says where the target would be, and scores how
well the image followed the turns. With no motion the two runs are identical, so the network cannot guess the side.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from sonoguide.guidance.evidence import twist_of
from sonoguide.releases.contract import POSE_UNIT_DEG, FeatureName, Layout
from sonoguide_trainer.models.guidance.gaussians import CholeskyFactor, Gaussian
from sonoguide_trainer.models.guidance.graph_gru import WIDTH, CoupledGru, Embedding, ModalityGraph
from sonoguide_trainer.recipe import GuideNetShape

_RATES = (1.0, 0.35, 0.1)  # how fast each running mean follows the pose
_FACING_RATE = 0.15
_FILTERS = len(_RATES) * 3
_STATE_PARTS = (2 * 2 * WIDTH, _FILTERS, _FILTERS, 1, 3, 1)  # hidden, pose means, turning, facing, gaze, started
STATE_SIZE = sum(_STATE_PARTS)

_PER_UNIT = math.radians(POSE_UNIT_DEG) / 2  # a quaternion's vector part for a turn of one pose unit
_ROCK_PER_WIDTH = 12.0  # pose units that move the anatomy across the whole image, at the usual zoom
_APPEARANCE_WIDTH = 12
_GEOMETRY: tuple[FeatureName, ...] = ("pose", "facing", "points", "visibility")

ScanFeatures = Float[Tensor, "batch time features"]
Targets = Float[Tensor, "batch targets"]  # one-hot
Turns = Float[Tensor, "batch time 5"]  # a quaternion, and whether it is known
Gazes = Float[Tensor, "batch time 3"]  # a position, and whether it is known
States = Float[Tensor, "batch state"]


class Policies(NamedTuple):
    """GuideNet's outputs, as batch × time × ….

    The rotations and `side` have one more dimension in front, for the two hypotheses. Both are in the real probe's
    frame.
    """

    side: Float[Tensor, "2 batch time"]  # log probabilities
    to_target: Gaussian
    next_step: Gaussian
    gaze: Gaussian
    centre_weights: Float[Tensor, "batch time centres"]  # log probabilities
    centres: Gaussian
    state: States


class GuideNet(nn.Module):
    """The recurrent network, which reads the encoder's features, the IMU and the eye tracker."""

    rates: Tensor
    mirrors: Tensor
    anchors: Tensor

    def __init__(self, shape: GuideNetShape, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.shape = shape
        self.register_buffer("rates", torch.tensor(_RATES)[:, None], persistent=False)
        self.register_buffer("mirrors", torch.tensor([[1.0, 1, 1, 1], [1, -1, 1, -1]])[:, None, None], persistent=False)
        self.register_buffer("anchors", torch.eye(3)[(torch.arange(shape.centres) + 1) % 3], persistent=False)

        self.appearance = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(layout.width("appearance"), _APPEARANCE_WIDTH), nn.Tanh()
        )
        self.image = Embedding(_APPEARANCE_WIDTH + layout.width(*_GEOMETRY) + 4 + len(layout.targets))
        self.gaze = Embedding(3 + 3 + 4 + 2)
        self.probe = Embedding(1 + 4 * _FILTERS)
        self.graph = ModalityGraph()
        self.gru = CoupledGru(pathway=shape.pathway)

        learned = shape.variance
        self.to_target_factor = CholeskyFactor([0.005, *[0.4 * _PER_UNIT] * 3], [0.003] * 4, learned=learned)
        self.next_step_factor = CholeskyFactor([0.0005, *[0.05 * _PER_UNIT] * 3], [0.001, *[3e-4] * 3], learned=learned)
        self.gaze_factor = CholeskyFactor([0.06] * 2, [0.005] * 2, learned=learned)
        self.centre_factor = CholeskyFactor([0.04] * 2, [0.015] * 2, learned=learned)
        self.probe_head = nn.Linear(WIDTH + _FILTERS, 1 + 14 + 14)
        self.gaze_head = nn.Linear(WIDTH + 6, 5 + 6 * shape.centres)
        for head in (self.probe_head, self.gaze_head):
            nn.init.normal_(head.weight, std=0.01)

    def forward(self, features: ScanFeatures, target: Targets, turn: Turns, gaze: Gazes, state: States) -> Policies:
        """Runs some steps on from `state`. A state of zeros starts a scan."""
        layout = self.layout
        turn = turn * self.shape.probe
        gaze = gaze * self.shape.gaze
        hidden, pose_means, turning, facing, last_gaze, started = state.split(_STATE_PARTS, dim=1)
        batch, steps = features.shape[:2]
        points = features[..., layout["points"]].unflatten(-1, (3, 2))
        facing = _running_mean(features[..., layout["facing"].start], facing[:, 0], started[:, 0])
        pose = single_frame_turn(features, facing, layout)

        changes, turns, pose_means, turning = self._track_changes(pose, turn, pose_means, turning, started)
        turns = turns * self.mirrors[..., None, 1:]
        # Where each running mean puts the target now, once it is corrected for the turning since.
        estimates = pose[:, :, None] - (1 - self.rates) * (changes + turns)
        agreement = (-changes * turns * 10).asinh()
        probe_inputs = [(5 * changes).asinh().expand_as(turns), (5 * turns).asinh(), agreement, estimates]
        probe_node = self.probe(
            torch.cat([turn[None, ..., 4:].expand(2, -1, -1, -1), *(x.flatten(-2) for x in probe_inputs)], dim=-1)
        )
        image_inputs = [
            self.appearance(features[..., layout["appearance"]]),
            *(features[..., layout[name]] for name in _GEOMETRY),
            pose,
            distance_deg(features, layout)[..., None] / POSE_UNIT_DEG,
            target[:, None].expand(-1, steps, -1),
        ]
        gaze_inputs, to_landmarks = _gaze_inputs(gaze, last_gaze, points[:, :, 1:])
        seen = torch.stack([self.image(torch.cat(image_inputs, dim=-1)), self.gaze(gaze_inputs)], dim=-2)
        messages = self.graph(torch.cat([seen[None].expand(2, -1, -1, -1, -1), probe_node[..., None, :]], dim=-2))

        # Strand × (hypothesis and batch) × channels.
        hidden = hidden.unflatten(1, (2, 2, WIDTH)).permute(1, 2, 0, 3).flatten(1, 2)
        history = []
        for message in messages.flatten(0, 1).permute(1, 2, 0, 3).unbind(0):
            hidden = self.gru(message, hidden)
            history.append(hidden)
        gaze_hidden, probe_hidden = torch.stack(history, dim=2).unflatten(1, (2, batch)).unbind(0)

        shortcut = torch.cat([(5 * turns[..., 0, :]).asinh(), estimates[..., 1:, :].flatten(-2)], dim=-1)
        score, far, near = self.probe_head(torch.cat([probe_hidden, shortcut], dim=-1)).split((1, 14, 14), dim=-1)
        side = (4 * score[..., 0]).log_softmax(0)
        gaze_hidden = (side.detach().exp()[..., None] * gaze_hidden).sum(0)
        looks = self.gaze_head(torch.cat([gaze_hidden, to_landmarks], dim=-1))
        centres = looks[..., 5:].unflatten(-1, (self.shape.centres, 6))
        hidden = hidden.unflatten(1, (2, batch)).permute(2, 0, 1, 3).flatten(1)
        return Policies(
            side=side,
            to_target=self._rotation(far, estimates[..., 1, :], 1.0, self.to_target_factor),
            next_step=self._rotation(near, 0.5 * turns[..., 0, :], 0.1, self.next_step_factor),
            gaze=Gaussian(gaze[..., :2] + (0.2 * looks[..., :2]).sigmoid() - 0.5, self.gaze_factor(looks[..., 2:5])),
            centre_weights=(2 * centres[..., 0]).log_softmax(-1),
            centres=Gaussian(self.anchors @ points + 0.02 * centres[..., 1:3], self.centre_factor(centres[..., 3:])),
            state=torch.cat(
                [hidden, pose_means, turning, facing[:, -1:], gaze[:, -1], torch.ones_like(started)], dim=1
            ),
        )

    def _track_changes(
        self, pose: Tensor, turn: Tensor, means: Tensor, turning: Tensor, started: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns how far the pose and the probe are from their running means. On the true side, the two cancel."""
        means = means.unflatten(1, (-1, 3))
        turning = turning.unflatten(1, (-1, 3))
        changes = []
        turns = []
        for now, quaternion in zip(pose[:, :, None].unbind(1), turn[:, :, None].unbind(1), strict=True):
            unbroken = started[:, None] * quaternion[..., 4:]
            changes.append((now - means) * unbroken)
            turns.append((turning + quaternion[..., 1:4] / _PER_UNIT) * unbroken)
            means = now - (1 - self.rates) * changes[-1]
            turning = (1 - self.rates) * turns[-1]
            started = torch.ones_like(started)
        return torch.stack(changes, dim=1), torch.stack(turns, dim=1), means.flatten(1), turning.flatten(1)

    def _rotation(self, free: Tensor, start: Tensor, reach: float, factor: CholeskyFactor) -> Gaussian:
        """Returns a Gaussian over quaternions. The paper's 14 outputs correct the turn `start`."""
        vector = (start + reach * free[..., 1:4]) * _PER_UNIT
        scalar = 1 - vector.square().sum(-1, keepdim=True) / 2 + 0.002 * reach * free[..., :1]
        signs = self.mirrors[..., :, None] * self.mirrors[..., None, :]
        return Gaussian(torch.cat([scalar, vector], dim=-1) * self.mirrors, factor(free[..., 4:]) * signs)


def single_frame_turn(
    features: Float[Tensor, "*steps features"], facing: Float[Tensor, " *steps"], layout: Layout
) -> Float[Tensor, "*steps 3"]:
    """Returns the tilt, rock and twist to the target in pose units, if the fetus's feet lie towards the probe's +y."""
    elevation, nod = features[..., layout["pose"]].unbind(-1)
    centre_x = features[..., layout["points"].start]
    return torch.stack([elevation, _ROCK_PER_WIDTH * centre_x, twist_of(nod, facing, torch.tanh)], dim=-1)


def distance_deg(features: Float[Tensor, "*steps features"], layout: Layout) -> Float[Tensor, " *steps"]:
    """Returns the angle from the plane, as estimated from each frame alone."""
    return POSE_UNIT_DEG * features[..., layout["pose"]].square().sum(-1).sqrt()


def _running_mean(facing: Tensor, mean: Tensor, started: Tensor) -> Tensor:
    """Smooths the facing. Far from the plane, front and back look alike, and a flip would reverse the twist."""
    means = []
    for now in facing.unbind(1):
        mean = now + started * (1 - _FACING_RATE) * (mean - now)
        started = torch.ones_like(started)
        means.append(mean)
    return torch.stack(means, dim=1)


def _gaze_inputs(gaze: Tensor, last_gaze: Tensor, landmarks: Tensor) -> tuple[Tensor, Tensor]:
    before = torch.cat([last_gaze[:, None], gaze], dim=1)[:, :-1]
    seen = gaze[..., 2:]
    seen_twice = gaze[..., 2:] * before[..., 2:]
    shift = (30 * (gaze[..., :2] - before[..., :2])).asinh() * seen_twice
    offsets = landmarks - gaze[..., None, :2]
    nearness = (-50 * offsets.square().sum(-1)).exp() * seen
    to_landmarks = torch.cat([4 * offsets.flatten(-2) * seen, nearness], dim=-1)
    return torch.cat([gaze, shift, seen_twice, to_landmarks], dim=-1), to_landmarks
