"""The evidence that one frame gives about the target: its label, landmarks, quality and pose."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


class Evidence(NamedTuple):
    """What one frame says about the target."""

    is_on_screen: bool  # a plane of the target that can be measured
    is_complete: bool  # that, with every landmark of the standard plane
    is_standard: bool  # that, and labelled as the standard plane
    quality: float = 0  # from 0 to 1, and highest on the plane; the pose plays no part in it
    tilt_deg: float = 0  # to the target by the pose, if the fetus's feet lie towards the probe's +y
    bearing: float = 0  # of the anatomy's centre, in radians from the beam's axis, positive to the right
    nod_deg: float = 0
    facing: float = 0  # positive if the fetus's back is to the right
    telling_tilts_deg: tuple[float, float] | None = None  # the target's, if the pose may be blind to twist elsewhere
    is_promising: bool = False  # near enough the plane to search from


def twist_of(nod: Any, facing: Any, tanh: Callable[[Any], Any] = math.tanh) -> Any:
    """Returns the twist to the target in the nod's unit, if the fetus's feet lie towards the probe's +y.

    It fades to zero where front and back look alike. The trainer passes tensors, with torch's `tanh`.
    """
    return -nod * tanh(2.5 * facing)
