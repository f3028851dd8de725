"""Notices when a live sender's timestamps cannot be microseconds on one clock, and says what to fix."""

from collections.abc import Sequence
from typing import Literal, Self

from sonoguide.records import StateRecord

Sensor = Literal["imu", "gaze"]
Samples = Sequence[Sequence[float]]

_BAD_IN_A_ROW = 3  # in a row; one stray frame makes two bad intervals
_MISSED_STEPS = 2  # in a row; one stray frame makes one
_SHORTEST_INTERVAL_US = 1_000
_FAR_OFF_FRAME = 3
_TITLES = {"imu": "IMU", "gaze": "gaze"}
_UNIT = "`time_us` must count microseconds"
_TOO_CLOSE = f"The frames are stamped under a millisecond apart, so they are skipped. {_UNIT}: is it in milliseconds?"
_STANDING = f"The frames' time does not advance, so they are skipped. {_UNIT}: is it unset, or in seconds?"
_TOO_FAR = f"The frames are stamped over 2 s apart, so each starts the scan over. {_UNIT}: is it in nanoseconds?"
_NOT_FRACTIONS = (
    "The gaze samples are far off the frame. `x` and `y` must be fractions of it, not pixels or percentages."
)


class FrameTimestamps(StateRecord, frozen=True):
    """Watches the intervals between frames."""

    latest_us: int | None = None
    bad_intervals: int = 0  # intervals in a row that no scanner has
    note: str | None = None

    def after(self, frame_us: int, *, after_break: bool) -> Self:
        """Returns the state after one more frame."""
        interval = _SHORTEST_INTERVAL_US if self.latest_us is None else frame_us - self.latest_us
        if not after_break and not 0 <= interval < _SHORTEST_INTERVAL_US:
            return type(self)(latest_us=frame_us)
        note = _TOO_FAR if after_break else _TOO_CLOSE if interval > 1 else _STANDING
        count = self.bad_intervals + 1
        return type(self)(latest_us=frame_us, bad_intervals=count, note=note if count >= _BAD_IN_A_ROW else None)


class SensorTimestamps(StateRecord, frozen=True):
    """Watches for a sensor whose samples keep arriving while the steps find none to read."""

    arrived_us: float | None = None  # the last sample since the step before
    missed: int = 0
    last_missed: tuple[float, int] = (0, 0)  # the times of the sample and the frame
    note: str | None = None

    def update(self, samples: Samples) -> Self:
        """Records that samples have arrived."""
        return self.replace(arrived_us=samples[-1][0]) if len(samples) else self

    def after_step(self, sensor: Sensor, frame_us: int, *, has_reading: bool) -> Self:
        """Records whether a step found a sample. After several misses, it writes a note with the likely cause."""
        if has_reading:
            return type(self)()
        if self.arrived_us is None:
            return self
        missed = self.missed + 1
        note = self._diagnosis(sensor, self.arrived_us, frame_us) if missed >= _MISSED_STEPS else None
        return type(self)(missed=missed, last_missed=(self.arrived_us, frame_us), note=note)

    def _diagnosis(self, sensor: Sensor, sample_us: float, frame_us: int) -> str:
        speed = (sample_us - self.last_missed[0]) / max(frame_us - self.last_missed[1], 1)
        lead_us = round(sample_us - frame_us)
        unused = f"The {_TITLES[sensor]} samples are not used"
        if 0 <= speed < 0.03:
            return f"{unused}: their clock runs far slower than the frames'. {_UNIT}: is it in milliseconds?"
        if speed > 30:
            return f"{unused}: their clock runs far faster than the frames'. {_UNIT}: is it in nanoseconds?"
        return (
            f"{unused}: they are stamped {abs(lead_us) / 1e6:.1f} s {'after' if lead_us > 0 else 'before'} the frames "
            f"they come with. If that is another clock, add about {-lead_us} to the setup's `{sensor}_offset_us`."
        )


class Timestamps(StateRecord, frozen=True):
    """Watches the timestamps of a scan's frames, IMU and gaze."""

    frames: FrameTimestamps = FrameTimestamps()
    imu: SensorTimestamps = SensorTimestamps()
    gaze: SensorTimestamps = SensorTimestamps()
    far_gaze: int = 0  # packets in a row with every sample far off the frame

    @property
    def notes(self) -> list[str]:
        """The notes for the sender. If the frames' times are wrong, the sensors' cannot be judged."""
        notes = [self.frames.note] if self.frames.note else [self.imu.note, self.gaze.note]
        return [*filter(None, notes), *[_NOT_FRACTIONS] * (self.far_gaze >= _BAD_IN_A_ROW)]

    def update(self, imu: Samples, gaze_on_frame: Samples, gaze: Samples) -> Self:
        """Records a packet's samples."""
        # Lost samples, which are NaN or negative, say nothing of the range.
        sizes = [size for _, x, y in gaze if (size := x + y) > 0]
        return self.replace(
            imu=self.imu.update(imu),
            gaze=self.gaze.update(gaze_on_frame),
            far_gaze=(self.far_gaze + 1) * (min(sizes) > 2 * _FAR_OFF_FRAME) if sizes else self.far_gaze,
        )

    def after_step(self, frame_us: int, has_orientation: bool, has_gaze: bool) -> Self:
        """Records which sensors had a reading at a step."""
        return self.replace(
            imu=self.imu.after_step("imu", frame_us, has_reading=has_orientation),
            gaze=self.gaze.after_step("gaze", frame_us, has_reading=has_gaze),
        )
