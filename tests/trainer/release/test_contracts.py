"""What a release's contract says of a plane that its training held out."""

import numpy as np
import pytest
from tests.support import servers
from tests.support.graphs import constant_graph

from sonoguide.imaging.crops import Crop
from sonoguide.releases.contract import MODELS, Contract
from sonoguide.releases.repository import read_manifest
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.labels import PLANES
from sonoguide_trainer.models.encoder.network import Encoder
from sonoguide_trainer.recipe import load_recipe
from sonoguide_trainer.release.calibration import uncalibrated
from sonoguide_trainer.release.contracts import contract_of

RECIPE = load_recipe(encoder={"backbone": "test_efficientnet", "pretrained": False})
SHIPPED = read_manifest(servers.REPOSITORY)


def verdict_on(plane, *trainings):
    """Only the classifier knows the plane. Each training gives the release's labels anew."""
    layout = Encoder(RECIPE.encoder).layout
    labels = trainings[-1]
    manifest = SHIPPED.model_copy(
        update={
            "models": {name: SHIPPED.models[name] for name in MODELS},
            "labels": labels,
            "contract": Contract(**vars(layout), anatomies={}, tensors={}),
            "scoring": uncalibrated(layout, RECIPE.skill.window),
        }
    )
    answers = {
        "features": 0,
        "score": 0,
        "masks": 0,
        "familiarity": -1,
        "probabilities": np.equal(labels, plane),
        "planes": np.equal(PLANES, "unknown"),
    }
    tensors = manifest.required_tensors()
    tensors["guidenet"].outputs.update(SHIPPED.contract.tensors["guidenet"].outputs)  # with the number of gaze centres
    graphs = {name: constant_graph(signature, **answers) for name, signature in tensors.items()}
    for each in trainings:
        layout = contract_of(layout, each, graphs)
    served = ServedRelease(manifest.model_copy(update={"contract": layout}), graphs)
    pixels = np.full((240, 320), 99, np.uint8)
    return served.assess(pixels, Crop.whole(pixels))


@pytest.mark.parametrize("plane", ["thorax", "profile"])
def test_models_that_never_learnt_a_plane_do_not_judge_it_once_it_is_added(plane):
    without = tuple(label for label in PLANES if label != plane)
    added = verdict_on(plane, without, (*without, plane), (*without, plane, "lvot"))
    assert (added.plane.label, added.is_good, added.score_as(plane)) == (plane, True, 1)
    assert not verdict_on(plane, PLANES).is_good
