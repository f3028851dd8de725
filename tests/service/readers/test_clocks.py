"""A log's clock is fixed where the right time is certain. Otherwise the refusal names the line."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.support.sensor_logs import X_IMU3, looking, table, timed, turning

from sonoguide.errors import InvalidInput
from sonoguide.readers.sensors.logs import read_gaze, read_imu

IMU = turning()
TIMES = IMU[:, 0]
BOOTED_US = 19_150_794
quick = settings(max_examples=40, derandomize=True, deadline=None)


def read(times, rows=IMU, header=X_IMU3):
    notes = []
    return read_imu(table(header, timed(rows, times)), notes=notes), " ".join(notes)


@quick
@given(st.sampled_from([2**24, 2**31, 2**32, 2**16 * 1000, 2**32 * 1000, 86_400 * 10**6]), st.integers(1, 499))
def test_a_clock_that_wraps_is_counted_on(span_us, row):
    found, notes = read((TIMES - TIMES[row] + 7) % span_us)
    np.testing.assert_array_equal(found, IMU)
    assert f"line {row + 2}: the clock wraps" in notes


def test_a_signed_counter_and_one_that_wraps_again_and_again():
    np.testing.assert_array_equal(read((TIMES - 10**6) % 2**32 - 2**31)[0], IMU)
    long = turning(5000)
    np.testing.assert_array_equal(read(long[:, 0] % 2**24, long)[0], long)


@quick
@given(st.integers(0, 496), st.integers(1, 4), st.sampled_from([0, 10**8, 2**32 - 1, -1, 1e300, np.nan]))
def test_outlying_times_are_taken_from_their_neighbours(row, run, outlier_us):
    times = TIMES + BOOTED_US
    times[row : row + run] = outlier_us
    found, notes = read(times)
    np.testing.assert_array_equal(found, IMU)
    assert f"line {row + 2}" in notes


@quick
@given(st.integers(1, 498), st.sampled_from([-3e6, -2e5, 2e5, 3e6]))
def test_so_is_one_that_is_only_a_little_off(row, error_us):
    np.testing.assert_array_equal(read(TIMES + BOOTED_US + error_us * (np.arange(500) == row))[0], IMU)


@pytest.mark.parametrize("row", [0, 200, 500])
@pytest.mark.parametrize("junk", [[0, 1, 0, 0, 0], [4e9, 1, 0, 0, 0]])
def test_a_row_that_is_junk_throughout_is_skipped(row, junk):
    rows = np.insert(timed(IMU, TIMES + BOOTED_US), row, junk, axis=0)
    found, notes = read(rows[:, 0], rows)
    np.testing.assert_array_equal(found, IMU)
    assert f"line {row + 2}: the time is missing or out of line, so the sample is skipped" in notes


@quick
@given(st.integers(5, 495), st.sampled_from([-BOOTED_US, -(10**6), -200_000, 3 * 10**6, 10**8, 17 * 10**14]))
def test_a_clock_that_is_set_is_refused_at_its_line(row, leap_us):
    line = row + 2 - (0 < leap_us < 10**9 and row <= 51)  # an early pause is named by the row before it
    with pytest.raises(InvalidInput, match=f"line {line}: "):
        read(TIMES + BOOTED_US + leap_us * (np.arange(500) >= row))


def test_a_dropout_is_kept_as_it_is():
    rows = np.delete(IMU, slice(200, 300), axis=0)
    found, notes = read(rows[:, 0], rows)
    np.testing.assert_array_equal(found, rows)
    assert "line 202: no sample came" in notes


@pytest.mark.parametrize("early_us", [400_000, 3_000_000])
def test_a_first_row_that_may_or_may_not_be_stray_matters_only_if_it_starts_the_clock(early_us):
    times = np.r_[-early_us, TIMES[1:]]
    with pytest.raises(InvalidInput, match="line 2: a pause follows"):
        read(times + BOOTED_US)
    np.testing.assert_array_equal(read(times, header="time_us,qw,qx,qy,qz")[0], timed(IMU, times))


@quick
@given(st.integers(2, 20), st.sampled_from([0, 1, 30, 900]), st.sampled_from([0, BOOTED_US, 2**32 - 10**6]))
def test_samples_stamped_in_batches_are_spread_out(size, apart_us, origin_us):
    rows = IMU[: 500 // size * size]
    batch, place = np.divmod(np.arange(len(rows)), size)
    found, notes = read((origin_us + batch * size * 20_000 + place * apart_us) % 2**32, rows)
    np.testing.assert_array_equal(found, rows)
    assert "batches" in notes


def test_a_batch_arrives_with_its_last_sample_and_is_not_spread_over_a_dropout():
    rows = np.delete(IMU, slice(200, 300), axis=0)
    arrivals = rows[:, 0] // 100_000 * 100_000 + 80_000
    np.testing.assert_array_equal(read(arrivals, rows, "time_us,qw,qx,qy,qz")[0], rows)


@pytest.mark.parametrize("resolution_us", [10**6, 10**9])
def test_times_that_have_lost_their_digits_are_refused(resolution_us):
    with pytest.raises(InvalidInput, match="line 3: times repeat"):
        read(TIMES // resolution_us * resolution_us)


@pytest.mark.parametrize("order", [np.arange(500)[::-1], np.random.default_rng(0).permutation(500)])
def test_rows_sorted_some_other_way_are_put_back(order):
    np.testing.assert_array_equal(read(TIMES[order], IMU[order])[0], IMU)


def test_neighbours_that_swapped_places_are_put_back():
    order = np.arange(500)
    order[[100, 101, 300, 301]] = 101, 100, 301, 300
    np.testing.assert_array_equal(read(TIMES[order], IMU[order])[0], IMU)


@pytest.mark.parametrize("times", [TIMES % 2**16, np.random.default_rng(0).integers(0, 10**7, 500)])
def test_times_that_tell_no_order_are_refused(times):
    with pytest.raises(InvalidInput, match="line"):
        read(times)


def test_a_gaze_files_clock_is_mended_and_refused_alike():
    rows = looking()
    times = (rows[:, 0] - 10**6) % 2**32
    times[[0, 310]] = 5, 2e9

    def pupil(times):
        seen = [(time / 1e6, x, 1 - y, 1) for time, x, y in timed(rows, times).tolist()]
        return read_gaze(table("gaze_timestamp,x_norm,y_norm,confidence", seen))

    np.testing.assert_allclose(pupil(times), rows)
    with pytest.raises(InvalidInput, match="line 302: the time goes back"):
        pupil(rows[:, 0] % rows[300, 0])
