"""Scores GuideNet's four outputs as its paper does, beside the paper's baselines and ablations.

The paper calls them policies: SP is the turn to the plane, OP the next turn, OG the next gaze and MG the gaze centres.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from scipy.stats import chi2
from torch import Tensor

from sonoguide.arrays import Floats
from sonoguide.guidance.gaze import mixture_density
from sonoguide.releases.contract import POSE_UNIT_DEG, Layout
from sonoguide.releases.manifest import Score
from sonoguide.sensors import quaternions, rotations
from sonoguide.timing import STEPS_PER_SECOND
from sonoguide_trainer.batches import Columns
from sonoguide_trainer.evaluation.saliency import MAP_SIZE, saliency_metrics
from sonoguide_trainer.evaluation.scores import Comparison, make_score, over_seeds
from sonoguide_trainer.models.guidance.calibration import (
    REGION_PROBABILITY,
    run_scans,
    scored_steps,
    truth_distances,
    truth_of,
)
from sonoguide_trainer.models.guidance.guide import CALIBRATED, Guide
from sonoguide_trainer.models.guidance.loss import future_gaze
from sonoguide_trainer.models.guidance.network import STATE_SIZE, single_frame_turn

POLICY_NAMES = {"to_target": "SP", "next_step": "OP", "gaze": "OG"}
_FINE_DEG = 10
_PAPER_PIXELS = np.array([288, 224])
_MAX_MAPS = 500


def compare(seeded: Mapping[str, Sequence[Guide]], scans: Columns, layout: Layout) -> dict[str, Comparison]:
    """Returns a table for each policy, far from the plane and near it. Several seeds give a mean and a spread."""
    by_seed = [
        _compare({name: guides[seed] for name, guides in seeded.items() if seed < len(guides)}, scans, layout)
        for seed in range(max(map(len, seeded.values())))
    ]
    return {
        title: {
            name: over_seeds([each[title][name] for each in by_seed[: len(seeded[name])]]) if name in seeded else row
            for name, row in rows.items()
        }
        for title, rows in by_seed[0].items()
    }


def _compare(guides: Mapping[str, Guide], scans: Columns, layout: Layout) -> dict[str, Comparison]:
    outputs = {name: run_scans(guide, scans) for name, guide in guides.items()}
    fine = scans["to_target"][..., 0] >= np.cos(np.radians(_FINE_DEG) / 2)
    steering = {name: found for name, found in outputs.items() if guides[name].network.shape.probe}
    looking = {name: found for name, found in outputs.items() if guides[name].network.shape.gaze}
    comparisons = {}
    for stage, in_stage in (("coarse", ~fine), ("fine", fine)):
        for policy in ("next_step", "to_target"):
            if (steps := in_stage & scored_steps(scans, policy)).any():
                comparisons[f"{POLICY_NAMES[policy]}, {stage}"] = _rotations(steering, scans, policy, steps, layout)
        if (steps := in_stage & scored_steps(scans, "gaze")).any():
            comparisons[f"OG, {stage}"] = _next_gaze(looking, scans, steps)
            comparisons[f"MG, {stage}"] = _centres(looking, scans, steps)
    return dict(sorted(comparisons.items()))


def score_distributions(guide: Guide, scans: Columns, title: str) -> Iterator[Score]:
    """Yields each Gaussian's calibration and likelihood.

    The baselines are fitted to these scans, which favours them.
    """
    found = run_scans(guide, scans)
    for policy in CALIBRATED:
        name = f"{title}: {POLICY_NAMES[policy]}"
        steps = scored_steps(scans, policy)
        distances, freedom = truth_distances(found, scans, policy)
        inside = (distances <= chi2.ppf(REGION_PROBABILITY, freedom)).tolist()
        yield from make_score(
            f"{name} truth inside the 90% region", "simulated", inside, "nominal", [REGION_PROBABILITY]
        )
        if steps.sum() < 10:
            continue
        free = slice(-freedom, None)
        truth = truth_of(scans, policy)[steps][:, free].double()
        mean = found[f"{policy}_mean"][steps][:, free]
        covariance = found[f"{policy}_covariance"][steps][:, free, free]
        likelihood = torch.distributions.MultivariateNormal(mean.double(), covariance.double()).log_prob(truth).tolist()
        still, repeated = (_baseline(scans, policy, repeat=repeat)[steps][:, free] for repeat in (False, True))
        baselines = {"constant Gaussian": truth - still - (truth - still).mean(0)}
        if policy != "to_target":
            baselines["Gaussian on the last motion"] = truth - repeated
        for baseline, errors in baselines.items():
            fitted = torch.distributions.MultivariateNormal(0 * errors[0], errors.T @ errors / len(errors))
            yield from make_score(
                f"{name} log-likelihood", "simulated", likelihood, baseline, fitted.log_prob(errors).tolist()
            )


@torch.no_grad()
def score_long_scans(guide: Guide, scans: Columns, title: str, minutes: float = 30) -> list[Score]:
    """Scores drift, by playing each scan forwards and backwards for `minutes` and comparing two passes."""
    forwards = {name: scans[name] for name in ("features", "turn", "gaze")}
    forwards["turn"] = torch.cat(
        [torch.tensor([1.0, 0, 0, 0, 1]).expand_as(scans["turn"][:, :1]), scans["turn"][:, 1:]], 1
    )
    backwards = {name: x.flip(1) for name, x in forwards.items()}
    backwards["turn"] = backwards["turn"].roll(1, 1) * torch.tensor([1, -1, -1, -1, 1])

    def play(scan: Columns, state: Tensor) -> Columns:
        return guide.eval().over_time(scan["features"], scans["target"], scan["turn"], scan["gaze"], state)

    first = last = play(forwards, torch.zeros(len(scans["target"]), STATE_SIZE))
    for _ in range(round(minutes * 60 * STEPS_PER_SECOND / (2 * scans["features"].shape[1]))):
        last = play(forwards, play(backwards, last["next_state"])["next_state"])
    steps = scored_steps(scans, "to_target")
    steps[:, : -3 * STEPS_PER_SECOND] = False
    late, early = (
        _angle_between_deg(x["to_target_mean"][steps].numpy(), scans["to_target"][steps].numpy()) for x in (last, first)
    )
    return make_score(
        f"{title}: SP error in degrees after {minutes:.0f} minutes", "simulated", late, "after 10 s", early
    )


def _baseline(scans: Columns, policy: str, *, repeat: bool) -> Tensor:
    """Returns the prediction that nothing moves or, with `repeat`, that the last motion happens again."""
    if policy != "gaze":
        turn = scans["turn"][..., :4]
        return turn if repeat else torch.tensor(quaternions.NO_TURN).float().expand_as(turn)
    gaze = scans["gaze"]
    before = scans["gaze"].roll(1, 1)
    return gaze[..., :2] + repeat * (gaze - before)[..., :2] * before[..., 2:]


def _rotations(
    outputs: Mapping[str, Columns], scans: Columns, policy: str, steps: Tensor, layout: Layout
) -> Comparison:
    truth = scans[policy][steps].numpy()
    features = scans["features"][steps]
    elevation, nod = features[:, layout["pose"]].split(1, dim=1)
    facing, centre_x = (features[:, layout[name]][:, :1] for name in ("facing", "points"))
    image_only = single_frame_turn(elevation, nod, facing, centre_x).numpy() * POSE_UNIT_DEG
    if policy == "next_step":  # a pose gives a direction, which is taken at the usual pace
        pace = np.median(_angle_between_deg(quaternions.NO_TURN, truth))
        image_only *= pace / (np.linalg.norm(image_only, axis=1, keepdims=True) + 1e-9)
    turns = {
        "no motion": _baseline(scans, policy, repeat=False)[steps].numpy(),
        "repeat the last motion": _baseline(scans, policy, repeat=True)[steps].numpy(),
        "image only (PoseReg)": rotations.to_quaternion(rotations.from_degrees(image_only)),
        **{name: found[f"{policy}_mean"][steps].numpy() for name, found in outputs.items()},
    }
    errors = {name: _angle_between_deg(turn, truth) for name, turn in turns.items()}
    # A turn must end strictly nearer than no motion does, or not moving would always count as right.
    return {
        name: {"direction accuracy": (error < errors["no motion"]).mean(), "angular error, degrees": error.mean()}
        for name, error in errors.items()
    }


def _next_gaze(outputs: Mapping[str, Columns], scans: Columns, steps: Tensor) -> Comparison:
    truth = truth_of(scans, "gaze")[steps].numpy()
    gaussians = {}
    for name, repeat in (("no motion", False), ("repeat the last motion", True)):
        mean = _baseline(scans, "gaze", repeat=repeat)[steps].numpy()
        gaussians[name] = mean, np.broadcast_to(_spread(truth - mean), (len(mean), 2, 2))
    still = gaussians["no motion"][0]
    variance = np.quantile(np.square(_pixels(truth - still)), REGION_PROBABILITY) / chi2.ppf(REGION_PROBABILITY, 2)
    round_spread = np.broadcast_to(np.diag(variance / _PAPER_PIXELS**2 + 1e-9), (len(still), 2, 2))
    gaussians["no motion, in a circle that holds 90%"] = still, round_spread
    for name, found in outputs.items():
        gaussians[name] = found["gaze_mean"][steps].numpy(), found["gaze_covariance"][steps].numpy()
    noise = np.random.default_rng(0).standard_normal((100, len(truth), 2, 1))
    return {
        name: {
            "error, pixels": _pixels(mean - truth).mean(),
            "best of 100": _pixels(mean + (np.linalg.cholesky(covariance) @ noise)[..., 0] - truth).min(axis=0).mean(),
            **_maps(np.ones((len(mean), 1)), mean[:, None], covariance[:, None], truth[:, None]),
        }
        for name, (mean, covariance) in gaussians.items()
    }


def _centres(outputs: Mapping[str, Columns], scans: Columns, steps: Tensor) -> Comparison:
    truth = future_gaze(scans["eye"])[steps].numpy()
    gaze = scans["gaze"][steps][:, None, :2].numpy()
    spread = np.broadcast_to(_spread((truth - gaze).reshape(-1, 2)), (len(truth), 1, 2, 2))
    parts = ("centre_weights", "centre_means", "centre_covariances")
    mixtures = {name: [found[part][steps].numpy() for part in parts] for name, found in outputs.items()}
    mixtures = {"no motion": [np.ones((len(truth), 1)), gaze, spread], **mixtures}
    return {name: _maps(weights, means, covariances, truth) for name, (weights, means, covariances) in mixtures.items()}


def _maps(weights: Floats, means: Floats, covariances: Floats, fixations: Floats) -> dict[str, float]:
    measured = [
        saliency_metrics(
            mixture_density(weights[i], means[i], covariances[i], MAP_SIZE), fixations[i][~np.isnan(fixations[i, :, 0])]
        )
        for i in range(0, len(means), len(means) // _MAX_MAPS + 1)
    ]
    return {name: float(np.mean([row[name] for row in measured])) for name in measured[0]}


def _spread(errors: Floats) -> Floats:
    errors = errors[~np.isnan(errors[:, 0])]
    return errors.T @ errors / len(errors) + 1e-6 * np.eye(2)


def _pixels(offsets: Floats) -> Floats:
    return np.linalg.norm(offsets * _PAPER_PIXELS, axis=-1)


def _angle_between_deg(first: Floats, second: Floats) -> Floats:
    return np.linalg.norm(quaternions.to_degrees(quaternions.turn_between(first, second)), axis=-1)
