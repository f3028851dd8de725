"""Names and constants that the service and the trainer must agree on."""

from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

Target = Literal["head", "abdomen", "femur"]
TARGETS: tuple[Target, ...] = get_args(Target)

UNKNOWN = "unknown"
PLANES = (
    "abdomen",
    "femur",
    "thorax",
    "brain_transventricular",
    "brain_transthalamic",
    "brain_transcerebellar",
    UNKNOWN,
)
TARGET_PLANES: dict[Target, str] = {"head": "brain_transventricular", "abdomen": "abdomen", "femur": "femur"}
LANDMARKS = ("head", "csp", "ventricle")

STEPS_PER_SECOND = 6
STEP_US = 1_000_000 / STEPS_PER_SECOND

Pixels = NDArray[np.uint8]  # 8-bit grey, rows by columns
Floats = NDArray[np.floating[Any]]
