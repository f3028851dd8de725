"""The cue in words, as the terminal, the video and the OpenIGTLink bridge give it."""

from typing import get_args

import pytest

from sonoguide.cli.display import step_line
from sonoguide.messages import Cue, Plane, Probe, ProbeStatus, Skill, Step
from sonoguide.reports.wording import advice

TILT = Cue(manoeuvre="tilt", direction="towards", degrees=18, confidence=0.6)


def test_a_cue_that_explores_says_so_whatever_its_confidence():
    assert advice(Probe(status="ok", cue=TILT)) == "tilt towards 18° (60% sure)"
    exploring = TILT.model_copy(update={"explores": True})
    assert advice(Probe(status="ok", cue=exploring)) == "tilt towards 18° (exploring, to see more)"


def test_every_status_has_its_own_words_and_a_mirrored_image_has_a_remedy():
    words = {status: advice(Probe(status=status)) for status in get_args(ProbeStatus)}
    assert len(set(words.values())) == len(words)
    assert "flip it" in words["mirrored"]


@pytest.mark.parametrize(
    ("cue", "distance_deg", "shown"),
    [
        (None, 0, "0°"),
        (TILT, 0, "–"),
        (TILT, 17, "17°"),
        (TILT, 30, "30°"),
        (Cue(manoeuvre="hold", degrees=0), 12, "–"),
    ],
)
def test_a_row_leaves_out_a_distance_that_contradicts_its_cue(cue, distance_deg, shown):
    probe = Probe(status="ok", distance_deg=distance_deg, cue=cue)
    plane = Plane(label="femur", probabilities={})
    step = Step(sequence=0, time_us=0, release="a", plane=plane, skill=Skill(score=1), probe=probe)
    assert step_line(step).split()[3] == shown
