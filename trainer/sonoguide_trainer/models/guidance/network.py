"""GuideNet's network, which predicts probe turns and gaze from one recurrent step.

A fetus mirrored across the image plane gives the same frames. So the network runs twice with shared weights: once on
the probe's turns as measured, and once on their mirror image. Each run says where the target would be, and scores how
well the image followed the turns. With no motion the two runs are identical, so the network cannot guess the side.

The same code runs whole scans and single steps. In the served graph each operation has a fixed cost that exceeds its
arithmetic, so quantities that are treated alike are kept side by side in one tensor.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from sonoguide.releases.contract import POSE_UNIT_DEG, FeatureName, Layout
from sonoguide_trainer.models.guidance.gaussians import CholeskyFactors, Gaussian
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

# The steps are batch × time, or only the batch for a single step.
StepFeatures = Float[Tensor, "*steps features"]
Targets = Float[Tensor, "batch targets"]  # one-hot
Turns = Float[Tensor, "*steps 5"]  # a quaternion, and whether it is known
Gazes = Float[Tensor, "*steps 3"]  # a position, and whether it is known
States = Float[Tensor, "batch state"]

_Tensors = Sequence[Tensor]


class Policies(NamedTuple):
    """GuideNet's outputs at each step. Both hypotheses' rotations are in the real probe's frame."""

    side: Float[Tensor, "*steps 2 1"]  # each hypothesis's log probability
    rotations: Gaussian  # steps × hypothesis × (to the target, the next step)
    looks: Gaussian  # steps × (the next gaze, then each centre)
    centre_weights: Float[Tensor, "*steps centres"]  # log probabilities
    distance: Float[Tensor, "*steps 1"]  # from the plane, in pose units, by the frame alone
    state: States


class GuideNet(nn.Module):
    """The recurrent network, which reads the encoder's features, the IMU and the eye tracker."""

    geometry: Tensor
    kept: Tensor
    pose_to_filters: Tensor
    turn_to_filters: Tensor
    motion_mirrors: Tensor
    motion_scales: Tensor
    rotation_starts: Tensor
    reaches: Tensor
    mirrors: Tensor
    anchors: Tensor

    def __init__(self, shape: GuideNetShape, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.shape = shape
        for name, constant in _constants(shape, layout).items():
            self.register_buffer(name, constant, persistent=False)

        self.appearance = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(layout.width("appearance"), _APPEARANCE_WIDTH), nn.Tanh()
        )
        self.image = Embedding(_APPEARANCE_WIDTH + layout.width(*_GEOMETRY) + 4 + len(layout.targets))
        self.gaze = Embedding(3 + 3 + 4 + 2)
        self.probe = Embedding(1 + 4 * _FILTERS)
        self.graph = ModalityGraph()
        self.gru = CoupledGru(pathway=shape.pathway)

        self.rotation_factors = CholeskyFactors(
            [[0.005, *[0.4 * _PER_UNIT] * 3], [0.0005, *[0.05 * _PER_UNIT] * 3]],
            [[0.003] * 4, [0.001, *[3e-4] * 3]],
            learned=shape.variance,
        )
        self.look_factors = CholeskyFactors(
            [[0.06] * 2, *[[0.04] * 2] * shape.centres],
            [[0.005] * 2, *[[0.015] * 2] * shape.centres],
            learned=shape.variance,
        )
        self.probe_head = nn.Linear(WIDTH + _FILTERS, 1 + 14 + 14)
        self.gaze_head = nn.Linear(WIDTH + 6, 5 + 6 * shape.centres)
        for head in (self.probe_head, self.gaze_head):
            nn.init.normal_(head.weight, std=0.01)

    def forward(self, features: StepFeatures, target: Targets, turn: Turns, gaze: Gazes, state: States) -> Policies:
        """Runs one step or several on from `state`. A state of zeros starts a scan."""
        turn = turn if self.shape.probe else 0 * turn
        gaze = gaze if self.shape.gaze else 0 * gaze
        is_scan = features.ndim > 2
        hidden, *memory = state.split(_STATE_PARTS, dim=1)
        geometry = features.index_select(-1, self.geometry)
        memory, (pose, motion, last_gaze) = _unrolled(self._track, memory, (geometry, turn, gaze), is_scan=is_scan)

        known, changes, turns, means = (motion[..., None, :] * self.motion_mirrors).split((1, *[_FILTERS] * 3), dim=-1)
        # Where each running mean puts the target now, once it is corrected for the turning since.
        estimates = means - self.kept * turns
        moves = (torch.cat([changes, turns, changes * turns], dim=-1) * self.motion_scales).asinh()
        probe_node, mirrored_node = self.probe(torch.cat([known, moves, estimates], dim=-1)).flatten(-2).chunk(2, -1)

        distance = _length(geometry[..., :2])
        appearance = self.appearance(features[..., self.layout["appearance"]])
        target = target[:, None].expand(-1, features.shape[1], -1) if is_scan else target
        image_node = self.image(torch.cat([appearance, geometry, pose, distance, target], dim=-1))
        points = geometry[..., 4:10].unflatten(-1, (3, 2))
        position, gaze_inputs, to_landmarks = _gaze_inputs(gaze, last_gaze, points[..., 1:, :])
        gaze_node = self.gaze(gaze_inputs)
        nodes = torch.cat([image_node, gaze_node, probe_node, image_node, gaze_node, mirrored_node], dim=-1)
        messages = self.graph(nodes.unflatten(-1, (2, 3, WIDTH)))

        hidden = hidden.unflatten(1, (2, 2 * WIDTH)).transpose(0, 1).reshape(2, -1, WIDTH)
        _, (history,) = _unrolled(self._remember, [hidden], [messages], is_scan=is_scan)
        gaze_hidden, probe_hidden = history.split(2, dim=-2)

        shortcut = [moves[..., _FILTERS : _FILTERS + 3], estimates[..., 3:]]
        score, free = self.probe_head(torch.cat([probe_hidden, *shortcut], dim=-1)).split((1, 2 * 14), dim=-1)
        side = (4 * score).log_softmax(-2)
        starts = torch.cat([estimates, turns], dim=-1) @ self.rotation_starts
        gaze_hidden = (side.detach().exp() * gaze_hidden).sum(-2)
        looks, centre_weights = self._looks(torch.cat([gaze_hidden, to_landmarks], dim=-1), position, points)
        state = torch.cat([(history[:, -1] if is_scan else history).flatten(1), *memory], dim=1)
        return Policies(side, self._rotations(free, starts), looks, centre_weights, distance, state)

    def _track(self, memory: _Tensors, inputs: _Tensors) -> tuple[_Tensors, _Tensors]:
        """Finds how far the pose and the probe are from their running means. On the true side, the two cancel."""
        means, turning, facing, last_gaze, started = memory
        geometry, turn, gaze = inputs
        elevation, nod, facing_now, _, centre_x, _ = geometry.split((1, 1, 1, 1, 1, geometry.shape[1] - 5), dim=1)
        # Far from the plane, front and back look alike, and a flip would reverse the twist.
        facing = facing_now + started * (1 - _FACING_RATE) * (facing - facing_now)
        pose = single_frame_turn(elevation, nod, facing, centre_x)
        known = turn[:, 4:]
        unbroken = started * known
        now = pose @ self.pose_to_filters
        changes = (now - means) * unbroken
        turns = (turning + turn @ self.turn_to_filters) * unbroken
        means = now - self.kept * changes
        motion = torch.cat([known, changes, turns, means], dim=1)
        return (means, self.kept * turns, facing, gaze, started.clamp(min=1)), (pose, motion, last_gaze)

    def _remember(self, memory: _Tensors, inputs: _Tensors) -> tuple[_Tensors, _Tensors]:
        """Steps the GRUs, which keep their state as strand × (batch and hypothesis) × channels."""
        hidden = self.gru(inputs[0].flatten(0, 1).transpose(0, 1), memory[0])
        return [hidden], [hidden.reshape(2, -1, 2 * WIDTH).transpose(0, 1).reshape(-1, 4, WIDTH)]

    def _rotations(self, free: Tensor, starts: Tensor) -> Gaussian:
        """Returns Gaussians over quaternions. The paper's 14 outputs for each correct the turn in `starts`."""
        mean, spread = free.unflatten(-1, (2, 14)).split((4, 10), dim=-1)
        scalar, vector = (mean * self.reaches + starts.unflatten(-1, (2, 4))).split((1, 3), dim=-1)
        scalar = scalar + (1 - (vector * vector).sum(-1, keepdim=True) / 2)
        signs = self.mirrors[..., :, None] * self.mirrors[..., None, :]
        return Gaussian(torch.cat([scalar, vector], dim=-1) * self.mirrors, self.rotation_factors(spread) * signs)

    def _looks(self, inputs: Tensor, position: Tensor, points: Tensor) -> tuple[Gaussian, Tensor]:
        """Returns the Gaussians of the next gaze and of the centres, and the centres' log probabilities."""
        shift, spread, centres = self.gaze_head(inputs)[..., None, :].split((2, 3, 6 * self.shape.centres), dim=-1)
        weights, offsets, spreads = centres.reshape(*inputs.shape[:-1], self.shape.centres, 6).split((1, 2, 3), dim=-1)
        means = torch.cat([position + (0.2 * shift).sigmoid() - 0.5, self.anchors @ points + 0.02 * offsets], dim=-2)
        factors = self.look_factors(torch.cat([spread, spreads], dim=-2))
        return Gaussian(means, factors), (2 * weights.squeeze(-1)).log_softmax(-1)


def single_frame_turn(elevation: Tensor, nod: Tensor, facing: Tensor, centre_x: Tensor) -> Float[Tensor, "*steps 3"]:
    """Returns the tilt, rock and twist to the target in pose units, if the fetus's feet lie towards the probe's +y.

    Each input is steps × 1. The twist fades to zero where front and back look alike.
    """
    return torch.cat([elevation, _ROCK_PER_WIDTH * centre_x, nod * (-2.5 * facing).tanh()], dim=-1)


def _constants(shape: GuideNetShape, layout: Layout) -> dict[str, Tensor]:
    """Returns the tables with which one operation treats every filter, hypothesis or policy."""
    mirrors = torch.tensor([[1.0, 1, 1, 1], [1, -1, 1, -1]])
    to_filters = torch.eye(3).repeat(1, len(_RATES))
    unmirrored = torch.ones(2, _FILTERS)
    # The turn to the target starts from the middle filter's estimate, and the next step from half of the last turn.
    starts = torch.zeros(2 * _FILTERS, 2, 4)
    starts[3:6, 0, 1:] = _PER_UNIT * torch.eye(3)
    starts[_FILTERS : _FILTERS + 3, 1, 1:] = _PER_UNIT * torch.eye(3) / 2
    return {
        "geometry": torch.cat([torch.arange(layout[name].start, layout[name].stop) for name in _GEOMETRY]),
        "kept": 1 - torch.tensor(_RATES).repeat_interleave(3),
        "pose_to_filters": to_filters,
        "turn_to_filters": nn.functional.pad(to_filters / _PER_UNIT, (0, 0, 1, 1)),
        "motion_mirrors": torch.cat([mirrors[:, :1], unmirrored, mirrors[:, 1:] @ to_filters, unmirrored], dim=1),
        "motion_scales": torch.tensor([5.0, 5, -10]).repeat_interleave(_FILTERS),
        "rotation_starts": starts.flatten(1),
        "reaches": torch.tensor([[1.0], [0.1]]) * torch.tensor([0.002, *[_PER_UNIT] * 3]),
        "mirrors": mirrors[:, None],
        "anchors": torch.eye(3)[(torch.arange(shape.centres) + 1) % 3],
    }


def _unrolled(
    step: Callable[[_Tensors, _Tensors], tuple[_Tensors, _Tensors]],
    memory: _Tensors,
    inputs: _Tensors,
    *,
    is_scan: bool,
) -> tuple[_Tensors, _Tensors]:
    """Runs `step` once, or along a scan's time axis. Returns the last memory, and the outputs of every step."""
    if not is_scan:
        return step(memory, inputs)
    history = []
    for now in zip(*(each.unbind(1) for each in inputs), strict=True):
        memory, outputs = step(memory, now)
        history.append(outputs)
    return memory, [torch.stack(each, dim=1) for each in zip(*history, strict=True)]


def _length(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)


def _gaze_inputs(gaze: Tensor, last_gaze: Tensor, landmarks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the gaze's position as steps × 1 × 2, the gaze node's inputs, and those that point to the landmarks."""
    position, seen = gaze.split((2, 1), dim=-1)
    before, seen_before = last_gaze.split((2, 1), dim=-1)
    seen_twice = seen * seen_before
    shift = (30 * (position - before)).asinh() * seen_twice
    position = position[..., None, :]
    offsets = 4 * (landmarks - position)
    nearness = (-50 / 4**2 * (offsets * offsets).sum(-1)).exp()
    to_landmarks = torch.cat([offsets.flatten(-2), nearness], dim=-1) * seen
    return position, torch.cat([gaze, shift, seen_twice, to_landmarks], dim=-1), to_landmarks
