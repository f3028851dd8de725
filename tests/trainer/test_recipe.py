"""The recipe's loss weights and sampling odds."""

import json
import re
import tomllib

import numpy as np
import pytest
import torch
from tests.support import servers

from sonoguide.errors import InvalidInput
from sonoguide_trainer.labels import FAULTS, LANDMARKS
from sonoguide_trainer.models.landmarks.training import segmentation_losses
from sonoguide_trainer.recipe import DEFAULT_RECIPE, Recipe, load_recipe
from sonoguide_trainer.recipe.sampling import LandmarksSampling
from sonoguide_trainer.sampling.corpus import Corpus


def tables(fields, path=""):
    """Yields each table of weights or odds, with the names of its own keys."""
    if re.search("losses|sampling", path):
        yield path, {name for name, value in fields.items() if not isinstance(value, dict)}
    for name, value in fields.items():
        yield from tables(value, f"{path}.{name}") if isinstance(value, dict) else ()


def test_the_default_recipe_lists_and_explains_every_weight_and_all_odds():
    text = DEFAULT_RECIPE.read_text("utf-8")
    written = dict(tables(tomllib.loads(text)))
    assert written == dict(tables(load_recipe().model_dump(exclude={"comparisons"})))
    assert all(re.search(rf"(?m)^{name} = [\d.]+  # \w", text) for names in written.values() for name in names)


@pytest.mark.parametrize("path", ["repository-0.3.0/manifest.json", "work-0.4.0.json"])
def test_an_earlier_recipe_gets_the_values_that_it_was_trained_with(path):
    recipe = Recipe.model_validate(json.loads((servers.ROOT / "tests/formats" / path).read_bytes())["recipe"])
    assert (recipe.encoder.losses.plane, recipe.sampling.fault_on_real, recipe.guidenet.losses.side) == (1.3, 0.22, 3)


def test_a_weight_scales_its_own_term_alone():
    masks = (torch.rand(2, len(LANDMARKS), 8, 8, generator=torch.Generator().manual_seed(0)) > 0.5).float()
    usual, changed = (
        segmentation_losses(LANDMARKS, recipe.landmarks.losses, torch.nn.Identity(), {"frame": -masks, "masks": masks})
        for recipe in (load_recipe(), load_recipe(landmarks={"losses": {"outlines": 2}}))
    )
    assert {name: (changed[name] / usual[name]).item() for name in usual} == {"pixels": 1, "dice": 1, "outlines": 0.5}


def test_the_odds_decide_what_is_drawn(toy_data):
    only_blur = dict.fromkeys(("shadow", "too_bright", "too_dark"), 0)
    sampling = {"fault_on_real": 1, "fault_on_simulated": 1, "fault_odds": only_blur, "from_recording": 0}
    sampling["plain_screen"] = 0
    phase = {"steps": 1, "batch_size": 1, "learning_rate": 1, "mix": {"distractors": 0}}
    changes = {"volumes": [], "recordings": None, "sampling": sampling, "encoder": {"phases": [phase]}}
    sampler = Corpus(toy_data, load_recipe(toy_data / "recipe.toml", **changes)).examples()
    rng = np.random.default_rng(0)
    faults = np.array([sampler.draw(rng).faults for _ in range(30)])
    assert {name: np.mean(faults[:, FAULTS.index(name)] > 0) for name in ("blur", "shadow")} == {"blur": 1, "shadow": 0}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sampling": {"upside_down": 8}}, "sampling.upside_down"),
        ({"encoder": {"losses": {"plane": -1}}}, "encoder.losses.plane"),
        ({"skill": {"sampling": {"another_fault": 1}}}, "another_fault"),
        ({"landmarks": {"sampling": dict.fromkeys(LandmarksSampling.model_fields, 0)}}, "above 0"),
    ],
)
def test_an_impossible_value_is_named(changes, cause):
    with pytest.raises(InvalidInput, match=cause):
        load_recipe(**changes)
