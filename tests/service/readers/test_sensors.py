import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.support.sensor_logs import X_IMU3, looking, table, turning

from sonoguide.errors import InvalidInput
from sonoguide.readers.sensors.logs import read_gaze, read_imu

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
    "0\tEye Tracker\t0,25\t0,5\n99\tMouse\t\t\n11000\tEye Tracker\t\t\n22000\tEye Tracker\t0,75\t0,125",
    "Pupil": "gaze_timestamp,confidence,x_norm,y_norm\n50,1,0.25,0.5\n50.011,0.1,0.4,0.4\n50.022,0.9,0.75,0.875",
}
PUPIL = "world_timestamp,world_index,gaze_timestamp,x_norm,y_norm,x_scaled,y_scaled,on_surf,confidence"
IMU = turning()
EYE = looking()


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
        (read_gaze, "time,x,y\n#VALUE!,0.5,0.5", "'time' cell"),
        (read_gaze, "gaze_timestamp,confidence,norm_pos_x,norm_pos_y\n50,1,0.25,0.5", "head-worn.*on_surface"),
        pytest.param(read_gaze, "time,x,y\n" + "0," * 200_000, "not delimited", id="endless line"),
        (read_gaze, TRACKERS["Pro Lab"].replace("Eye Tracker", "Mouse"), "Sensor is 'Eye Tracker'"),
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


def test_only_an_ngimus_own_header_is_taken_as_one_and_it_is_noted():
    notes = []
    found = read_imu(table('"Time (s)";W;X;Y;Z;', IMU * [1e-6, 1, -1, -1, -1], ";"), notes=notes)
    np.testing.assert_array_equal(found, IMU)
    assert "NGIMU" in notes[0]


@pytest.mark.parametrize("header", ["Time (s),w,x,y,z", "time [s],W,X,Y,Z", "Time (s),W,X,Y,Z,Yaw (°)"])
def test_a_look_alike_needs_its_convention(header):
    rows = np.column_stack([IMU * [1e-6, 1, 1, 1, 1], np.zeros(500)])[:, : header.count(",") + 1]
    with pytest.raises(InvalidInput, match="`imu_convention`"):
        read_imu(table(header, rows))
    np.testing.assert_array_equal(read_imu(table(header, rows), "sensor_to_world"), IMU)
    np.testing.assert_array_equal(read_imu(table(header, rows), "world_to_sensor"), IMU * [1, 1, -1, -1, -1])


def test_a_stated_convention_wins_over_the_header():
    notes = []
    rows = IMU * [1e-6, 1, 1, 1, 1]
    np.testing.assert_array_equal(read_imu(table("Time (s),W,X,Y,Z", rows), "sensor_to_world", notes), IMU)
    np.testing.assert_array_equal(read_imu(table(X_IMU3, IMU * [1, 1, -1, -1, -1]), "world_to_sensor", notes), IMU)
    assert not notes


@pytest.mark.parametrize("nothing", ["0", "0.0", "", "NaN", "NA", "#N/A", "null"])
@pytest.mark.parametrize("keeps_time", [True, False])
def test_a_few_rows_with_no_reading_are_lost_samples(nothing, keeps_time):
    lost = [0, 1, 2, 250, 499] if keeps_time else [100, 101, 102, 103, 104, 105, 499]

    def spoilt(rows):
        blank = [nothing] * (rows.shape[1] - 1)
        return [
            [row[0] if keeps_time else nothing, *blank] if i in lost else row for i, row in enumerate(rows.tolist())
        ]

    notes = []
    np.testing.assert_array_equal(read_imu(table(X_IMU3, spoilt(IMU)), notes=notes), np.delete(IMU, lost, axis=0))
    assert not keeps_time or "line 2 and 4 more: there is no reading" in notes[0]
    gaze = read_gaze(table("time_us,x,y", spoilt(EYE)))
    np.testing.assert_array_equal(gaze[~np.isnan(gaze[:, 1])], np.delete(EYE, lost, axis=0))


@pytest.mark.parametrize(("scale", "shift"), [(2, -1), (1, -0.5), (2, 0), (100, 0), (1920, 0), (40, -20)])
def test_gaze_in_another_range_is_refused(scale, shift):
    with pytest.raises(InvalidInput, match=r"line \d+: .* outside 0 to 1"):
        read_gaze(table("time_us,x,y", EYE * [1, scale, scale] + [0, shift, shift]))


def test_a_glance_away_and_a_placeholder_are_no_other_range():
    rows = EYE.copy()
    rows[:60, 1] = 1.4
    rows[100:400, 1:] = -1
    notes = []
    found = read_gaze(table("time_us,x,y", rows), notes)
    np.testing.assert_array_equal(found, np.where(rows == -1, np.nan, rows))
    assert "line 2 and 59 more: the eye is off the frame" in notes[1]


def pro_lab(unit, norm, ticks_us, events):
    """Samples start 0.8 s after the recording, among events and the mouse's rows, and with decimal commas."""
    header = f"Recording timestamp{unit}\tSensor\tParticipant name\tEvent\tGaze point X {norm}\tGaze point Y {norm}"
    rows = [(time + 800_000, "Eye Tracker", "P", "", f"{x}", f"{y}") for time, x, y in EYE.tolist()]
    rows += [(time, "", "P", event, "", "") for time, event in [(0, "RecordingStart"), *events]]
    rows += [(time, "Mouse", "P", "", "", "") for time in range(5000, 10**7, 70_000)]
    cells = [(int(time // ticks_us), *(cell.replace(".", ",") for cell in rest)) for time, *rest in sorted(rows)]
    return table(header, cells, "\t")


@pytest.mark.parametrize(
    "form", [(" [μs]", "[MCS norm]", 1), (" [ms]", "[MCS norm]", 1000), ("", "(MCSnorm)", 1), ("", "(MCSnorm)", 1000)]
)
def test_a_pro_lab_export_is_timed_from_its_recordings_start_or_its_videos(form):
    np.testing.assert_array_equal(read_gaze(pro_lab(*form, [])), EYE + np.array([800_000, 0, 0]))
    found = read_gaze(pro_lab(*form, [(300_000, "ScreenRecordingStart")]))
    np.testing.assert_array_equal(found, EYE + np.array([500_000, 0, 0]))
    with pytest.raises(InvalidInput, match="a second video"):
        read_gaze(pro_lab(*form, [(300_000, "VideoStimulusStart"), (4_000_000, "VideoStimulusStart")]))


@pytest.mark.parametrize("first_row", [0, 120])
def test_a_pupil_surface_export_is_timed_from_its_recordings_start(first_row):
    eye = EYE.copy()
    eye[200:550, 1] = 9
    rows = [
        (500 + time // 32_000 * 0.032, int(time // 32_000), 500 + time / 1e6, x, 1 - y, x, 1 - y, x < 1, 0.9)
        for time, x, y in eye[first_row:].tolist()
    ]
    found = read_gaze(table(PUPIL, rows))
    eye[200:550, 1:] = np.nan
    np.testing.assert_allclose(found[:, 1:], eye[first_row:, 1:])
    np.testing.assert_allclose(found[:, 0], eye[first_row:, 0], atol=8000)


@pytest.fixture(scope="module")
def long_log():
    """It spans several chunks."""
    return turning(6000, 1000)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    newline=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    remark=st.sampled_from(["", "fine", '"a, ""b"""', '"two\nlines"', "# 3"]),
    row=st.integers(0, 5999),
    fault=st.sampled_from(["1,x,0,0,0,", "1,1,0,0", "1,1,0,0,0,,7", "1,3,0,0,0,"]),
)
def test_a_long_table_reads_alike_in_every_chunk_and_its_errors_name_their_line(long_log, newline, remark, row, fault):
    lines = [f"{X_IMU3},Remark", *(",".join([*map(str, each), remark]) for each in long_log.tolist())]
    np.testing.assert_array_equal(read_imu(file(newline.join(lines))), long_log)
    line = len(newline.join([*lines[: row + 1], fault]).splitlines())
    with pytest.raises(InvalidInput, match=f"line {line}: "):
        read_imu(file(newline.join([*lines[: row + 1], fault, *lines[row + 1 :]])))


def test_memory_is_in_proportion_to_the_samples():
    log = table(X_IMU3, turning(60_000, 1000))
    tracemalloc.start()
    samples = read_imu(log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * samples.nbytes
