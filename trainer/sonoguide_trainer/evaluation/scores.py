"""Scores beside their baselines, and their tables."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from sonoguide.releases.contract import ModelName
from sonoguide.releases.manifest import Score

Comparison = dict[str, dict[str, float]]  # method, then measure


def resting_on(models: tuple[ModelName, ...], scores: Iterable[Score]) -> list[Score]:
    return [score.model_copy(update={"depends_on": models}) for score in scores]


def scored(
    name: str,
    data: Literal["real", "simulated"],
    values: Iterable[float],
    baseline: str,
    baseline_values: Iterable[float],
    *,
    median: bool = False,
) -> list[Score]:
    """The mean or median over cases, or nothing if there is no case."""
    cases = list(values)
    summary = np.median if median else np.mean
    if not cases:
        return []
    value, baseline_value = (round(float(summary(x)), 4) for x in (cases, list(baseline_values)))
    return [
        Score(name=name, value=value, data=data, cases=len(cases), baseline=baseline, baseline_value=baseline_value)
    ]


class Report(BaseModel):
    scores: list[Score] = []
    comparisons: dict[str, Comparison] = {}

    def markdown(self) -> str:
        rows = [(s.name, s.data, s.cases, s.value, s.baseline, s.baseline_value) for s in self.scores]
        tables = [_table(("Measure", "Data", "Cases", "Result", "Baseline", "Its result"), rows)] if rows else []
        for title, methods in self.comparisons.items():
            measures = list(next(iter(methods.values())))
            tables.append(_table((title, *measures), [(name, *row.values()) for name, row in methods.items()]))
        return "\n\n".join(tables)


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(
        "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in row) + " |" for row in lines
    )
