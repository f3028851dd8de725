import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonoguide.inference.resampling import Sampler, advance
from sonoguide.timing import STEP_US

NO_IMU = np.empty((0, 5))
NO_GAZE = np.empty((0, 3))


def moments(times, imu=None):
    sampler = Sampler()
    found = {}
    for index, time in enumerate(times):
        sampler, readings, *_ = advance(sampler, int(time), NO_IMU if imu is None else imu[index], NO_GAZE)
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
    sampler = Sampler()
    sizes = []
    for packet in range(4):
        sampler, *_ = advance(sampler, None, numbered(range(packet * 5000, (packet + 1) * 5000)), NO_GAZE)
        sizes.append(len(sampler.imu))
    assert sizes[-1] == sizes[0] < 50_000
