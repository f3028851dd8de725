"""Builds scores with their baselines, and prints them as tables."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from sonoguide.releases.contract import ModelName
from sonoguide.releases.manifest import Score

Data = Literal["real", "simulated"]
Comparison = dict[str, dict[str, float]]  # method, then measure

_SPREAD = " ±"


def depending_on(models: tuple[ModelName, ...], scores: Iterable[Score]) -> list[Score]:
    """Returns the scores, marked as out of date once one of `models` changes."""
    return [score.model_copy(update={"depends_on": models}) for score in scores]


def make_score(
    name: str,
    data: Data,
    values: Iterable[float],
    baseline: str,
    baseline_values: Iterable[float],
    *,
    median: bool = False,
) -> list[Score]:
    """Returns a list of one score, the mean or median of `values`. The list is empty if there are no values."""
    cases = list(values)
    summary = np.median if median else np.mean
    if not cases:
        return []
    value, baseline_value = (round(float(summary(x)), 4) for x in (cases, list(baseline_values)))
    return [
        Score(name=name, value=value, data=data, cases=len(cases), baseline=baseline, baseline_value=baseline_value)
    ]


def calibration_error(name: str, data: Data, confidences: ArrayLike, right: ArrayLike) -> list[Score]:
    """Scores the expected calibration error: the gap between confidence and accuracy, over 15 bins."""
    if not (cases := np.size(right)):
        return []
    bins = np.multiply(confidences, 15).astype(int).clip(max=14)
    error = np.abs(np.bincount(bins, np.subtract(confidences, right, dtype=float))).sum() / cases
    return make_score(name, data, [error] * cases, "always sure", [1 - np.asarray(right).mean()])


def over_seeds(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    """Returns each measure's mean over the rows and, if there are several, its standard deviation."""
    values = {measure: [row[measure] for row in rows] for measure in rows[0]}
    spreads = {measure + _SPREAD: float(np.std(each, ddof=1)) for measure, each in values.items() if len(each) > 1}
    return {measure: float(np.mean(each)) for measure, each in values.items()} | spreads


class Report(BaseModel):
    """Scores, and tables that compare methods."""

    scores: list[Score] = []
    comparisons: dict[str, Comparison] = {}

    def markdown(self) -> str:
        """Returns the report as Markdown tables."""
        rows = [(s.name, s.data, s.cases, s.value, s.baseline, s.baseline_value) for s in self.scores]
        tables = (
            [markdown_table(("Measure", "Data", "Cases", "Result", "Baseline", "Its result"), rows)] if rows else []
        )
        for title, methods in self.comparisons.items():
            measures = list(
                dict.fromkeys(measure for row in methods.values() for measure in row if _SPREAD not in measure)
            )
            cells = [(name, *(_cell(row, measure) for measure in measures)) for name, row in methods.items()]
            tables.append(markdown_table((title, *measures), cells))
        return "\n\n".join(tables)


def _cell(row: dict[str, float], measure: str) -> float | str:
    spread = row.get(measure + _SPREAD)
    return row.get(measure, "–") if spread is None else f"{row[measure]:.3g} ± {spread:.1g}"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Returns a Markdown table, with three significant digits for each float."""
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(
        "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c).replace("|", "\\|") for c in row) + " |"
        for row in lines
    )
