"""Lays out a growth chart: the centile curves around the fetus's age, and the fetus's own figure on them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 260, 170  # of the plot, in the chart's own pixels

_CENTILES = (3, 10, 50, 90, 97)
_WEEKS_SHOWN = 10  # over a whole pregnancy, the curves lie too close to tell a small fetus from a usual one
_MAX_TICKS = 8

Curve = list[tuple[float, float]]


class Figure(NamedTuple):
    """Holds a length or a weight with its interval, and the age in weeks at which to plot it."""

    value: float
    low: float
    high: float
    weeks: float


class Chart(NamedTuple):
    """Holds what a template needs to draw one chart. Positions are in pixels from the plot's top left."""

    title: str
    unit: str
    curves: dict[int, Curve]  # by centile
    x_ticks: dict[int, float]  # by the week
    y_ticks: dict[int, float]  # by the value
    marker: tuple[float, float, float, float]  # x, then y for the figure and for each end of its interval


def lay_out(
    title: str, unit: str, figure: Figure, centile_at: Callable[[float, float], float], charted_weeks: tuple[int, int]
) -> Chart:
    """Returns a chart that always shows the whole figure, however far it lies from the curves.

    `centile_at` takes an age in weeks and a probability. `charted_weeks` are the first and last week that it covers.
    """
    first = int(np.clip(round(figure.weeks - _WEEKS_SHOWN / 2), charted_weeks[0], charted_weeks[1] + 1 - _WEEKS_SHOWN))
    last = first + _WEEKS_SHOWN
    ages = np.linspace(first, last, 2 * _WEEKS_SHOWN + 1).tolist()
    curves = {centile: [centile_at(age, centile / 100) for age in ages] for centile in _CENTILES}
    lowest, highest = min(*curves[_CENTILES[0]], figure.low), max(*curves[_CENTILES[-1]], figure.high)
    margin = 0.04 * (highest - lowest)
    bottom, top = max(lowest - margin, 0), highest + margin

    def x(weeks: float) -> float:
        return round(WIDTH * (weeks - first) / _WEEKS_SHOWN, 1)

    def y(value: float) -> float:
        return round(HEIGHT * (top - value) / (top - bottom), 1)

    return Chart(
        title,
        unit,
        {centile: list(zip(map(x, ages), map(y, values), strict=True)) for centile, values in curves.items()},
        {week: x(week) for week in range(first + first % 2, last + 1, 2)},
        {tick: y(tick) for tick in _round_ticks(bottom, top)},
        (x(figure.weeks), y(figure.value), y(figure.low), y(figure.high)),
    )


def _round_ticks(low: float, high: float) -> range:
    """Returns a few evenly spaced round numbers between `low` and `high`."""
    steps = (digit * 10**power for power in range(6) for digit in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step <= _MAX_TICKS)
    return range(step * math.ceil(low / step), math.floor(high) + 1, step)
