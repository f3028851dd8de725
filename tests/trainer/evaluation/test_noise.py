import numpy as np
import pytest
from tests.support.servers import REPOSITORY

from sonoguide.guidance.belief import height
from sonoguide.releases.manifest import Hill
from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide_trainer.evaluation.noise import STEP_DEG, Sweeps, fit_noise, noise_of
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.simulator.volumes import phantom_volume


def test_the_fit_recovers_the_noise_that_made_the_readings():
    rng = np.random.default_rng(0)
    headings = rng.uniform(0, 2 * np.pi, (600, 1))
    along = STEP_DEG * np.arange(-15, 15) * np.array([np.cos(headings), np.sin(headings)])
    places = rng.normal(0, 7, (2, 600, 1)) + along
    kept = np.exp(-STEP_DEG / 12)
    errors = [rng.normal(0, 2, (4, 600))]
    while len(errors) < 30:
        errors.append(kept * errors[-1] + rng.normal(0, 2 * np.sqrt(1 - kept**2), (4, 600)))
    hill, chance = Hill(-8, 4, 6, 14, 1.5), Hill(0.01, 0.8, 3, 9, 2)
    readings = np.concatenate([[0.9 * places[0], 0.5 * places[1]], height(places, hill, hill)])
    readings += np.stack(errors, -1) + rng.normal(0, 1, readings.shape)
    is_good = 1.0 * (rng.random((600, 30)) < height(places, chance)[0])

    noise = noise_of(Sweeps(places, readings, is_good, is_good))
    scale = np.sqrt(2 / np.pi) / 1.103  # of the Student's t that has a Gaussian's mean miss
    assert noise.slopes == pytest.approx((0.9, 0.5), abs=0.03)
    assert noise.landmarks == pytest.approx(hill, rel=0.15)
    assert noise.good == pytest.approx(chance, rel=0.15)
    assert noise.spreads == pytest.approx([2 * scale] * 4, rel=0.15)
    assert noise.jitters == pytest.approx([scale] * 4, rel=0.15)
    assert noise.spans_deg == pytest.approx([12] * 4, rel=0.25)


@pytest.mark.slow
def test_on_the_phantom_the_pose_reads_true_and_the_quality_peaks_on_the_plane():
    manifest = read_manifest(REPOSITORY)
    noise = fit_noise(ServedRelease(manifest, read_graphs(REPOSITORY, manifest)), [phantom_volume("head")], sweeps=8)
    assert noise.slopes == pytest.approx((1, 1), abs=0.25)
    assert noise.landmarks.peak > 0 > noise.landmarks.floor
    assert noise.good.peak > 0.5 > noise.good.floor
