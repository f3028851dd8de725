"""The poses, times and statuses in a PLUS sequence's header."""

import io

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from tests.support.sensor_logs import turning

from sonoguide.errors import InvalidInput
from sonoguide.readers.plus import reader
from sonoguide.readers.sensors.logs import read_imu
from sonoguide.sensors import rotations

POSES = turning(40, 100_000)
PROBE = Rotation.from_quat(POSES[:, 1:], scalar_first=True)
IMAGE = PROBE * rotations.from_degrees([90, 0, 0])
IMAGE_TO_MARKER = Rotation.from_rotvec([1, -2, 0.3])
MARKER = IMAGE * IMAGE_TO_MARKER.inv()
OTHER = Rotation.from_rotvec(np.random.default_rng(0).normal(size=(40, 3)))
SECONDS = 345 + POSES[:, 0] / 1e6


def text(rotation, scale=(1, 1, 1)):
    matrix = np.eye(4)
    matrix[:3, :3] = rotation.as_matrix() * scale
    return " ".join(map(str, matrix.ravel()))


def texts(poses, **options):
    return [text(rotation, **options) for rotation in poses]


def sequence(fields=None, kind="mha", **series):
    """Each frame's one pixel is its number."""
    series = {"Timestamp": SECONDS} | series
    entries = {f"Seq_Frame{i:04}_{name}": values[i] for i in range(40) for name, values in series.items()}
    sign = " = " if kind == "mha" else ":="
    listed = "".join(f"{name}{sign}{value}\n" for name, value in ((fields or {}) | entries).items())
    header = {
        "mha": f"ObjectType = Image\nDimSize = 1 1 40\nElementType = MET_UCHAR\n{listed}ElementDataFile = LOCAL\n",
        "nrrd": f"NRRD0004\ntype: uint8\nsizes: 1 1 40\nencoding: raw\n{listed}\n",
    }
    return io.BytesIO(header[kind].encode() + bytes(range(40)))


@pytest.mark.parametrize(
    ("fields", "series"),
    [
        ({}, {"ProbeToReferenceTransform": texts(PROBE), "StylusToTrackerTransform": texts(OTHER)}),
        ({}, {"ProbeToReferenceTransform": texts(OTHER), "ProbeToTrackerTransform": texts(PROBE)}),
        ({}, {"ReferenceToProbeTransform": texts(PROBE.inv()), "ProbeToStylusTransform": texts(OTHER)}),
        ({}, {"TransducerToTrackerTransform": texts(PROBE), "ReferenceToTrackerTransform": texts(OTHER)}),
        (
            {},
            {"ImageToReferenceTransform": texts(IMAGE, scale=(0.1, 0.2, 0)), "ProbeToTrackerTransform": texts(MARKER)},
        ),
        ({}, {"ImageToReferenceTransform": texts(OTHER[[0] * 40]), "ProbeToTrackerTransform": texts(PROBE)}),
        ({"ProbeToImageTransform": text(IMAGE_TO_MARKER.inv())}, {"ProbeToReferenceTransform": texts(MARKER)}),
        (
            {
                "ImageToTransducerTransform": text(OTHER[0], (0.1, 0.1, 0.1)),
                "TransducerToProbeTransform": text(IMAGE_TO_MARKER * OTHER[0].inv()),
            },
            {"ProbeToTrackerTransform": texts(MARKER)},
        ),
        (
            {},
            {
                "ProbeToTrackerTransform": texts(MARKER),
                "ImageToProbeTransform": [text(OTHER[0]), *[text(IMAGE_TO_MARKER)] * 38, text(OTHER[0])],
                "ImageToProbeTransformStatus": ["INVALID", *["OK"] * 38, "INVALID"],
            },
        ),
    ],
)
def test_the_probes_pose_under_any_name(fields, series):
    np.testing.assert_allclose(reader.read(sequence(fields, **series)).orientations, POSES, atol=1e-5)
    np.testing.assert_allclose(read_imu(sequence(fields, **series)), POSES, atol=1e-5)


@pytest.mark.parametrize("names", [["StylusToTracker"], ["Probe1ToTracker", "Probe2ToTracker"]])
def test_no_pose_is_guessed(names):
    series = {f"{name}Transform": texts(OTHER) for name in names}
    footage = reader.read(sequence(**series))
    assert footage.orientations is None
    assert "no valid pose" in footage.pose_notes[0]
    with pytest.raises(InvalidInput, match="no valid pose"):
        read_imu(sequence(**series))


@pytest.mark.parametrize(("kind", "field"), [("mha", "ImageStatus"), ("nrrd", "Status")])
def test_invalid_images_and_poses_are_skipped(kind, field):
    poses = texts(PROBE)
    poses[5:8] = text(OTHER[0]), "0 " * 16, "nan " * 16
    series = {
        field: ["INVALID" if index in (3, 20) else "OK" for index in range(40)],
        "ProbeToTrackerTransformStatus": ["OUT_OF_VIEW" if index == 5 else "OK" for index in range(40)],
    }
    footage = reader.read(sequence(kind=kind, ProbeToTrackerTransform=poses, **series))
    assert [decode().item() for _, decode in footage.frames] == [i for i in range(40) if i not in (3, 20)]
    np.testing.assert_allclose(footage.orientations, np.delete(POSES, [5, 6, 7], axis=0), atol=1e-5)
    assert "Seq_Frame0005 and 2 more: the pose" in footage.pose_notes[-1]
    assert "Seq_Frame0003 and 1 more: the image" in footage.notes[-1]


@pytest.mark.parametrize(
    "seconds",
    [
        *(np.where(np.arange(40) == frame, outlier, SECONDS) for frame in (0, 17, 39) for outlier in (0, 9999, np.nan)),
        (SECONDS - 347) % (2**32 / 1e6),
    ],
)
def test_the_clock_is_mended_for_frames_and_poses(seconds):
    footage = reader.read(sequence(Timestamp=seconds, ProbeToTrackerTransform=texts(PROBE)))
    assert [time_us for time_us, _ in footage.frames] == POSES[:, 0].tolist()
    np.testing.assert_allclose(footage.orientations, POSES, atol=1e-5)
    assert "Seq_Frame" in footage.notes[0]


def test_a_clock_that_is_reset_is_refused_at_its_frame():
    with pytest.raises(InvalidInput, match="Seq_Frame0025: the time goes back"):
        reader.read(sequence(Timestamp=np.r_[SECONDS[:25], SECONDS[:15] - 345]))


@pytest.mark.parametrize(("frame", "cause"), [(1, "0000: a pause follows"), (25, "0025: the time leaps ahead")])
def test_a_tracker_buffer_whose_clock_leaps_would_not_line_up_with_the_clip(frame, cause):
    seconds = SECONDS + 3 * (np.arange(40) >= frame)
    statuses = ["INVALID" if index == 10 else "OK" for index in range(40)]
    with pytest.raises(InvalidInput, match=cause):
        read_imu(
            sequence(Timestamp=seconds, ProbeToTrackerTransform=texts(PROBE), ProbeToTrackerTransformStatus=statuses)
        )


def test_frames_taken_now_and_then_keep_their_times():
    seconds = np.random.default_rng(0).integers(1, 40, 40).cumsum()
    footage = reader.read(sequence(Timestamp=seconds))
    assert [time_us / 1e6 for time_us, _ in footage.frames] == (seconds - seconds[0]).tolist()
