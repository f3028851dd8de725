"""The cue that the shipped release gives on the phantom, and whether it agrees with the rest of the step."""

import json
from functools import partial

import numpy as np
import pytest
from tests.support import scans, servers

from sonoguide.anatomy import ANATOMIES
from sonoguide.local import load_pipeline
from sonoguide.messages import Packet, Setup
from sonoguide.releases.manifest import Guidance
from sonoguide.simulation import phantom
from sonoguide.simulation.demo import follow_advice
from sonoguide.simulation.hands import CueFollower, Seeker
from sonoguide.step.observations import Observation
from sonoguide.step.pipeline import MIRRORED, NOT_MIRRORED, Pipeline
from sonoguide.telemetry.metrics import Metrics

TARGETS = ["head", "abdomen", "femur"]


@pytest.fixture(scope="module")
def pipeline():
    return load_pipeline(servers.REPOSITORY)


@pytest.fixture(scope="module")
def without_pose(pipeline):
    guidance = pipeline.manifest.guidance.model_copy(update={"min_familiarity": 1e9})
    return Pipeline(pipeline.manifest.model_copy(update={"guidance": guidance}), pipeline.engine, Metrics())


class Live:
    def __init__(self, pipeline, target, **setup):
        self.pipeline = pipeline
        self.state = pipeline.new_scan(target, Setup(**setup))
        self.verdicts = []

    def step(self, packet):
        result = self.pipeline.step(self.state, Observation.of(packet, self.state.setup))
        self.state = result.state
        self.verdicts.append(result.assessment.is_good_for(ANATOMIES[self.state.target]))
        return result.step

    def steps(self, scan, **senses):
        return [self.step(Packet.model_validate_json(json.dumps(each))) for each in scan.packets(**senses)]

    async def followed(self, shown, steps, seed, follow, **senses):
        async def send(packet):
            return self.step(packet)

        run = follow_advice(send, partial(phantom.render, shown), steps=steps, seed=seed, follow=follow, **senses)
        return [each async for each in run]


def holds(step):
    return step.probe.cue is not None and step.probe.cue.manoeuvre == "hold"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("imu", [True, False])
def test_a_probe_that_rests_on_the_plane_holds_from_the_first_frame(pipeline, target, imu):
    steps = Live(pipeline, target).steps(scans.approach(target, seconds=4, start=(0, 0, 0)), imu=imu)
    assert all(map(holds, steps))
    assert any(step.capture for step in steps)


@pytest.mark.parametrize(("target", "shown"), [("femur", "abdomen"), ("abdomen", "head"), ("head", "femur")])
def test_a_good_frame_of_another_anatomy_is_captured_and_gets_no_cue(pipeline, target, shown):
    steps = Live(pipeline, target).steps(scans.approach(shown, seconds=3, start=(0, 0, 0)))
    assert any(step.capture for step in steps)
    assert [step.probe.cue for step in steps] == [None] * len(steps)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("has_imu", [True, False])
async def test_a_person_who_follows_the_cue_holds_on_good_frames_only(pipeline, target, has_imu):
    live = Live(pipeline, target)
    run = await live.followed(target, 90, 100, CueFollower(np.random.default_rng(1)), has_imu=has_imu)
    held = np.array([holds(each.step) for each in run])
    assert held[-30:].mean() > 0.5
    assert np.array(live.verdicts)[held].all()
    assert held.argmax() == np.argmax(live.verdicts)
    assert {each.step.probe.cue.source for each in run[-6:]} == {"guidenet" if has_imu else "search"}


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
async def test_with_no_pose_most_searches_end_in_a_hold(without_pose, target):
    """Each seed is another start and another hand. One that stayed still would reach the plane in none."""
    ends = []
    for seed in range(100, 105):
        run = await Live(without_pose, target).followed(
            target, 120, seed, Seeker(CueFollower(np.random.default_rng(seed)))
        )
        assert {(step.probe.status, step.probe.to_target) for step, _ in run} == {("unfamiliar_imagery", None)}
        ends.append(any(holds(step) for step, _ in run[-12:]))
    assert sum(ends) >= 3


def rocking(*, is_mirrored):
    scan = scans.approach(start=(6, 20, 0), seconds=3)
    scan.frames = [np.fliplr(frame) if is_mirrored else frame for frame in scan.frames]
    return scan


@pytest.mark.parametrize(
    ("is_mirrored", "flipped", "note"),
    [(True, False, MIRRORED), (False, True, NOT_MIRRORED), (True, True, None), (False, False, None)],
)
def test_a_rock_shows_whether_flipped_is_set_as_it_should_be(pipeline, is_mirrored, flipped, note):
    last = Live(pipeline, "head", flipped=flipped).steps(rocking(is_mirrored=is_mirrored))[-1]
    assert last.notes == ([note] if note else [])
    assert (last.probe.status == "mirrored") == (last.probe.cue is None) == (last.probe.to_target is None) == bool(note)


def test_a_recording_never_explores_and_holds_on_the_plane(server, scan):
    for files in ({}, {"imu": scan.imu_csv()}):
        probes = [step["probe"] for step in server.clip(clip=scan.mp4(), **files).json()["steps"]]
        cues = [probe["cue"] for probe in probes if probe["cue"]]
        assert not any(cue["explores"] for cue in cues)
        assert [cue["manoeuvre"] for cue in cues[-6:]] == ["hold"] * 6
        assert any(cue["direction"] for cue in cues) == bool(files)


def test_a_short_dropout_of_the_imu_does_not_interrupt_the_cue(server):
    packets = list(scans.approach(start=(24, 0, 0)).packets())
    steps = server.steps(each | {"imu": []} if 10 <= index < 14 else each for index, each in enumerate(packets))
    assert "no_imu" in {step["probe"]["status"] for step in steps}
    assert {step["probe"]["cue"]["direction"] for step in steps[8:16]} == {"towards"}


def test_an_earlier_releases_settings_read_with_the_defaults():
    stored = {"state_size": 5, "least_familiarity": 2, "hold_within_deg": 3.5, "hold_until_deg": 4.5}
    assert Guidance.model_validate(stored) == Guidance(state_size=5, min_familiarity=2, near_deg=4.5)
