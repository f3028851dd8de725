"""The pose and the scale that a source's matrices give, or that they must not give."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from tests.support.igtl import TrackedProbe

from sonoguide.readers.plus import reader
from sonoguide.sensors import rotations
from sonoguide.transports.igtl.incoming import Image, Transform
from sonoguide.transports.igtl.packets import Packets
from sonoguide.transports.igtl.tracking import LOST, NO_POSE, UNKNOWN_AXES, Rig, Tracking

ROWS = 60
COLUMNS = 80
BLACK = np.zeros((ROWS, COLUMNS), np.uint8)
PROBE = TrackedProbe(columns=COLUMNS)
IDENTITY = np.eye(4)
LENGTHS = st.floats(0.11, 0.8).filter(lambda mm: min(abs(mm - 0.2), abs(mm - 0.5)) > 0.001)


def image(matrix, ms=0, name="Image_Reference", pixels=BLACK, **metadata):
    return Image(name, matrix, ms / 1000, ms * 1000, ms * 1000, metadata, pixels)


def transform(name, matrix, ms=0, clock_ms=0, **metadata):
    return Transform(name, matrix, ms / 1000, (ms + clock_ms) * 1000, ms * 1000, metadata)


def placed(*messages, **rig):
    """Where the last image is."""
    tracking = Tracking(Rig(**rig))
    return [tracking.place(each) if isinstance(each, Image) else tracking.add(each) for each in messages][-1]


def tilted(degrees):
    return rotations.from_degrees([degrees, 0, 0])


def assert_probe_is_at(placement, probe, pose):
    assert (placement.pose.probe.inv() * probe.room * pose).magnitude() < 1e-6


@given(st.integers(0, 2**32), LENGTHS, LENGTHS, st.booleans(), st.booleans(), st.sampled_from([1, -1, 0, 7]))
def test_the_probe_frame_and_the_target_follow_the_pixels(seed, width, height, upside_down, rigid, thickness):
    probe = TrackedProbe(seed, (width, height), COLUMNS)
    pose, turn = Rotation.random(2, rng=seed)
    stored = np.diag([1.0, -1 if upside_down else 1, thickness, 1])
    stored[1, 3] = (ROWS - 1) * upside_down
    # Slicer keeps the spacing and any flips in the image, under a transform that is rigid.
    own = np.diag([-width, -height, width, 1]) if rigid else IDENTITY
    stored[2, 2] = np.sign(thickness or 1) if rigid else thickness

    def sent(pose):
        return probe.image_to_world(pose) @ stored @ np.linalg.inv(own)

    placement = placed(transform("ImageToReference", sent(pose)), image(own, name="US"), upside_down=upside_down)
    assert_probe_is_at(placement, probe, pose)
    assert placement.spacing == pytest.approx((width, height))
    assert placement.pose.turned(turn) == pytest.approx(sent(pose * turn), abs=1e-6)


def test_a_stream_and_its_recording_give_the_same_orientation():
    marker = PROBE.marker_to_world(tilted(10))
    fields = {
        "ImageToProbeTransform": " ".join(map(str, PROBE.image_to_marker.ravel())),
        "Seq_Frame0000_ProbeToTrackerTransform": " ".join(map(str, marker.ravel())),
        "Seq_Frame0000_Timestamp": 0,
    }
    (recorded,) = reader.read_orientations(io.BytesIO("".join(f"{k} = {v}\n" for k, v in fields.items()).encode()), [])
    streamed = placed(image(marker @ PROBE.image_to_marker)).pose.probe
    assert rotations.to_quaternion(streamed) == pytest.approx(recorded[1:])


@pytest.mark.parametrize(
    ("diagonal", "spacing"),
    [
        ((0.3, 0.3), (0.3, 0.3)),
        ((-0.21, 0.18), (0.21, 0.18)),
        ((1, 1), None),
        ((0.3, 1), None),
        ((0.2, 0.2), None),
        ((0.5, -0.5), None),
        ((0, 0), None),
        ((np.nan, 0.3), None),
        ((300, 300), None),
        ((0.9, 0.01), None),
    ],
)
def test_untracked_video_has_no_pose_and_a_made_up_spacing_is_no_scale(diagonal, spacing):
    placement = placed(image(np.diag([*diagonal, 1, 1]).astype(float)))
    assert (placement.pose, placement.why_no_pose) == (None, NO_POSE)
    assert placement.spacing == (spacing and pytest.approx(spacing))


def test_two_scales_that_differ_are_no_scale():
    pose = transform("ImageToReference", PROBE.image_to_world(tilted(1)))
    assert placed(pose, image(np.diag([0.3, 0.3, 1, 1]))).spacing is None
    assert placed(pose, image(np.diag([0.4, 0.4, 1, 1]))).spacing == pytest.approx((0.4, 0.4))


MARKER = PROBE.marker_to_world(tilted(3))


@pytest.mark.parametrize(
    "messages",
    [
        [image(MARKER)],
        [transform("ImageToReference", MARKER), image(IDENTITY)],
        [transform("ProbeToTracker", MARKER), image(np.diag([0.3, 0.3, 1, 1]))],
        [transform("ProbeToTracker", MARKER), image(np.diag([0.2, 0.2, 0.2, 1]), name="Image_Probe")],
        [transform("ImageToProbe", IDENTITY), transform("ProbeToTracker", MARKER), image(IDENTITY)],
    ],
)
def test_a_markers_axes_are_never_taken_for_the_probes(messages):
    assert placed(*messages).why_no_pose == UNKNOWN_AXES
    followed = messages[-2 if len(messages) > 1 else 0].name
    assert_probe_is_at(placed(*messages, pose=followed, mounting=PROBE.mounting), PROBE, tilted(3))


def test_a_mounting_is_not_applied_to_a_calibrated_image_and_another_tool_is_not_followed():
    assert placed(image(PROBE.image_to_world(tilted(1))), mounting=PROBE.mounting).why_no_pose == NO_POSE
    assert placed(transform("Stylus", MARKER), image(IDENTITY), mounting=PROBE.mounting).why_no_pose == NO_POSE


def test_a_matrix_that_stops_changing_is_no_pose():
    still = [image(PROBE.image_to_world(tilted(2)), ms) for ms in (100, 400, 700)]
    assert placed(*still[:2]).pose
    assert placed(*still).why_no_pose == NO_POSE
    assert placed(image(PROBE.image_to_world(tilted(1))), *still).why_no_pose == LOST


def test_an_embedded_pose_is_lost_when_the_marker_or_a_status_says_so():
    first = [transform("ProbeToReference", MARKER), image(PROBE.image_to_world(tilted(3)))]
    later = PROBE.image_to_world(tilted(4))
    assert placed(*first, image(later, 200)).why_no_pose == LOST
    assert placed(*first, transform("ProbeToReference", IDENTITY, 30), image(later, 30)).why_no_pose == LOST
    missing = transform("ProbeToReference", MARKER, 30, TransformStatus="MISSING")
    assert placed(*first, missing, image(later, 30)).why_no_pose == LOST
    assert placed(first[1], image(later, 30, ProbeToTrackerTransformStatus="OUT_OF_VIEW")).why_no_pose == LOST
    assert placed(first[1], image(later, 30, ReferenceToTrackerTransformStatus="MISSING")).why_no_pose == LOST
    assert placed(first[1], image(later, 30, StylusToTrackerTransformStatus="MISSING")).pose


@pytest.mark.parametrize("clock_ms", [0, 3_600_000, -5_000])
def test_an_image_gets_the_nearest_pose_whatever_the_trackers_clock(clock_ms):
    poses = [
        transform("ImageToTracker", PROBE.image_to_world(tilted(ms / 20)), ms, clock_ms) for ms in range(0, 400, 20)
    ]
    assert_probe_is_at(placed(*poses, image(IDENTITY, 205)), PROBE, tilted(10))


def test_on_a_shared_clock_an_image_that_comes_late_gets_the_pose_of_its_own_time():
    poses = [transform("ImageToTracker", PROBE.image_to_world(tilted(ms / 20)), ms) for ms in range(0, 400, 20)]
    assert_probe_is_at(placed(*poses, Image("US", IDENTITY, 0.1, 100_000, 390_000, {}, BLACK)), PROBE, tilted(5))


@given(LENGTHS, LENGTHS)
def test_pixels_are_made_square_and_keep_their_size_while_the_scale_wavers(width, height):
    bar = BLACK.copy()
    bar[:, 20:60] = 255
    picture = image(IDENTITY, pixels=bar)
    packets = Packets(picture)
    packet = packets.build(picture, None, (width, height))
    raw = packet.frame.raw
    size_mm = packet.include.pixel_size_mm
    bright = np.frombuffer(raw.pixels, np.uint8).reshape(raw.height, raw.width)[0].sum() / 255
    assert (raw.height, size_mm) == (ROWS, height)
    assert bright * size_mm == pytest.approx(40 * width, abs=size_mm)
    sizes = {packets.build(picture, None, (width * waver, height)).frame.raw.width for waver in (1.0002, 0.9998)}
    assert len(sizes | {packets.build(picture, None, None).frame.raw.width}) == 1


@pytest.mark.parametrize(
    ("matrix", "microns", "spacing"),
    [
        (IDENTITY, "215.389", (0.215389, 0.215389)),
        (IDENTITY, "0", None),
        (PROBE.image_to_world(tilted(5)), "392", (0.392, 0.392)),
        (PROBE.image_to_world(tilted(5)), "215.389", None),  # the calibration is for another depth
    ],
)
def test_a_clarius_states_its_scale_in_the_metadata(matrix, microns, spacing):
    assert placed(image(matrix, micronsPerPixel=microns)).spacing == pytest.approx(spacing)
