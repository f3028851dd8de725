import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonoguide.step.timeline import Timeline, advance
from sonoguide.timing import STEP_US

NO_IMU = np.empty((0, 5))
NO_GAZE = np.empty((0, 3))


def moments(times, imu=None):
    timeline = Timeline()
    found = {}
    for index, time in enumerate(times):
        timeline, readings, *_ = advance(timeline, int(time), NO_IMU if imu is None else imu[index], NO_GAZE)
        if readings is not None:
            found[int(time)] = readings
    return found


def numbered(times):
    """IMU rows whose w is their own time."""
    return np.array([(time, time, 0, 0, 0) for time in times], dtype=float).reshape(-1, 5)


@given(st.floats(6, 120), st.integers(-(10**15), 10**15))
def test_any_faster_sender_steps_at_6_hz(fps, origin):
    assert len(moments(origin + np.arange(round(10 * fps)) * 1e6 / fps)) == pytest.approx(60, abs=1)


def test_30_hz_steps_on_every_fifth_frame():
    times = np.round(np.arange(300) * 1e6 / 30)
    assert list(moments(times)) == times[::5].tolist()


@given(st.lists(st.integers(-30_000, 30_000), min_size=40, max_size=40))
def test_a_6_hz_sender_with_jitter_loses_no_step(jitter):
    assert len(moments(np.arange(40) * STEP_US + jitter)) == 40


@given(st.lists(st.integers(-55_000, 55_000), min_size=40, max_size=40))
def test_nor_with_much_jitter_once_its_rate_is_known(jitter):
    assert len(moments(np.arange(45) * STEP_US + [0, 0, 0, 0, 0, *jitter])) == 45


@given(st.sampled_from([6, 30]), st.sampled_from([-(10**12), -500_000, 450_000, 1_900_000, 10**12]), st.integers(2, 20))
def test_a_wild_time_spoils_nothing_after_it(fps, error_us, place):
    times = np.round(np.arange(4 * fps) * 1e6 / fps)
    wild = times + error_us * (np.arange(len(times)) == place)
    after = [{time for time in moments(sent) if times[place] + STEP_US < time <= times[-1]} for sent in (times, wild)]
    assert len(after[1]) >= len(after[0]) - (fps > 6)


def test_a_repeated_time_is_skipped():
    assert list(moments([0, 0, 166_667, 166_667])) == [0, 166_667]


@given(st.integers(0, 400_000))
def test_readings_do_not_depend_on_how_early_the_samples_came(lead_us):
    frames = np.round(np.arange(60) * 1e6 / 30)
    samples = np.arange(0, 3_000_000, 20_000)
    packets = np.split(samples, np.searchsorted(samples, frames + lead_us, side="right"))
    for time, readings in moments(frames, [numbered(packet) for packet in packets]).items():
        assert readings.orientation[0] == time // 20_000 * 20_000


def test_a_slow_sensor_is_read_nearest_and_a_silent_one_not_at_all():
    found = moments([0, 166_667, 333_333, 500_000], [numbered([1_000]), numbered([167_667]), NO_IMU, NO_IMU])
    readings = [None if readings.orientation is None else readings.orientation[0] for readings in found.values()]
    assert readings == [1_000, 167_667, 167_667, None]


def test_samples_without_frames_do_not_pile_up():
    timeline = Timeline()
    sizes = []
    for packet in range(4):
        timeline, *_ = advance(timeline, None, numbered(range(packet * 5000, (packet + 1) * 5000)), NO_GAZE)
        sizes.append(len(timeline.imu))
    assert 0 < max(sizes) < 50_000


@pytest.mark.parametrize(
    ("interval_us", "max_error_us"), [(500, 10_000), (1000, 17_000), (5000, 66_000), (20_000, 140_000)]
)
@pytest.mark.parametrize("with_first_frame", [True, False])
def test_no_step_loses_its_reading_from_a_full_packet(interval_us, max_error_us, with_first_frame):
    samples = numbered(np.arange(10_000) * interval_us).tolist()
    timeline = Timeline() if with_first_frame else advance(Timeline(), None, samples, [], live=True).timeline
    for step, time in enumerate(range(0, 10_000 * interval_us, 166_667)):
        timeline, readings, *_ = advance(timeline, time, samples * (with_first_frame and not step), [], live=True)
        assert abs(readings.orientation[0] - time) <= max_error_us
        assert len(timeline.imu) < 50_000
        assert not timeline.timestamps.notes


def test_a_wild_frame_loses_no_sample_that_was_sent_ahead():
    found = moments([0, 10**12, 333_333], [numbered(range(0, 10**6, 20_000)), NO_IMU, NO_IMU])
    assert found[333_333].orientation[0] == 320_000


def test_samples_that_came_during_a_long_wait_for_a_frame_are_read():
    waiting = [numbered(range(start, start + 10**8, 100_000)) for start in range(0, 6 * 10**8, 10**8)]
    timeline = advance(Timeline(), 0, [], []).timeline
    for samples in waiting:
        timeline = advance(timeline, None, samples, []).timeline
    assert advance(timeline, 599_900_000, [], []).readings.orientation[0] == 599_900_000


def watched(frame_clock=int, imu_clock=int, fps=30, seconds=12):
    """The update at each frame of a live scan with a 50 Hz IMU. A clock turns true microseconds into its timestamps."""
    timeline = Timeline()
    times = np.arange(seconds * fps) * 10**6 // fps
    samples = np.arange(0, times[-1] + 1, 20_000)
    for time, sent in zip(times, np.split(samples, np.searchsorted(samples, times, side="right")), strict=False):
        update = advance(timeline, int(frame_clock(time)), [(imu_clock(t), t, 0, 0, 0) for t in sent], [], live=True)
        timeline = update.timeline
        yield update


@pytest.mark.parametrize("fps", [2, 6, 60])
@pytest.mark.parametrize(("scale", "hint"), [(1e-3, "milliseconds"), (1e3, "nanoseconds"), (1e-6, "in seconds")])
def test_frames_in_another_unit_are_named_by_the_fourth(fps, scale, hint):
    def clock(time):
        return time * scale

    for update in list(watched(clock, clock, fps, seconds=3))[3:]:
        (note,) = update.timeline.timestamps.notes
        assert hint in note


@pytest.mark.parametrize(
    ("scale", "offset_us", "hint"),
    [
        (1e-3, 0, "milliseconds"),
        (1e3, 0, "nanoseconds"),
        (1, 5_000_000, "add about -5000000 to the setup's `imu_offset_us`"),
        (1, -7 * 10**9, "7000.0 s before"),
    ],
)
def test_a_sensor_on_another_clock_is_named_within_a_second_and_never_read(scale, offset_us, hint):
    updates = list(watched(imu_clock=lambda time: time * scale + offset_us, seconds=25))
    assert hint in updates[30].timeline.timestamps.notes[0]
    assert all(update.timeline.timestamps.notes for update in updates[30:])
    assert all(update.readings.orientation is None for update in updates[30:] if update.readings)


def test_the_note_goes_when_the_stamps_are_mended():
    updates = list(watched(imu_clock=lambda time: time if time > 2e6 else time / 1000))
    assert updates[59].timeline.timestamps.notes
    assert not any(update.timeline.timestamps.notes for update in updates[66:])


@pytest.mark.parametrize("fps", [1, 6, 240])
def test_a_sound_sender_gets_no_note_for_one_wild_frame(fps):
    updates = watched(lambda time: time + 10**12 * (time == 2 * 10**6), fps=fps, seconds=6)
    assert not any(update.timeline.timestamps.notes for update in updates)
