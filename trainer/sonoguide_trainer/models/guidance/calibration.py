"""Calibrates GuideNet's Gaussians, so that their 90% regions hold the truth 90% of the time."""

import torch
from scipy.stats import chi2

from sonoguide_trainer.batches import Columns
from sonoguide_trainer.models.guidance.gaussians import squared_mahalanobis
from sonoguide_trainer.models.guidance.guide import CALIBRATED, Guide
from sonoguide_trainer.models.guidance.loss import GUIDANCE, next_gaze
from sonoguide_trainer.models.guidance.network import STATE_SIZE

REGION_PROBABILITY = 0.9
_NEAR_DEG = 3.5


def calibrate(guide: Guide, scans: Columns) -> None:
    """Sets the scale of each output's covariance, from some validation scans."""
    found = run_scans(guide, scans)
    for index, policy in enumerate(CALIBRATED):
        distances, freedom = truth_distances(found, scans, policy)
        if len(distances):
            guide.variance_scales[index] *= distances.quantile(REGION_PROBABILITY).item() / chi2.ppf(
                REGION_PROBABILITY, freedom
            )


@torch.no_grad()
def run_scans(guide: Guide, scans: Columns) -> Columns:
    """Returns GuideNet's outputs for whole scans, each from an empty state."""
    state = torch.zeros(len(scans["features"]), STATE_SIZE)
    return guide.eval().over_time(scans["features"], scans["target"], scans["turn"], scans["gaze"], state)


def truth_of(scans: Columns, policy: str) -> torch.Tensor:
    """Returns the true value of one of GuideNet's outputs at each step."""
    return next_gaze(scans["eye"]) if policy == "gaze" else scans[policy]


def scored_steps(scans: Columns, policy: str) -> torch.Tensor:
    """Returns a mask of the steps after the warm-up that have the output's sensor and a known truth."""
    warm = torch.arange(scans["features"].shape[1]) >= GUIDANCE.warm_up_steps
    return (
        warm & (scans["gaze" if policy == "gaze" else "turn"][..., -1] > 0) & ~truth_of(scans, policy)[..., 0].isnan()
    )


def knows_the_way(found: Columns) -> torch.Tensor:
    """Returns where `to_target` can be followed: the side is known, or the plane is too near for that to matter."""
    return (found["side_confidence"] >= GUIDANCE.side_confidence) | (found["remaining_deg"] <= _NEAR_DEG)


def truth_distances(found: Columns, scans: Columns, policy: str) -> tuple[torch.Tensor, int]:
    """Returns the truth's squared Mahalanobis distances at the served steps, and their degrees of freedom."""
    served = scored_steps(scans, policy)
    free = slice(None)
    if policy != "gaze":
        served &= knows_the_way(found)
        free = slice(1, None)  # w follows from the rest
    mean = found[f"{policy}_mean"][served][:, free]
    covariance = found[f"{policy}_covariance"][served][:, free, free]
    return squared_mahalanobis(mean, covariance, truth_of(scans, policy)[served][:, free]), mean.shape[1]
