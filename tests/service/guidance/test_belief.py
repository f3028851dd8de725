"""The belief and the policy, on a made-up fetus whose readings are not quite what they assume."""

import math
from typing import NamedTuple

import msgspec
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sonoguide.guidance.advice import GuidanceStep, Track
from sonoguide.guidance.belief import FOLLOWS, Evidence
from sonoguide.guidance.cues import turn_of
from sonoguide.guidance.guidenet import Prediction
from sonoguide.imaging.crops import Crop
from sonoguide.messages import Include, Probe
from sonoguide.releases.manifest import Guidance
from sonoguide.sensors import quaternions, rotations
from sonoguide.sensors.readings import SensorReadings
from sonoguide.simulation.hands import CueFollower
from sonoguide.step.state import ScanState

SETTINGS = Guidance(state_size=1)
CROP = Crop.whole(np.zeros((1, 1), np.uint8))
ROOM = Rotation.from_rotvec([1, -2, 0.5])
ONE = np.ones(1)
TURN = (quaternions.NO_TURN, np.eye(4))
FAMILIAR = Prediction(
    9 * ONE, ONE, ONE, ONE, *TURN, *TURN, np.zeros(2), np.eye(2), ONE, np.zeros((1, 2)), np.eye(2)[None], ONE
)
STARTS = [(18, 0, 6), (-14, 3, -15), (3, -4, 22), (-20, 0, 9)]


class Seen(NamedTuple):
    probe: Probe
    way: np.ndarray
    is_good: bool

    @property
    def holds(self):
        return self.probe.cue is not None and self.probe.cue.manoeuvre == "hold"


class Scan:
    """Its pose is offset, and reads under half of a twist, as on a fetus that the encoder has not seen."""

    def __init__(self, start, seed=0, *, side=1, has_imu=True, has_pose=True, live=True, is_mirrored=False):
        self.pose = rotations.from_degrees(start)
        self.room = ROOM
        self.rng = np.random.default_rng(seed)
        self.hand = CueFollower(self.rng)
        self.track = Track()
        self.side, self.mirror = side, -1 if is_mirrored else 1
        self.has_imu, self.has_pose, self.live = has_imu, has_pose, live

    def look(self, **changes):
        x, y, z = self.pose.as_matrix()[1]
        tilt, twist = np.degrees([math.atan2(z, y), math.atan2(-x, y)])
        bearing = self.mirror * math.degrees(math.atan2(*self.pose.as_matrix()[2, ::2]))
        off = math.hypot(tilt / 3.5, twist / 9)
        pose = self.side * tilt + 1.5, 0.45 * self.side * self.mirror * twist - 2
        odds = 4 - 5.5 * math.log(1 + math.hypot(tilt / 4, twist / 18) ** 1.5), max(4 - 4 * off**2, -5)
        readings = tuple(self.rng.normal([*pose, *odds], (0.5, 1, 0.2, 0.2)).tolist())
        evidence = Evidence(True, off < 1.2, off < 1, False, readings, (bearing, bearing))
        evidence = evidence._replace(**changes)
        orientation = rotations.to_quaternion(self.room * self.pose) if self.has_imu else None
        step = GuidanceStep.begin(SETTINGS, self.track, SensorReadings(orientation, None), frozen=False)
        prediction = FAMILIAR if self.has_pose else FAMILIAR._replace(familiarity=-9 * ONE)
        probe, _, self.track = step.finish(prediction, evidence, Include(), CROP, live=self.live)
        return Seen(probe, np.array([tilt, 0, twist]), evidence.is_good)

    def turn(self, turn_deg, steps=1, **changes):
        seen = []
        for _ in range(steps):
            self.pose = self.pose * rotations.from_degrees(turn_deg + self.rng.normal(0, 0.1, 3))
            seen.append(self.look(**changes))
        return seen

    def rest(self, steps, **changes):
        return self.turn(np.zeros(3), steps, **changes)

    def follow(self, steps, obedience=1):
        seen = [self.look()]
        while len(seen) < steps:
            move = self.hand(seen[-1].probe)
            seen += self.turn(np.zeros(3) if move is None else quaternions.at_most(obedience * move / 4, 2))
        return seen


def ends_in_a_hold(seen):
    return sum(each.holds for each in seen[-12:]) > 6


def cues_of(seen):
    return [each.probe.cue for each in seen]


@pytest.fixture(scope="module", params=[(True, True, 72), (False, True, 120), (True, False, 120)], ids=str)
def followed(request):
    has_imu, has_pose, steps = request.param
    return [
        Scan(start, seed, side=(-1) ** seed, has_imu=has_imu, has_pose=has_pose).follow(steps)
        for seed, start in enumerate(start for start in STARTS for _ in range(4))
    ]


def test_following_the_cue_ends_in_a_hold_with_or_without_an_imu_or_a_pose(followed):
    assert np.mean([ends_in_a_hold(seen) for seen in followed]) >= 0.85


def test_only_a_good_frame_gets_hold_and_the_first_one_gets_it_at_once(followed):
    assert all(each.is_good for seen in followed for each in seen if each.holds)
    assert all(next((each.holds for each in seen if each.is_good), True) for seen in followed)


def test_a_cue_is_right_about_as_often_as_it_claims(followed):
    turns = [(each.probe.cue, each.way) for seen in followed for each in seen if each.probe.cue and not each.holds]
    claims = np.array([(cue.explores, cue.confidence, turn_of(cue) @ way > 0) for cue, way in turns])
    assert claims[:, 1].mean() == pytest.approx(claims[:, 2].mean(), abs=0.1)
    assert claims[claims[:, 0] == 0, 2].mean() > 0.8


def test_a_cue_that_explores_is_small_and_the_first_one_does(followed):
    cues = [[cue for cue in cues_of(seen) if cue] for seen in followed]
    assert all(own[0].explores for own in cues)
    assert max(cue.degrees for own in cues for cue in own if cue.explores) <= 10


def test_the_cue_does_not_flicker(followed):
    directions = [[cue and cue.direction for cue in cues_of(seen)] for seen in followed]
    assert np.mean([np.not_equal(own[1:], own[:-1]).mean() for own in directions]) < 1 / 6


@pytest.mark.parametrize("senses", [{}, {"has_imu": False}, {"has_pose": False}, {"live": False}], ids=str)
@pytest.mark.parametrize("pose", [(0, 0), (9, -20)], ids=str)
def test_an_expert_who_rests_on_a_good_frame_holds_throughout_whatever_the_pose_reads(senses, pose):
    assert all(each.holds for each in Scan((1, 0, 3), **senses).rest(60, readings=(*pose, 2, 2)))


@pytest.mark.parametrize("has_pose", [True, False])
def test_a_frame_that_is_not_good_never_gets_hold_however_long_the_probe_stays(has_pose):
    assert not any(each.holds for each in Scan((0, 0, 0), has_pose=has_pose).rest(200, is_good=False))


def test_a_fault_that_no_turn_cures_gets_no_cue_and_holds_once_it_is_cured():
    scan = Scan((0, 0, 0))
    assert cues_of(scan.rest(30, is_good=False, is_spoilt=True)) == [None] * 30
    assert scan.look().holds


def test_a_frame_that_the_second_opinion_doubts_still_gets_a_turn():
    cues = cues_of(Scan((0, 0, 0)).rest(30, is_good=False, is_spoilt=True, is_doubtful=True))
    assert all(cue and cue.direction for cue in cues)


def test_a_good_frame_is_never_given_up_for_a_rock():
    scan = Scan((0, -15, 0))
    scan.rest(6, readings=(0, 0, 5, 4))
    cues = cues_of(scan.rest(30, readings=(0, 0, 0.5, 4), angles_deg=(40, 40)))
    assert "rock" not in {cue.manoeuvre for cue in cues}


def test_a_frame_whose_landmarks_are_sure_is_not_given_up_for_a_surer_one():
    scan = Scan((-10, 0, 0))
    scan.follow(40)
    assert scan.rest(6, readings=(0, 0, 5, 4), is_good=True)[-1].holds
    assert all(each.holds for each in scan.turn(np.array([0.8, 0, 0]), 6, readings=(5, -2, 2, 3), is_good=True))


def test_a_probe_that_drifts_from_a_clearer_frame_is_led_back_before_the_plane_is_lost():
    scan = Scan((-10, 0, 0))
    scan.turn(np.array([1, 0, 0]), 10)
    last = [each for each in scan.turn(np.array([0.4, 0, 0]), 12) if each.is_good][-1]
    assert (last.probe.cue.direction, last.probe.cue.explores) == ("towards", False)


@pytest.mark.parametrize("senses", [{}, {"has_imu": False}, {"has_pose": False}], ids=str)
def test_a_hand_that_ignores_the_cue_earns_no_confidence(senses):
    cues = [cue for seed in range(4) for cue in cues_of(Scan(STARTS[0], seed, **senses).follow(90, obedience=0)) if cue]
    assert np.mean([cue.explores for cue in cues]) > 0.95


@pytest.mark.parametrize("has_imu", [True, False])
def test_the_belief_learns_whether_the_hand_follows(has_imu):
    follows = {}
    for obedience in (0, 1):
        scan = Scan((25, 0, 0), has_imu=has_imu)
        scan.follow(24, obedience)
        follows[obedience] = scan.track.belief.cloud[FOLLOWS].mean()
    assert follows[0] < 0.4 < 0.6 < follows[1]


def test_with_no_imu_a_hand_that_does_the_opposite_reaches_the_plane_too():
    assert ends_in_a_hold(Scan(STARTS[0], has_imu=False).follow(120, obedience=-1))


@pytest.mark.parametrize("has_pose", [True, False])
@pytest.mark.parametrize("gap", [1, 4])
def test_steps_with_no_imu_reading_lose_nothing(has_pose, gap):
    scan = Scan((-8, 0, 0), has_pose=has_pose)
    scan.turn(np.array([1.5, 0, 0]), 14)
    scan.has_imu = False
    seen = scan.rest(gap)
    scan.has_imu = True
    assert {(cue.direction, cue.explores) for cue in cues_of(seen + scan.rest(3))} == {("towards", False)}


@pytest.mark.parametrize("has_pose", [True, False])
def test_the_plane_is_found_again_after_the_fetus_moves(has_pose):
    scan = Scan(STARTS[0], has_pose=has_pose)
    assert ends_in_a_hold(scan.follow(100))
    kick = rotations.from_degrees([14, 0, 0])
    scan.pose, scan.room = kick * scan.pose, scan.room * kick.inv()
    seen = scan.follow(120)
    assert not seen[0].holds
    assert ends_in_a_hold(seen)


def test_a_recording_gets_no_cue_until_its_motion_has_shown_the_way():
    scan = Scan((20, 0, 0), live=False)
    assert cues_of(scan.rest(30)) == [None] * 30
    cues = cues_of(scan.turn(np.array([-1, 0, 0]), 10))
    assert cues[-1].direction == "towards"
    assert not any(cue.explores for cue in cues if cue)


def test_with_no_pose_cues_start_when_the_target_shows_and_stop_when_it_is_lost():
    scan = Scan(STARTS[0], has_pose=False)
    given = [
        cue is not None for shows, n in [(0, 9), (1, 9), (0, 30)] for cue in cues_of(scan.rest(n, is_visible=shows))
    ]
    assert given == [False] * 11 + [True] * 30 + [False] * 7


def test_an_anatomy_far_to_one_side_is_rocked_into_the_middle():
    cue = Scan((5, -30, 0)).look().probe.cue
    assert (cue.manoeuvre, cue.direction, round(cue.degrees / 5)) == ("rock", "right", 6)


def rock(scan, **changes):
    return [each for way in (1, -1, -1, 1) for each in scan.turn(np.array([0, 1.5 * way, 0]), 5, **changes)]


def test_once_a_rock_shows_a_mirrored_image_there_is_no_advice_even_after_a_jump():
    scan = Scan((1, 0, 0), is_mirrored=True)
    assert rock(scan)[-1].probe.status == "mirrored"
    later = scan.rest(30) + scan.turn(np.array([0, 0, 40]))
    assert {(probe.status, probe.cue, probe.to_target) for probe, *_ in later} == {("mirrored", None, None)}
    scan.mirror = 1
    assert rock(scan)[-1].probe.status == "ok"


def test_a_slide_against_the_rock_is_not_taken_for_a_mirror():
    scan = Scan((1, 0, 0))
    seen = [scan.turn(np.array([0, 1.5, 0]), angles_deg=(step, -1.5 * step))[0] for step in range(20)]
    assert "mirrored" not in {each.probe.status for each in seen + rock(scan)}


def test_a_mirrored_image_that_is_never_rocked_still_gets_the_right_twist():
    scan = Scan((0, 0, 24), is_mirrored=True)
    for turn in [(1.5, 0, 0), (-1.5, 0, 0), (0, 0, 1.5), (0, 0, -1.5)]:
        seen = scan.turn(np.array(turn), 8)
    assert seen[-1].probe.cue.direction == "anticlockwise"


def test_a_scan_repeats_exactly_and_its_belief_is_stored_whole_in_3_kb():
    first, second = (Scan(STARTS[1], has_imu=True) for _ in range(2))
    assert cues_of(first.follow(40)) == cues_of(second.follow(40))
    state = ScanState(target="head", owner="", track=first.track)
    assert ScanState.from_bytes(bytes(state)) == state
    assert len(msgspec.json.encode(first.track.belief)) < 3000


@pytest.mark.parametrize("readings", [(300, -300, -10, -5), (0, 0, 5, 5), (-90, 90, 5, -5)], ids=str)
def test_wild_readings_and_turns_still_give_a_valid_cue(readings):
    seen = Scan(STARTS[0]).turn(np.array([25, 0, 10]), 20, readings=readings, is_good=False)
    assert all(0 <= cue.confidence <= 1 and 0 < cue.degrees < 180 for cue in cues_of(seen))
