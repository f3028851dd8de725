import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sonoguide.sensors import quaternions, rotations

turns = st.tuples(*[st.floats(-100, 100)] * 3).map(rotations.from_degrees)


@given(turns, turns, turns, st.sampled_from([-1, 1, 0.998]))
def test_a_turn_is_in_the_probe_frame_whatever_the_world_or_sign(world, before, turn, scale):
    start, end = (rotations.to_quaternion(world * pose) for pose in (before, before * turn))
    assert quaternions.turn_between(start, scale * end) == pytest.approx(rotations.to_quaternion(turn), abs=1e-9)


@pytest.mark.parametrize(
    ("degrees", "axis", "lands_on"),
    [((90, 0, 0), (0, 0, 1), (0, -1, 0)), ((0, 90, 0), (0, 0, 1), (1, 0, 0)), ((0, 0, 90), (1, 0, 0), (0, 1, 0))],
    ids=["tilt swings the beam away", "rock swings it right", "twist turns about it"],
)
def test_the_axes(degrees, axis, lands_on):
    turn = rotations.from_degrees(degrees)
    assert turn.apply(axis) == pytest.approx(lands_on, abs=1e-9)
    assert rotations.to_quaternion(turn) == pytest.approx(np.array([90, *degrees]) / 90 / np.sqrt(2))


@given(st.lists(turns, min_size=2, max_size=4), st.sampled_from([-1, 1]))
def test_the_written_out_formulas_agree_with_scipy(turns, sign):
    first = turns[0]
    rest = Rotation.concatenate(turns[1:])
    product = quaternions.product(sign * rotations.to_quaternion(first), rotations.to_quaternion(rest))
    assert (Rotation.from_quat(product, scalar_first=True).inv() * first * rest).magnitude() == pytest.approx(
        0, abs=1e-7
    )
    assert quaternions.to_degrees(sign * rotations.to_quaternion(rest)) == pytest.approx(rest.as_rotvec(degrees=True))


@given(turns)
def test_a_turn_in_degrees_has_the_quaternion_that_scipy_gives(turn):
    assert quaternions.of_degrees(turn.as_rotvec(degrees=True)) == pytest.approx(rotations.to_quaternion(turn))
