"""What guidance remembers from one step to the next."""

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.guidance.climbing import Climb
from sonoguide.guidance.search import Search
from sonoguide.messages import Manoeuvre
from sonoguide.records import StateRecord


class Track(StateRecord, frozen=True):
    """The guidance state of a scan since its last restart."""

    network: bytes = b""
    orientation: tuple[float, ...] | None = None  # w, x, y, z
    steps_with_imu: int = 0
    steps_with_gaze: int = 0
    unfamiliar_steps: int = 0
    upside_down: float | None = None  # a running mean of the log odds
    manoeuvre: Manoeuvre | None = None
    steps_without_imu: int = 0
    search: Search = Search()
    climb: Climb | None = None  # while the target shows in imagery that the pose does not know

    def network_state(self, size: int) -> Floats:
        """Returns GuideNet's recurrent state, which is all zeros at the start."""
        return np.frombuffer(self.network, dtype="<f4") if self.network else np.zeros(size, dtype=np.float32)
