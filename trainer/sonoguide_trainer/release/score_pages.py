"""Writes a release's scores into the project's docs. `scripts/update-scores` runs it."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import typer

from sonoguide.releases.manifest import Manifest, Score
from sonoguide.releases.repository import read_manifest
from sonoguide.stores.files import write_text
from sonoguide_trainer.evaluation.scores import Report, markdown_table

_SHIPPED = "shipped"
_ENDS_WELL = "{}, following the cue with {}: end on a standard cut"  # takes the volume and the way of following
_IMU = "an IMU for 12 s"


class Figure(NamedTuple):
    """One row of the model card."""

    title: str
    score: str  # its name in the manifest or in a study
    form: str = "{:.1%}"


FIGURES = (
    Figure("Main plane right: abdomen, brain, femur or thorax", "Four main planes, accuracy"),
    Figure("Plane right, with the brain's three told apart", "All six planes, accuracy"),
    Figure("Facial profile right", "Accuracy on profile", "{:.0%}"),
    Figure("Other fetal views and the cervix that are measured or good", "Other views measured or good", "{:.0%}"),
    Figure(
        "Experts' transthalamic stills that are good", "Experts' stills that are good, brain_transthalamic", "{:.0%}"
    ),
    Figure("Overlap of the head's outline (Dice, 0 to 1)", "Dice of the head, hc18", "{:.2f}"),
    Figure("The same for the heart", "Dice of the heart, fetal-planes", "{:.2f}"),
    Figure("The same for the thorax", "Dice of the thorax, fetal-planes", "{:.2f}"),
    Figure("Head circumference, mean error", "Head circumference, mean error in mm", "{:.1f} mm"),
    Figure("Biparietal diameter, median error", "BPD, median error in %", "{:.1f}%"),
    Figure("Abdominal circumference, median error", "AC, median error in %", "{:.1f}%"),
    Figure("Femur length, median error", "FL, median error in %", "{:.1f}%"),
    Figure("Cardiothoracic area ratio, mean error", "Cardiothoracic ratio, mean error", "{:.4f}"),
    Figure("A fault added to a real head is named", "A fault given to a real head is named", "{:.0%}"),
    Figure(
        "Skill score against Dice, rank correlation (−1 to 1)", "Skill on sequences of a real head: Spearman", "{:.2f}"
    ),
    Figure("Skill score against Dice (0 to 1), mean squared error", "Skill on sequences of a real head: MSE", "{:.3f}"),
    Figure("Main plane right on an unseen scanner, in Egypt", "Left out, EGY: main plane right", "{:.0%}"),
    Figure("Main plane wrong on that scanner", "Left out, EGY: main plane wrong", "{:.0%}"),
    Figure("Unseen kinds of view that are measured or good", "Left out, other: measured or good", "{:.0%}"),
    Figure(
        "`hold` within a second on an expert's good still of the head",
        "Hold within a second for the head, resting on an expert's good still",
        "{:.0%}",
    ),
    Figure(
        "The cue ends on a standard cut of a training head", _ENDS_WELL.format("Training volume 24w", _IMU), "{:.0%}"
    ),
    Figure(
        "The cue ends on a standard cut of an unseen head, `21w`",
        _ENDS_WELL.format("Unseen volume 21w", _IMU),
        "{:.0%}",
    ),
    Figure(
        "The cue ends on a standard cut of an unseen head, `24w`",
        _ENDS_WELL.format("Unseen volume 24w", _IMU),
        "{:.0%}",
    ),
    Figure("The same, with no IMU", _ENDS_WELL.format("Unseen volume 24w", "no IMU for 20 s"), "{:.0%}"),
    Figure("The same, with no pose", _ENDS_WELL.format("Unseen volume 24w", "no pose for 20 s"), "{:.0%}"),
    Figure(
        "Distance from the plane on `21w`, median error",
        "Unseen volume 21w: median distance error from 5° to 25° off",
        "{:.1f}°",
    ),
)


def updated_pages(project: Path) -> Iterator[tuple[Path, str]]:
    """Yields each page that quotes the scores, with the text that it should have."""
    manifest = read_manifest(project / "model_repository")
    scores = {_SHIPPED: list(manifest.scores), **_study_scores(project / "trainer/studies/scores.csv")}
    tables = {weights: Report(scores=each).markdown() for weights, each in scores.items()}
    tables["training data"] = _training_data(manifest)
    for name in ("docs/model-scores.md", "docs/model-card.md", "README.md"):
        text = (project / name).read_text("utf-8")
        text = re.sub(r"Release `\w+`", f"Release `{manifest.release}`", text)
        text = re.sub(
            r"(?m)^<!-- generated: (.*) -->\n(?:\|.*\n)*",
            lambda m: f"<!-- generated: {m[1]} -->\n{tables[m[1]]}\n",
            text,
        )
        for title, row in figure_rows(scores).items():
            text = re.sub(rf"(?m)^\| {re.escape(title)} \|.*$", row, text)
        yield project / name, text


def figure_rows(scores: Mapping[str, Sequence[Score]]) -> dict[str, str]:
    """Returns the model card's rows by their titles. `scores` are listed by the weights that they are of."""
    by_name = {score.name: (weights, score) for weights, each in scores.items() for score in each}
    rows = {}
    for title, name, form in FIGURES:
        weights, score = by_name[name]
        baseline = f"{form.format(score.baseline_value)} ({score.baseline})"
        cells = (
            title,
            form.format(score.value),
            baseline,
            score.cases,
            score.data,
            _SHIPPED if weights.startswith(_SHIPPED) else "study",
        )
        rows[title] = f"| {' | '.join(map(str, cells))} |"
    return rows


def _study_scores(path: Path) -> dict[str, list[Score]]:
    scores = defaultdict(list)
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            scores[row.pop("study")].append(Score.model_validate(row))
    return scores


def _training_data(manifest: Manifest) -> str:
    rows = [(each.name, each.kind, each.amount, each.note) for each in manifest.training_data]
    return markdown_table(("Data", "Kind", "Amount", "Credit and notes"), rows)


def main(project: Path) -> None:
    """Update the docs of the checkout at PROJECT from its shipped release."""
    for path, text in updated_pages(project):
        write_text(path, text)


if __name__ == "__main__":
    typer.run(main)
