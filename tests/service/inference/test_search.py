"""The search that stands between the pose and `hold`, on a head whose landmarks are two points, and on the phantom."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from tests.support import scans

from sonoguide.client import open_scan
from sonoguide.inference import cues, steering
from sonoguide.inference.evidence import Evidence, Sighting
from sonoguide.inference.search import Search
from sonoguide.inference.survey import Survey
from sonoguide.messages import Probe
from sonoguide.releases.manifest import Guidance
from sonoguide.sensors import quaternions
from sonoguide.simulation import phantom
from sonoguide.simulation.demo import follow_advice
from sonoguide.simulation.hands import CueFollower

BEARINGS = (-0.28, 0.3)
ROOM = Rotation.from_rotvec([1, -2, 0.5])


def sightings(pose, bearings=BEARINGS):
    """Each landmark fades as the image plane leaves it."""
    heights = [np.degrees(pose.inv().apply([math.sin(each), 0, math.cos(each)])[1]) for each in bearings]
    return tuple(Sighting(0.8 * math.exp(-((h / 7) ** 2) / 2), b) for h, b in zip(heights, bearings, strict=True))


def surveyed(poses, bearings=BEARINGS, survey=None, fetus=None):
    for pose in poses:
        orientation = quaternions.to_quaternion(ROOM * pose)
        survey = survey or Survey(reference=tuple(orientation))
        survey = survey.having_seen(orientation, sightings(fetus.inv() * pose if fetus else pose, bearings))
    return survey


def tilts(start, end, twist):
    return [
        quaternions.from_degrees([0, 0, twist]) * quaternions.from_degrees([t, 0, 0])
        for t in np.linspace(start, end, 25)
    ]


@given(st.floats(-20, 20), st.booleans())
def test_one_sweep_across_both_landmarks_gives_the_twist(twist, faces_right):
    sweep = [*tilts(-18, 18, twist), *tilts(18, 0, twist)]
    fix = surveyed(sweep, BEARINGS[:: 1 if faces_right else -1]).fix()
    assert fix == pytest.approx((0, -twist), abs=3)


def test_there_is_no_fix_from_half_a_sweep_or_from_landmarks_one_above_the_other():
    half = surveyed(tilts(-18, 0, 10))
    assert (half.fix(), half.tilt_to_explore(heading=-1)) == (None, 1)
    assert surveyed(tilts(-18, 18, 10), (0.05, 0.1)).fix() is None


def test_a_survey_is_forgotten_when_the_fetus_moves():
    survey = surveyed([*tilts(-18, 18, 0), *tilts(18, 0, 0)])
    resting = [Rotation.identity()] * 8
    assert surveyed(resting, survey=survey).fix() is not None
    assert surveyed(resting, survey=survey, fetus=quaternions.from_degrees([15, 0, 0])).fix() is None


def run_blind_to_twist(twist, *, has_imu=True, obedience=1, side=1, steps=150):
    """The pose sees the tilt alone, as on an unseen fetus. Gives each step's cue and true angle from the plane."""
    rng = np.random.default_rng(0)
    pose = quaternions.from_degrees([12, 0, twist])
    follow = CueFollower(rng)
    search = Search()
    last = None
    run = []
    for _ in range(steps):
        tilt, rock, _ = pose.inv().as_rotvec(degrees=True)
        seen = sightings(pose)
        shows = all(each.level > 0.4 for each in seen)
        evidence = Evidence(shows, shows, shows, seen, side * tilt, math.radians(rock), facing=1)
        search = search.having_seen(evidence, quaternions.to_quaternion(ROOM * pose) if has_imu else None)
        if has_imu:
            by_pose = steering.Pose(cues.Turn.of_degrees([tilt, rock, 0], [2, 2, 2]), abs(tilt), abs(tilt), True)
            (cue, _), search = steering.by_pose_and_search(search, evidence, by_pose, Guidance(state_size=0), last)
        else:
            cue, search = steering.without_imu(search, evidence, Guidance(state_size=0), last)
        last = cue.manoeuvre
        run.append((cue, np.degrees(np.arccos(pose.as_matrix()[1, 1]))))
        move = follow(Probe(status="ok", cue=cue))
        move = np.zeros(3) if move is None else quaternions.at_most(obedience * move / 4, 2)
        pose = pose * quaternions.from_degrees(move + rng.normal(0, 0.2, 3))
    assert len(search.model_dump_json()) < 1200
    return run


@pytest.mark.parametrize("twist", [-20, 0, 16])
@pytest.mark.parametrize(("has_imu", "side"), [(True, 1), (False, 1), (False, -1)])
def test_hold_is_said_only_on_the_plane_though_the_pose_sees_no_twist(twist, has_imu, side):
    held = [
        off for cue, off in run_blind_to_twist(twist, has_imu=has_imu, side=side, steps=210) if cue.manoeuvre == "hold"
    ]
    assert len(held) > 20
    assert max(held) < 10


@pytest.mark.parametrize(("obedience", "confidence"), [(1, 0.8), (0, 0.5), (-1, 0.5)])
def test_without_an_imu_only_a_hand_that_follows_earns_confidence(obedience, confidence):
    run = run_blind_to_twist(16, has_imu=False, obedience=obedience)
    turns = [cue for cue, _ in run if cue.manoeuvre in ("tilt", "twist")]
    assert max(cue.confidence for cue in turns) == pytest.approx(confidence, abs=0.06)


@pytest.mark.parametrize("target", ["head", "femur"])
@pytest.mark.parametrize("has_imu", [True, False])
async def test_a_person_who_follows_the_cue_reaches_the_plane(server, target, has_imu):
    follow = CueFollower(np.random.default_rng(1))
    async with open_scan(server.grpc, target) as scan:
        render = partial(phantom.render, target)
        run = [x async for x in follow_advice(scan.step, render, steps=120, seed=100, follow=follow, has_imu=has_imu)]
    last = run[-1].step.probe
    assert (last.status, last.cue.manoeuvre) == ("ok" if has_imu else "no_imu", "hold")
    assert run[-1].true_distance_deg < 7
    assert has_imu or (last.cue.source, last.to_target) == ("search", None)


def test_a_recording_without_an_imu_has_no_one_to_ask(server, scan):
    assert all(step["probe"]["cue"] is None for step in server.clip(clip=scan.mp4()).json()["steps"])


def test_a_short_dropout_of_the_imu_asks_nothing(server):
    packets = list(scans.approach().packets())
    steps = server.steps(each | {"imu": []} if 12 <= index < 17 else each for index, each in enumerate(packets))
    assert [step["probe"]["cue"] for step in steps if step["probe"]["status"] == "no_imu"] == [None] * 4
