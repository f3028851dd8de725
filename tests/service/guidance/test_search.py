"""The search that checks the pose, and the one that needs none: on made-up evidence, and on the phantom."""

import math
import shutil
from functools import partial

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from tests.support import scans, servers

from sonoguide.client import open_scan
from sonoguide.guidance import cues, steering
from sonoguide.guidance.climbing import Climb
from sonoguide.guidance.course import Course
from sonoguide.guidance.evidence import Evidence
from sonoguide.guidance.search import Pose, Search
from sonoguide.guidance.track import Track
from sonoguide.messages import Probe
from sonoguide.releases.manifest import Guidance
from sonoguide.releases.repository import MANIFEST, read_manifest
from sonoguide.sensors import quaternions, rotations
from sonoguide.simulation import phantom
from sonoguide.simulation.demo import follow_advice
from sonoguide.simulation.hands import CueFollower, Seeker
from sonoguide.step.state import ScanState

ROOM = Rotation.from_rotvec([1, -2, 0.5])
SETTINGS = Guidance(state_size=0)
SMALL_TURNS = st.tuples(*[st.floats(-2, 2)] * 3)


def to_plane(pose):
    x, y, z = pose.as_matrix()[1]
    return complex(math.degrees(math.atan2(z, y)), math.degrees(math.atan2(-x, y)))


@given(st.lists(SMALL_TURNS, min_size=1, max_size=10))
def test_a_course_leads_back_to_where_it_began(turns):
    pose = Rotation.identity()
    course = Course().moved(rotations.to_quaternion(ROOM))
    for turn in turns:
        pose = pose * rotations.from_degrees(turn)
        course = course.moved(rotations.to_quaternion(ROOM * pose))
    state = ScanState(target="head", owner="", track=Track(search=Search(course=course)))
    assert ScanState.from_json(bytes(state)) == state
    assert course.turn_to(0) == pytest.approx(to_plane(pose), abs=1)


def followed(advise, start, steps, *, obedience=1, kick_at=None):
    """Each step's cue and true angle from the plane. At `kick_at` the fetus turns by 14°, which no IMU feels."""
    rng = np.random.default_rng(0)
    pose = rotations.from_degrees(start)
    room = ROOM
    follow = CueFollower(rng)
    run = []
    for step in range(steps):
        if step == kick_at:
            kick = rotations.from_degrees([14, 0, 0])
            pose, room = kick * pose, room * kick.inv()
        cue = advise(pose, rotations.to_quaternion(room * pose), run[-1][0].manoeuvre if run else None)
        run.append((cue, abs(to_plane(pose))))
        move = follow(Probe(status="ok", cue=cue))
        move = np.zeros(3) if move is None else quaternions.at_most(obedience * move / 4, 2)
        pose = pose * rotations.from_degrees(move + rng.normal(0, 0.2, 3))
    return run


def holds(run):
    return [off for cue, off in run if cue.manoeuvre == "hold"]


def run_blind_to_twist(twist, *, has_imu=True, side=1, steps=150, **hand):
    """As on an unseen fetus, the pose sees twist only well below the plane, and the landmarks do not see it at all."""
    search = Search()

    def advise(pose, orientation, last):
        nonlocal search
        way = to_plane(pose)
        rock = pose.inv().as_rotvec(degrees=True)[1]
        seen_twist = way.imag * (side * way.real > 9)
        shows = abs(way.real) < 5
        nod = -side * seen_twist
        evidence = Evidence(shows, shows, shows, 1, side * way.real, math.radians(rock), nod, 1, (12, 24))
        search = search.update(evidence, orientation if has_imu else None)
        if has_imu:
            distance = math.hypot(way.real, seen_twist)
            by_pose = Pose(cues.Turn.of_degrees([way.real, rock, seen_twist], [2, 2, 2]), distance, distance, True)
            (cue, _), search = steering.by_pose_and_search(search, evidence, by_pose, SETTINGS, last)
        else:
            cue, search = steering.without_imu(search, evidence, SETTINGS, last)
        return cue

    run = followed(advise, [12, 0, twist], steps, **hand)
    assert len(msgspec.json.encode(search, enc_hook=str)) < 800
    return run


@pytest.mark.parametrize("twist", [-20, 0, 16])
@pytest.mark.parametrize("has_imu", [True, False])
@pytest.mark.parametrize("side", [1, -1])
def test_hold_is_said_only_on_the_plane_though_the_pose_sees_no_twist_there(twist, has_imu, side):
    held = holds(run_blind_to_twist(twist, has_imu=has_imu, side=side, steps=210))
    assert len(held) > 20
    assert max(held) < 10


def test_a_sounding_follows_a_fetus_that_moves():
    run = run_blind_to_twist(16, kick_at=100)
    assert holds(run[90:100])
    assert holds(run[140:])
    assert max(holds(run[103:])) < 10


def test_the_dip_does_not_claim_to_lead_to_the_plane():
    dips = [cue for cue, off in run_blind_to_twist(0) if cue.manoeuvre == "tilt" and cue.degrees > off + 8]
    assert min(cue.confidence for cue in dips) < 0.1


def run_with_no_pose(start, widths=(4, 12), *, has_imu=True, steps=180, **hand):
    climb = Climb()
    rng = np.random.default_rng(0)

    def advise(pose, orientation, last):
        nonlocal climb
        way = to_plane(pose)
        height = math.exp(-((way.real / widths[0]) ** 2 + (way.imag / widths[1]) ** 2) / 2)
        shows = height > 0.3
        evidence = Evidence(shows, shows, shows, 0.6 * height * rng.uniform(0.9, 1.1))
        climb = climb.update(evidence, orientation if has_imu else None)
        cue, climb = steering.without_pose(climb, evidence, SETTINGS, last)
        return cue

    run = followed(advise, start, steps, **hand)
    assert len(msgspec.json.encode(climb, enc_hook=str)) < 900
    return run


@pytest.mark.parametrize("start", [(4, 0, 14), (-5, 0, -12), (0, 10, 0)])
@pytest.mark.parametrize("widths", [(4, 12), (6, 18), (4, 8)])
def test_quality_alone_leads_to_the_plane(start, widths):
    run = run_with_no_pose(start, widths)
    assert holds(run[-12:])
    assert max(holds(run)) < 10


def test_a_climb_starts_afresh_when_the_fetus_moves():
    run = run_with_no_pose((4, 0, 14), steps=330, kick_at=150)
    assert holds(run[140:150])
    assert holds(run[-30:])
    assert max(holds(run[151:])) < 10


@pytest.mark.parametrize("obedience", [1, 0, -1])
def test_with_neither_pose_nor_imu_no_cue_is_confident(obedience):
    assert max(cue.confidence for cue, _ in run_with_no_pose((4, 0, 14), has_imu=False, obedience=obedience)) <= 0.5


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
        run = [x async for x in follow_advice(scan.step, render, steps=140, seed=100, follow=follow, has_imu=has_imu)]
    probes = [(each.step.probe, each.true_distance_deg) for each in run[12:]]
    held = [off for probe, off in probes if probe.cue.manoeuvre == "hold"]
    assert len(held) > 20
    assert max(held) < 8
    assert probes[-1][0].status == ("ok" if has_imu else "no_imu")
    assert has_imu or {(probe.cue.source, probe.to_target) for probe, _ in probes} == {("search", None)}


@pytest.fixture(scope="module")
def server_with_no_pose(tmp_path_factory):
    """It serves the shipped release, changed so that no imagery is familiar."""
    folder = tmp_path_factory.mktemp("no-pose")
    repository = shutil.copytree(servers.REPOSITORY, folder / "models")
    manifest = read_manifest(repository)
    knowing_nothing = {"guidance": manifest.guidance.model_copy(update={"min_familiarity": 1e9})}
    (repository / MANIFEST).write_text(manifest.model_copy(update=knowing_nothing).model_dump_json())
    with servers.service(folder, "--model-repository", repository) as server:
        yield server


async def search_for_the_femur(server, shown, steps, seed):
    follow = Seeker(CueFollower(np.random.default_rng(seed)))
    async with open_scan(server.grpc, "femur") as scan:
        run = follow_advice(scan.step, partial(phantom.render, shown), steps=steps, seed=seed, follow=follow)
        return [(each.step.probe, each.true_distance_deg) async for each in run]


@pytest.mark.slow
async def test_the_search_alone_never_holds_off_the_plane_and_mostly_reaches_it(server_with_no_pose):
    """Each seed is another start and another hand. One that stayed still would reach the plane in none."""
    runs = [await search_for_the_femur(server_with_no_pose, "femur", 190, seed) for seed in range(100, 112)]
    steps = [step for run in runs for step in run]
    assert {(probe.status, probe.to_target) for probe, _ in steps} == {("unfamiliar_imagery", None)}
    assert {probe.cue.source for probe, _ in steps if probe.cue} == {"search"}
    assert max(off for probe, off in steps if probe.cue and probe.cue.manoeuvre == "hold") < 7
    last_cues = [run[-1][0].cue for run in runs]
    assert sum(cue is not None and cue.manoeuvre == "hold" for cue in last_cues) > len(runs) / 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 104))
async def test_the_search_gives_no_cue_until_its_target_shows(server_with_no_pose, seed):
    assert all(probe.cue is None for probe, _ in await search_for_the_femur(server_with_no_pose, "abdomen", 40, seed))


def test_a_recording_without_an_imu_has_no_one_to_ask(server, scan):
    assert all(step["probe"]["cue"] is None for step in server.clip(clip=scan.mp4()).json()["steps"])


def test_a_short_dropout_of_the_imu_asks_nothing(server):
    packets = list(scans.approach().packets())
    steps = server.steps(each | {"imu": []} if 12 <= index < 17 else each for index, each in enumerate(packets))
    assert [step["probe"]["cue"] for step in steps if step["probe"]["status"] == "no_imu"] == [None] * 4
