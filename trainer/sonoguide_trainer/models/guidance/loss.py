"""GuideNet's batches and its loss, which is the paper's Eq. 1 over all four outputs."""

import math

import torch
from numpy.random import Generator
from torch import Tensor

from sonoguide.releases.contract import Layout
from sonoguide.releases.manifest import Guidance
from sonoguide_trainer.batches import Columns, random_rows
from sonoguide_trainer.models.guidance.gaussians import Gaussian
from sonoguide_trainer.models.guidance.network import STATE_SIZE, GuideNet, Policies
from sonoguide_trainer.models.guidance.pose_errors import with_pose_errors
from sonoguide_trainer.models.runner import Losses
from sonoguide_trainer.recipe import GuideNetRecipe
from sonoguide_trainer.recipe.sampling import GuideNetSampling

# Wrong advice costs more than none, so imagery must be familiar by odds of 9 to 1.
GUIDANCE = Guidance(state_size=STATE_SIZE, min_familiarity=2.2, max_upside_down=1.0, near_deg=4.5)
GAZE_WINDOW = 5  # the paper's F
_STEPS_WITH_LOSS = 36
_GAZE_UNIT = 0.015  # a resting eye's usual shift, as a share of the frame
_JUMP_SHARE = 0.1  # the share of steps at which the eye leaves for another place


def draw_batch(scans: Columns, layout: Layout, sampling: GuideNetSampling, rng: Generator, count: int) -> Columns:
    """Draws a window of each of `count` scans, with a history to start from: none, its own or another scan's."""
    batch = with_pose_errors(random_rows(scans, rng, count), layout, rng)
    batch |= {"next_gaze": next_gaze(batch["eye"]), "future_gaze": future_gaze(batch["eye"])}
    steps = batch["features"].shape[1]
    start = int(rng.integers(steps - _STEPS_WITH_LOSS + 1)) if rng.random() < sampling.random_start else 0
    window = {
        name: x[:, start : start + _STEPS_WITH_LOSS] if x.shape[1:2] == (steps,) else x for name, x in batch.items()
    }

    # The history is the rest of the scan played backwards, which leads smoothly into the window's start.
    past = {name: batch[name][:, start + 1 :].flip(1) for name in ("features", "gaze")}
    undone = (batch["turn"] * torch.tensor([1, -1, -1, -1, 1]))[:, start + 1 :].flip(1)
    past["turn"] = torch.cat([torch.zeros_like(undone[:, :1]), undone[:, :-1]], dim=1)
    kind = torch.from_numpy(rng.choice(3, count, p=sampling.history_odds.chances))  # none, its own or another's
    window["turn"] = window["turn"].clone()
    window["turn"][:, 0] = undone[:, -1] * (kind > 0)[:, None]
    past = {f"past_{name}": torch.where(kind[:, None, None] == 2, x.roll(1, 0), x) for name, x in past.items()}
    return window | past | {"has_past": kind > 0}


def next_gaze(eye: Tensor) -> Tensor:
    """Returns where the eye is at the next step."""
    return future_gaze(eye)[:, :, 0]


def future_gaze(eye: Tensor) -> Tensor:
    """Returns where the eye is over the coming steps, as batch × time × GAZE_WINDOW × 2. It is NaN past the end."""
    padded = torch.nn.functional.pad(eye[:, 1:], (0, 0, 0, GAZE_WINDOW), value=torch.nan)
    return padded.unfold(1, GAZE_WINDOW, 1).transpose(-1, -2)


def clustered(points: Tensor, clusters: int) -> Tensor:
    """Moves each of a window's points to the centre of its k-means cluster."""
    known = ~points.isnan().any(-1, keepdim=True)
    filled = torch.where(known, points, points.nanmean(-2, keepdim=True)).nan_to_num()
    centres = filled[..., :1, :]
    for _ in range(clusters - 1):
        farthest = torch.cdist(filled, centres).amin(-1).argmax(-1)
        centres = torch.cat([centres, filled.take_along_dim(farthest[..., None, None], dim=-2)], dim=-2)
    members = torch.nn.functional.one_hot(torch.cdist(filled, centres).argmin(-1), clusters) * known.float()
    centres = members.transpose(-1, -2) @ filled / members.sum(-2)[..., None].clamp(min=1)
    return torch.where(known, members @ centres, torch.nan)


def guidance_losses(recipe: GuideNetRecipe, network: GuideNet, batch: Columns) -> Losses:
    """Returns the loss of each output on a batch from `draw_batch`."""
    shape = recipe.shape
    weights = recipe.losses
    state = batch["features"].new_zeros(len(batch["features"]), STATE_SIZE)
    past = batch["has_past"]
    if past.any():
        plain = getattr(network, "module", network)  # DistributedDataParallel allows only one pass in each step
        with torch.no_grad():
            inputs = (batch[name][past] for name in ("past_features", "target", "past_turn", "past_gaze"))
            state[past] = plain.eval()(*inputs, state[past]).state
        plain.train()
    found: Policies = network(batch["features"], batch["target"], batch["turn"], batch["gaze"], state)

    warm = torch.arange(batch["features"].shape[1], device=state.device) >= GUIDANCE.warm_up_steps
    # A simulated scan says which hypothesis is true. A recording does not, so either may explain it.
    ruled_out = batch["side"][..., None] == torch.tensor([-1, 1], device=state.device)
    side = found.side[..., 0]
    truths = torch.stack([batch["to_target"], batch["next_step"]], dim=2).nan_to_num()
    far, near = found.rotations.log_density(truths[:, :, None]).unbind(-1)
    believed = (side.masked_fill(ruled_out, -torch.inf) + far).detach().softmax(-1)
    steering = warm & ~batch["to_target"][..., 0].isnan()
    stepping = warm & ~batch["next_step"][..., 0].isnan()

    centres = clustered(batch["future_gaze"], shape.centres)
    gaze = Gaussian(*(part[:, :, 0] for part in found.looks))
    mixture = Gaussian(*(part[:, :, None, 1:] for part in found.looks))
    under_centres = mixture.log_density(centres.nan_to_num()[..., None, :]) + found.centre_weights[:, :, None]
    tracked = warm & (batch["gaze"][..., 2] > 0) & ~batch["next_gaze"][..., 0].isnan()
    means = found.rotations.mean
    return {
        "side": shape.probe * weights.side * _mean(-(believed * side).sum(-1), steering),
        "to_target": shape.probe * weights.to_target * _mean(-(believed * far).sum(-1), steering),
        "next_step": shape.probe * weights.next_step * _mean(-(believed * near).sum(-1), stepping),
        "unit": shape.probe * shape.quaternion_prior * (1 - means.square().sum(-1)).square().mean(),
        "gaze": shape.gaze * weights.gaze * _mean(_gaze_loss(gaze, batch["next_gaze"].nan_to_num()), tracked),
        "centres": shape.gaze * weights.centres * _mean(-under_centres.logsumexp(-1), ~centres[..., 0].isnan()),
    }


def _gaze_loss(found: Gaussian, truth: Tensor) -> Tensor:
    """Trains the next gaze to follow a resting eye, and to ignore its rare jumps.

    One Gaussian fitted to both would lie between them, where the eye never is. So the mean is trained as a median, and
    the covariance as one part of a mixture whose other part is a jump to anywhere.
    """
    distance = ((found.mean - truth).square().sum(-1) + 1e-6).sqrt()
    resting = found._replace(mean=found.mean.detach()).log_density(truth) + math.log(1 - _JUMP_SHARE)
    return distance / _GAZE_UNIT - resting.logaddexp(resting.new_tensor(math.log(_JUMP_SHARE)))


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum() / counted.sum().clamp(min=1)
