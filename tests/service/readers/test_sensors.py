import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonoguide.errors import InvalidInput
from sonoguide.readers.sensor_logs import read_gaze, read_imu

GAZE = [["time", "x", "y"], ["0.0", "0.25", "0.5"], ["0.011", "", ""], ["0.022", "0.75", "0.125"]]
PYGAZE = "TimeStamp\tEvent\t" + "\t".join(
    f"{n}{e}" for e in ("Left", "Right") for n in ("GazePointX", "GazePointY", "Validity")
)
SDK = "Time\t" + "\t".join(f"{eye}{name}" for eye in "LR" for name in ("GazePos2dx", "GazePos2dy", "Validity"))
TRACKERS = {
    "plain": "time_ms;y;x\n0;0,5;0,25\n11;;\n22;0,125;0,75",
    "Tobii SDK": f"{SDK}\n9000\t.2\t.5\t0\t.3\t.5\t0\n20000\t-1\t-1\t4\tNaN\tNaN\t4\n31000\t.75\t.125\t0\t-1\t-1\t4",
    "PyGaze": f"display resolution: 800x400\n{PYGAZE}\n5\t\t200\t200\t1\t200\t200\t1\n6\tstart\n"
    "16\t\t-1\t-1\t0\t-1\t-1\t0\n27\t\t9\t9\t0\t600\t50\t1",
    "Pro Lab": "Recording timestamp [μs]\tSensor\tGaze point X [MCSnorm]\tGaze point Y [MCSnorm]\n0\t\t\t\n"
    "70\tEye Tracker\t0,25\t0,5\n99\tMouse\t\t\n11070\tEye Tracker\t\t\n22070\tEye Tracker\t0,75\t0,125",
    "Pupil": "gaze_timestamp,confidence,norm_pos_x,norm_pos_y\n50,1,0.25,0.5\n"
    "50.011,0.1,0.4,0.4\n50.022,0.9,0.75,0.875",
}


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


@pytest.mark.parametrize("tracker", TRACKERS)
def test_every_tracker_gives_the_same_samples(tracker):
    expected = [[0, 0.25, 0.5], [11_000, np.nan, np.nan], [22_000, 0.75, 0.125]]
    np.testing.assert_allclose(read_gaze(file(TRACKERS[tracker])), expected)


def test_both_imus_give_the_same_samples_from_the_clips_start():
    x_imu3 = read_imu(file("Timestamp (us),W,X,Y,Z\n5000000,0.8,0.6,0,0\n5020000,0.8,0,0.6,0"))
    ngimu = read_imu(file("Time (s),W,X,Y,Z\n7.00,0.8,-0.6,0,0\n7.02,0.8,0,-0.6,0"))
    plain = read_imu(file("qx,qy,qz,qw,time_ms\n0.6,0,0,0.8,0\n0,0.6,0,0.8,20"))
    assert plain.tolist() == x_imu3.tolist() == ngimu.tolist() == [[0, 0.8, 0.6, 0, 0], [20_000, 0.8, 0, 0.6, 0]]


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
        (read_imu, "time,w,x,y,z\n0,1,0,0,0", "time_s,qw"),
        (read_imu, "time_s,q0,q1,q2,q3\n0,1,0,0,0", "order"),
        (
            read_gaze,
            "Recording timestamp,Sensor,Gaze point X (MCSnorm),Gaze point Y (MCSnorm)\n0,Eye Tracker,0,0",
            "unit",
        ),
        (read_gaze, f"{PYGAZE}\n0\t\t1\t1\t1\t1\t1\t1", "display resolution"),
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
