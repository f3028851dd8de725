"""What the closed loop's scores count."""

from dataclasses import replace

import numpy as np
import pytest
from tests.support.servers import REPOSITORY

from sonoguide.messages import Cue
from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide_trainer.evaluation.closed_loop import TO_TARGET, WITH_IMU, Moment, run_scans, score_scans
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.simulator.volumes import phantom_volume

HOLD = Cue(manoeuvre="hold", degrees=0, confidence=0.8)
TILT = Cue(manoeuvre="tilt", direction="away", degrees=9, confidence=0.9)


def scan(arrives_s, cue, degrees, *, standard):
    steps = 6 * arrives_s
    start, end = Moment(TILT, np.array([15.0, 0, 0]), False), Moment(cue, np.array([degrees, 0, 0]), standard)
    return [start] * steps + [end] * (72 - steps)


def test_each_score_counts_what_its_name_says():
    scans = [
        scan(2, HOLD, 2, standard=True),
        scan(4, HOLD, 17, standard=True),
        scan(10, HOLD, 8, standard=False),
        scan(6, TILT, -20, standard=False),
    ]
    found = {score.name.split(": ")[1]: score.value for score in score_scans(scans, "Any", WITH_IMU)}
    assert found == pytest.approx(
        {
            "end on a standard cut": 0.5,
            "median degrees off at the end": 12.5,
            "end worse": 0.25,
            "end in a false hold": 0.25,
            "false holds": 0.1,
            "reach hold": 0.75,
            "median seconds to hold": 7,
            "calibration error": (abs(0.8 * 20 - 18) + abs(0.9 * 28 - 22)) / 48,
        },
        abs=1e-4,
    )


@pytest.mark.slow
def test_a_run_is_judged_by_its_volumes_own_standard_cuts():
    manifest = read_manifest(REPOSITORY)
    served = ServedRelease(manifest, read_graphs(REPOSITORY, manifest))
    volume = phantom_volume("head")
    elsewhere = replace(volume, standard_cuts=((-5, 40, 45), (5, 40, 45)))
    (near,), (far,) = (run_scans(served, each, TO_TARGET, 1) for each in (volume, elsewhere))
    assert (near[0].is_standard, near[-1].is_standard) == (False, True)
    assert not any(moment.is_standard for moment in far)
