"""Whatever practice asks for, the virtual probe can do."""

from typing import get_args

import numpy as np
import pytest

from sonoguide.anatomy import ANATOMIES
from sonoguide.errors import InvalidInput
from sonoguide.local import load_pipeline
from sonoguide.messages import Cue, Fault, Probe, Skill, Step
from sonoguide.sensors import rotations
from sonoguide.simulation.practice import Practice, Turn, coach
from sonoguide.simulation.virtual_probe import VirtualProbe

TILT = Cue(manoeuvre="tilt", direction="away", degrees=9)
REMEDIES = {
    "shadow": None,
    "blur": None,
    "too_bright": None,
    "too_dark": None,
    "too_small": None,
    "cut_off": "Rock left",
    "too_far_left": "Rock left",
    "too_far_right": "Rock left",
    "oblique": "Rock left",
    "doubtful": "Follow the cue",
}


@pytest.fixture(scope="module")
def pipeline():
    return load_pipeline()


def step_with(cue=TILT, status="ok", **skill):
    return Step(sequence=0, release="a", skill=Skill(**skill), probe=Probe(status=status, cue=cue))


@pytest.mark.parametrize("fault", get_args(Fault))
def test_a_fault_is_shown_only_with_a_remedy_that_the_probe_has(fault):
    remedies, _ = coach(step_with(faults=[fault]), "head", bearing_deg=-30)
    assert [REMEDIES[fault] in remedy for remedy in remedies] == [True] * bool(REMEDIES[fault])


def test_no_remedy_asks_for_a_rock_that_would_not_help_or_a_cue_that_is_not_there():
    assert coach(step_with(faults=["cut_off"]), "head", bearing_deg=2) == ([], None)
    assert coach(step_with(missing=["csp"]), "head", 0)[0] == ["Not seen: CSP. Follow the cue to the standard plane."]
    for stuck in (step_with(None, missing=["csp"], faults=["doubtful", "too_dark"]), step_with(None, "mirrored")):
        assert coach(stuck, "head", 0) == ([], "There is no advice from here.")


@pytest.mark.parametrize(("rock", "side"), [(5, "left"), (-5, "right")])
def test_the_rock_that_a_remedy_names_cures_its_fault(pipeline, rock, side):
    practice = Practice("head", seed=1)
    replies = [practice.step(pipeline, Turn(rock=rock)) for _ in range(7)]
    assert f"too_far_{side}" in replies[-1].step.skill.faults
    assert f"Rock {side}" in replies[-1].remedies[0]
    replies = [practice.step(pipeline, Turn(rock=-rock)) for _ in range(7)]
    assert f"too_far_{side}" not in replies[-1].step.skill.faults
    assert not any("Rock" in remedy for remedy in replies[-1].remedies)


@pytest.mark.parametrize("target", ANATOMIES)
def test_a_lost_person_is_told_and_going_back_gives_a_cue_again(pipeline, target):
    practice = Practice(target, seed=2)
    if target not in pipeline.manifest.contract.targets:
        with pytest.raises(InvalidInput, match="cannot guide"):
            practice.step(pipeline, Turn())
        return
    start = practice.step(pipeline, Turn())
    for tilt in [10] * 10 + [0] * 9:
        reply = practice.step(pipeline, Turn(tilt=tilt))
    assert (reply.lost, reply.remedies) == (f"The {target} has gone from view.", [])

    replies = [practice.step(pipeline, Turn(back=index == 0)) for index in range(12)]
    assert not any(reply.lost for reply in replies)
    assert replies[-1].true_distance_deg == pytest.approx(start.true_distance_deg)
    assert replies[-1].step.probe.cue


def test_a_person_who_is_far_off_is_told_though_the_target_is_in_view(pipeline):
    practice = Practice("femur", seed=2)
    replies = [practice.step(pipeline, Turn(twist=10)) for _ in range(4)]
    replies += [practice.step(pipeline, Turn()) for _ in range(9)]
    assert replies[-1].step.probe.cue  # the models still take it for the thigh
    assert replies[0].lost is None
    assert "The probe is far from the plane." in [reply.lost for reply in replies]


def test_half_a_twist_from_the_plane_is_the_plane():
    probe = VirtualProbe(np.random.default_rng(0))
    probe.turn(rotations.from_degrees(probe.to_plane_deg))
    probe.turn(rotations.from_degrees([0, 0, 175]))
    assert probe.to_plane_deg == pytest.approx([0, 0, 5], abs=1e-6)
