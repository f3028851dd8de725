"""IMU and gaze samples, and their values at one step."""

from collections.abc import Sequence
from typing import NamedTuple

from sonoguide.arrays import Floats

# A sample is a time in microseconds, then w, x, y, z for the IMU, or x, y for gaze.
# A packet holds so few that plain Python is faster than arrays.
Sample = Sequence[float]

IMU_COLUMNS = 5
GAZE_COLUMNS = 3


class SensorReadings(NamedTuple):
    """The sensors' values at one step. A sensor with no recent sample reads None."""

    orientation: Floats | None
    gaze: Floats | None
    gaze_samples: Sequence[Sample] = ()  # all that fell within the step
