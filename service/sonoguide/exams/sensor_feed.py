"""Hands out a side file's samples frame by frame, as a scanner would have sent them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, Literal

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.sensors.readings import Sample

Sensor = Literal["IMU", "gaze"]


class SensorFeed:
    """One sensor's samples, on the clip's clock."""

    def __init__(self, sensor: Sensor, samples: Floats, offset_s: float) -> None:
        samples[:, 0] += round(offset_s * 1e6)
        self._sensor = sensor
        self._samples = samples
        self._times = np.ascontiguousarray(samples[:, 0])
        self._sent = 0

    def until(self, time_us: int) -> list[Sample]:
        """Returns the samples up to this time that have not been returned before."""
        start = self._sent
        self._sent = max(self._sent, int(np.searchsorted(self._times, time_us, side="right")))
        return self._samples[start : self._sent].tolist()

    def check_overlap(self, end_us: int) -> None:
        """Refuses a log that lies wholly before or after a clip that ends at `end_us`."""
        if len(self._times) and (self._times[0] > end_us or self._times[-1] < 0):
            remedy = "Time it from the first frame, or give an offset."
            with _blaming(self._sensor):
                raise InvalidInput("bad_table", f"The {self._sensor} file does not overlap the clip. {remedy}")


def read_side_file(sensor: Sensor, file: BinaryIO, reader: Callable[[BinaryIO], Floats]) -> Floats:
    """Reads a log from its start, since another pane of the same clip may have read it already."""
    if file.seekable():
        file.seek(0)
    with _blaming(sensor):
        return reader(file)


@contextmanager
def _blaming(sensor: Sensor) -> Iterator[None]:
    """Marks an error with its sensor, so that the command line can name the file."""
    try:
        yield
    except SonoguideError as error:
        error.add_note(sensor)
        raise
