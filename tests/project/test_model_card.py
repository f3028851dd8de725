"""The figures in the model card, the page of scores and the README are those of the shipped release."""

import re

from tests.support import servers

from sonoguide.releases.repository import read_manifest
from sonoguide_trainer.evaluation.scores import Report
from sonoguide_trainer.recipe import Recipe, load_recipe
from sonoguide_trainer.release.score_pages import FIGURES, updated_pages

CARD, SCORES = ((servers.ROOT / "docs" / page).read_text("utf-8") for page in ("model-card.md", "model-scores.md"))
MANIFEST = read_manifest(servers.REPOSITORY)


def figure_rows(text):
    return re.findall(r"(?m)^\|.*\| (?:real|simulated) \|.*$", text)


def test_the_pages_are_up_to_date():
    for path, text in updated_pages(servers.ROOT):
        assert path.read_text("utf-8") == text, "run scripts/update-scores"


def test_the_page_of_scores_gives_the_manifests_data_and_scores():
    assert f"Release `{MANIFEST.release}`" in SCORES
    assert Report(scores=list(MANIFEST.scores)).markdown() in SCORES
    assert all(f"| {x.name} | {x.kind} | {x.amount} | {x.note} |" in SCORES for x in MANIFEST.training_data)


def test_the_card_has_only_generated_figures_and_credits_all_public_data():
    assert f"Release `{MANIFEST.release}`" in CARD
    assert [row.split(" | ")[0] for row in figure_rows(CARD)] == [f"| {figure.title}" for figure in FIGURES]
    credited = [source.note.rstrip(".") for source in MANIFEST.training_data if "et al." in source.note]
    assert len(credited) >= 5
    assert all(credit in CARD for credit in credited)


def test_the_baseline_still_wins_where_the_card_says_so():
    (score,) = (score for score in MANIFEST.scores if score.name == "Skill on sequences of a real head: MSE")
    assert score.baseline_value < score.value


def test_the_committed_recipe_made_the_shipped_weights():
    assert Recipe.model_validate(MANIFEST.recipe) == load_recipe(servers.ROOT / "trainer/shipped.toml")


def test_every_row_of_the_readmes_figures_is_a_generated_one():
    rows = figure_rows((servers.ROOT / "README.md").read_text("utf-8"))
    assert len(rows) > 5
    assert set(rows) <= {*figure_rows(CARD), *figure_rows(SCORES)}
