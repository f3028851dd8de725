import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonoguide.errors import InvalidInput
from sonoguide.readers.sensors import read_gaze, read_imu

GAZE = [["time", "x", "y"], ["0.0", "0.25", "0.5"], ["0.011", "", ""], ["0.022", "0.75", "0.125"]]


def file(text):
    return io.BytesIO(text.encode())


@given(
    separator=st.sampled_from([",", ";", "\t", ", "]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.sampled_from(["", "\ufeff", "Gaze export; time, 2026\n\n"]),
    quote=st.sampled_from(["", '"']),
    decimal=st.sampled_from(".,"),
    order=st.permutations(range(3)),
)
def test_a_table_as_people_save_it(separator, newline, case, title, quote, decimal, order):
    decimal = decimal if quote or "," not in separator else "."
    rows = [[f"{quote}{case(row[i]).replace('.', decimal)}{quote}" for i in order] for row in GAZE]
    text = title + newline.join(separator.join(row) for row in [*rows, [""] * 3])
    np.testing.assert_array_equal(
        read_gaze(file(text)), [[0, 0.25, 0.5], [11_000, np.nan, np.nan], [22_000, 0.75, 0.125]]
    )


def test_both_imus_give_the_same_samples_from_the_clips_start():
    x_imu3 = read_imu(file("Timestamp (us),W,X,Y,Z\n5000000,0.8,0.6,0,0\n5020000,0.8,0,0.6,0"))
    ngimu = read_imu(file("Time (s),W,X,Y,Z\n7.00,0.8,-0.6,0,0\n7.02,0.8,0,-0.6,0"))
    assert x_imu3.tolist() == ngimu.tolist() == [[0, 0.8, 0.6, 0, 0], [20_000, 0.8, 0, 0.6, 0]]


@pytest.mark.parametrize(
    ("reader", "text", "cause"),
    [
        (read_gaze, "", "header"),
        (read_gaze, "time,x,y", "no samples"),
        (read_gaze, "time,x,x,y\n0,0,0,0", "named twice"),
        (read_gaze, "time,x,y\n0,0.5,0.5\n11,0.5,0.5", "seconds"),
        (read_gaze, "time,x,y\n0,512,300", "pixels"),
        (read_gaze, "time,x,y\n0,0,5,0,5", "line 2: it has 5 cells"),
        (read_gaze, "time,x,y\n\n,0.5,0.5", "line 3: the time is missing"),
        (read_gaze, "time,x,y\n0,half,0.5", "'x' cell"),
        (read_gaze, "time,x,y\n#N/A,0.5,0.5", "'time' cell"),
        (read_gaze, "time,x,y\n0,0.5,", "both x and y"),
        (read_imu, "time,w,x,y,z\n0,1,0,0,0", r"timestamp \(us\)"),
        (read_imu, "Timestamp (us),W,X,Y,Z\n0,0,0,0,0", "unit length"),
        (read_imu, "Timestamp (us),W,X,Y,Z\n0,1,0,0,0\n20,1,0,0,0", "rate"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(reader, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        reader(file(text))


@given(st.binary(max_size=200))
def test_no_bytes_crash_the_reader(noise):
    with pytest.raises(InvalidInput):
        read_imu(io.BytesIO(b"Timestamp (us),W,X,Y,Z\n" + noise))
