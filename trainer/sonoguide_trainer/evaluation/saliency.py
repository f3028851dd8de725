"""The usual measures of a predicted saliency map against real fixations (Bylinskii et al.)."""

import numpy as np
from scipy.ndimage import gaussian_filter

from sonoguide.arrays import Floats
from sonoguide.imaging.frames import Size

MAP_SIZE = Size(72, 56)
_FOVEA_CELLS = 2  # 8 of the paper's 288 × 224 pixels
_TINY = 1e-12


def saliency_metrics(density: Floats, fixations: Floats) -> dict[str, float]:
    """Returns SIM, CC, KLD, AUC-Judd and NSS. `density` has MAP_SIZE, and `fixations` run from −0.5 to 0.5."""
    columns, rows = np.clip(((fixations + 0.5) * MAP_SIZE).astype(int), 0, np.subtract(MAP_SIZE, 1)).T
    counts = np.zeros(density.shape)
    np.add.at(counts, (rows, columns), 1)
    seen, predicted = (x / (x.sum() + _TINY) for x in (gaussian_filter(counts, _FOVEA_CELLS), density))
    standardised = (predicted - predicted.mean()) / (predicted.std() + _TINY)
    return {
        "SIM": np.minimum(seen, predicted).sum(),
        "CC": (standardised * (seen - seen.mean()) / seen.std()).mean(),
        "KLD": (seen * np.log(_TINY + seen / (predicted + _TINY))).sum(),
        "AUC-Judd": _auc_judd(predicted[counts > 0], predicted[counts == 0]),
        "NSS": standardised[rows, columns].mean(),
    }


def _auc_judd(at_fixations: Floats, elsewhere: Floats) -> float:
    """Returns the area under the ROC curve whose thresholds are the map's values at the fixations."""
    thresholds = np.sort(at_fixations)[::-1, None]
    hits, false_alarms = ((values >= thresholds).mean(axis=1) for values in (at_fixations, elsewhere))
    return float(np.trapezoid([0, *hits, 1], [0, *false_alarms, 1]))
