"""The shipped release on real images. These run when SONOGUIDE_TEST_DATA names the data folder."""

import json

import numpy as np
import pytest
from tests.support import servers

from sonoguide.readers.formats import read_clip
from sonoguide.readers.sensors.logs import read_gaze, read_imu
from sonoguide.releases.repository import read_manifest
from sonoguide.sensors import quaternions
from sonoguide_trainer.datasets.still_sets import read_stills
from sonoguide_trainer.evaluation.real_stills import score_stills
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.sampling.corpus import Corpus


@pytest.fixture(scope="module")
def stills(real_data):
    return read_stills(real_data)


@pytest.fixture(scope="module")
def scores(real_data):
    release = Release.read(servers.REPOSITORY)
    corpus = Corpus(real_data, release.recipe, release.manifest)
    return score_stills(ServedRelease(release.manifest, release.graphs), corpus.stills("test"), corpus.stills("train"))


def analyzed(samples, imu):
    result = servers.sonoguide("analyze", samples / "head-sweep.mp4", "--imu", samples / imu, "--json")
    return json.loads(result.stdout)["steps"]


@pytest.mark.slow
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
        needed = quaternions.to_degrees(quaternions.turn_between(imu[step["time_us"] // 20_000, 1:], imu[-1, 1:]))
        advised = quaternions.to_degrees([step["probe"]["to_target"]["mean"][name] for name in "wxyz"])
        assert np.linalg.norm((needed - advised)[::2]) < 0.6 * np.linalg.norm(needed[::2])
    skill = [step["skill"]["score"] for step in steps]
    assert np.mean(skill[-12:]) > np.mean(skill[:12]) + 0.15
    assert all(step["plane"]["label"].startswith("brain") for step in steps[-12:])


def test_no_patient_is_in_two_splits(stills):
    assert len({(still.patient, still.split) for still in stills}) == len({still.patient for still in stills})


@pytest.mark.slow
def test_the_manifests_scores_are_those_of_its_weights(scores):
    recorded = {score.name: score.value for score in read_manifest(servers.REPOSITORY).scores}
    assert [score.value for score in scores] == pytest.approx([recorded[score.name] for score in scores], abs=0.015)


@pytest.mark.slow
def test_the_targets_on_real_stills(scores):
    measured = {score.name: score.value for score in scores}

    def least(start):
        return min(value for name, value in measured.items() if name.startswith(start))

    assert measured["Four main planes, accuracy"] >= 0.985
    assert least("Four main planes, accuracy on") >= 0.95
    assert measured["All six planes, accuracy"] >= 0.86
    assert measured["Expected calibration error"] <= 0.03
    assert measured["Distance in degrees, brain_transventricular median"] <= 3
    assert least("Distance given") >= 0.95
    assert least("Distance tells") >= 0.9
    assert measured["No pose is claimed for a real abdomen"] == measured["No pose is claimed for a real femur"] == 1
    assert measured["No guidance on a real head shown upside down"] == 1
    assert measured["Dice of the head, hc18"] >= 0.97
    assert measured["Head circumference, mean error in mm"] <= 2.3
    assert measured["Heads measured"] >= 0.95
    assert least("Measured on brain_transcerebellar") <= 0.1
    assert measured["Skill, brain_transventricular median"] >= 0.6
    assert least("Skill at most 0.2 with no head") >= 0.95
    assert least("A fault given to a real") >= 0.9
    assert least("Clinicians' stills of the") >= 0.85


@pytest.mark.parametrize(
    ("name", "count", "seconds", "mm_per_pixel"),
    [
        ("dicom/DIRW0007", 65, 2.44, 0.525),
        ("dicom/GH364.dcm", 1, 0, None),
        ("dicom/JPGLosslessP14SV1_1s_1f_8b.dcm", 1, 0, 0.255),
        ("dicom/OBXXXX1A_rle_2frame.dcm", 2, 0, 0.262),
        ("dicom/US1_J2KI.dcm", 1, 0, None),
        ("plus/NwirePhantomFreehand.igs.mha", 97, 10.16, None),
        ("plus/NwirePhantomFreehand.igs.nrrd", 97, 10.16, None),
        ("plus/WaterTankBottomTranslationCombined.igs.mha", 201, 17.42, None),
    ],
)
def test_a_devices_clip_reads_and_gets_no_advice(real_data, server, name, count, seconds, mm_per_pixel):
    with (real_data / "devices" / name).open("rb") as file:
        footage = read_clip(file)
        times_us = [time_us or 0 for time_us, _ in footage.frames]
        file.seek(0)
        clip = server.clip(clip=file).json()
    assert (len(times_us), times_us[-1] / 1e6) == (count, pytest.approx(seconds, abs=0.01))
    assert footage.geometry.pixel_size_mm == pytest.approx(mm_per_pixel, abs=0.001)
    assert {step["probe"]["status"] for step in clip["steps"]} <= {"unfamiliar_imagery", "frozen"}
    assert clip["best"] is None or clip["best"]["head_circumference_mm"] is None


@pytest.mark.parametrize(
    ("reader", "name", "count", "seconds", "lost"),
    [
        (read_gaze, "gaze/tobii-tx300.tsv", 1206, 4.02, 39),
        (read_gaze, "gaze/tobii-pygaze.tsv", 1891, 48.47, 182),
        (read_imu, "imu/x-imu3-still.csv", 103, 2.06, 0),
        (read_imu, "plus/WaterTankBottomTranslationTrackerBuffer.igs.mha", 5000, 124.66, 0),
    ],
)
def test_a_devices_log_reads(real_data, reader, name, count, seconds, lost):
    with (real_data / "devices" / name).open("rb") as file:
        samples = reader(file)
    assert (len(samples), samples[-1, 0] / 1e6, np.isnan(samples[:, 1]).sum()) == (
        count,
        pytest.approx(seconds, abs=0.01),
        lost,
    )
    assert np.nanquantile(np.abs(samples[:, 1:]), 0.95) < 1.01
