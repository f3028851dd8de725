"""The shipped release on real images. These run when SONOGUIDE_TEST_DATA names the data folder."""

import json

import numpy as np
import pytest
from tests.support import servers

from sonoguide import geometry
from sonoguide.readers.sensors import read_imu
from sonoguide.release import read_graphs, read_manifest
from sonoguide_trainer.data.stills import read_stills
from sonoguide_trainer.evaluation.served import Served
from sonoguide_trainer.evaluation.stills import score_stills


@pytest.fixture(scope="module")
def stills(real_data):
    return read_stills(real_data)


@pytest.fixture(scope="module")
def scores(stills):
    manifest = read_manifest(servers.REPOSITORY)
    test, train = ([still for still in stills if still.split == split] for split in ("test", "train"))
    return score_stills(Served(manifest, read_graphs(servers.REPOSITORY, manifest)), test, train)


def analyzed(samples, imu):
    result = servers.sonoguide("analyze", samples / "head-sweep.mp4", "--imu", samples / imu, "--json")
    return json.loads(result.stdout)["steps"]


def test_the_sample_sweep(real_data):
    samples = real_data / "samples"
    steps = analyzed(samples, "head-sweep.x-imu3.csv")
    with (samples / "head-sweep.x-imu3.csv").open("rb") as file:
        imu = read_imu(file)
    assert len(steps) == 60
    assert steps == analyzed(samples, "head-sweep.ngimu.csv")

    far = [step for step in steps if step["time_us"] < 4_500_000 and step["probe"]["status"] == "ok"]
    assert len(far) >= 10
    for step in far:
        needed = geometry.to_degrees(geometry.turn_between(imu[step["time_us"] // 20_000, 1:], imu[-1, 1:]))
        advised = geometry.to_degrees([step["probe"]["to_target"]["mean"][name] for name in "wxyz"])
        assert np.linalg.norm((needed - advised)[::2]) < 0.6 * np.linalg.norm(needed[::2])
    skill = [step["skill"]["score"] for step in steps]
    assert np.mean(skill[-12:]) > np.mean(skill[:12]) + 0.15
    assert all(step["plane"]["label"].startswith("brain") for step in steps[-12:])


def test_no_patient_is_in_two_splits(stills):
    assert len({(still.patient, still.split) for still in stills}) == len({still.patient for still in stills})


def test_the_manifests_scores_are_those_of_its_weights(scores):
    recorded = {score.name: score.value for score in read_manifest(servers.REPOSITORY).scores if score.data == "real"}
    assert {score.name: score.value for score in scores} == pytest.approx(recorded, abs=0.015)


def test_the_targets_on_real_stills(scores):
    measured = {score.name: score.value for score in scores}
    assert measured["Four main planes, accuracy"] >= 0.97
    assert measured["Distance in degrees, transventricular median"] <= 3
    assert measured["Distance given, transventricular"] >= 0.95
    assert measured["Distance tells transventricular from transcerebellar, AUC"] >= 0.9
    assert measured["No abdomen guidance on a real abdomen"] == measured["No femur guidance on a real femur"] == 1
