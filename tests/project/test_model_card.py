"""The figures in the model card and the README are those of the shipped release."""

import re

from tests.support import servers

from sonoguide.releases.repository import read_manifest
from sonoguide_trainer.evaluation.scores import Report
from sonoguide_trainer.recipe import Recipe, load_recipe

DOCS = servers.ROOT / "docs"
CARD = (DOCS / "model-card.md").read_text("utf-8")


def test_the_model_card_gives_the_manifests_data_and_scores():
    manifest = read_manifest(servers.REPOSITORY)
    assert f"Release `{manifest.release}`" in CARD
    assert Report(scores=list(manifest.scores)).markdown() in CARD
    assert all(
        f"| {each.name} | {each.kind} | {each.amount} | {each.note} |" in CARD for each in manifest.training_data
    )


def test_the_manifest_records_the_default_recipe():
    assert Recipe.model_validate(read_manifest(servers.REPOSITORY).recipe) == load_recipe()


def test_every_row_of_the_readmes_figures_is_one_of_the_model_cards():
    rows = re.findall(r"(?m)^\|.*\| (?:real|simulated) \|.*$", (servers.ROOT / "README.md").read_text("utf-8"))
    assert len(rows) > 5
    assert set(rows) <= set(CARD.splitlines())
