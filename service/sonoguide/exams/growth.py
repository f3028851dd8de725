"""Growth charts, and the age and weight that measurements imply. Lengths are in millimetres.

docs/exams.md names the source of each formula.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

from sonoguide.step.measuring import INTERVAL_Z

Lengths = Mapping[str, float]  # by the measurement's name

CHARTED_WEEKS = (14, 40)
MIN_WEEKS_FOR_INTERGROWTH_WEIGHT = 22
MAIN_LENGTHS = ("hc", "ac", "fl")  # the head's diameters also depend on its shape

AGE_FROM_HC = "INTERGROWTH-21st, from HC"
AGE_FROM_HC_FL = "INTERGROWTH-21st, from HC and FL"
HADLOCK_WEIGHT = "Hadlock, from HC, AC and FL"
INTERGROWTH_WEIGHT = "INTERGROWTH-21st, from HC and AC"
INTERGROWTH_CHART = "INTERGROWTH-21st (2020)"
HADLOCK_CHART = "Hadlock (1991)"

_WEIGHT_FORMULA_ERROR = 0.075  # the standard deviation of an estimate about the birth weight, as a share of it
_CHARTED_DAYS = range(7 * CHARTED_WEEKS[0], 7 * (CHARTED_WEEKS[1] + 1))
_POSSIBLE_DAYS = range(7 * 13, _CHARTED_DAYS.stop)
_MIN_AGE_MARGIN_DAYS = 5
_LENGTH_ERROR = 0.025  # a standard deviation, as a share of the length
_NORMAL = NormalDist()


def _hc(g: float) -> NormalDist:
    ln = math.log(g)
    mean = -28.2849 + 1.69267 * g**2 - 0.397485 * g**2 * ln
    return NormalDist(mean, 1.98735 + g**3 * (0.0136772 - 0.00726264 * ln + 0.000976253 * ln**2))


def _bpd(g: float) -> NormalDist:
    ln = math.log(g)
    mean = 5.60878 + 0.158369 * g**2 - 0.00256379 * g**3
    return NormalDist(mean, math.exp(0.101242 + g**3 * (0.00150557 - 0.000771535 * ln + 0.0000999638 * ln**2)))


def _ofd(g: float) -> NormalDist:
    ln = math.log(g)
    mean = -12.4097 + 0.626342 * g**2 - 0.148075 * g**2 * ln
    return NormalDist(mean, math.exp(-0.880034 + g**2 * (0.0631165 - 0.0317136 * ln + 0.00408302 * ln**2)))


def _ac(g: float) -> NormalDist:
    mean = -81.3243 + 11.6772 * g - 0.000561865 * g**3
    return NormalDist(mean, -4.36302 + 0.121445 * g**2 + g**3 * (-0.0130256 + 0.00282143 * math.log(g)))


def _fl(g: float) -> NormalDist:
    mean = -39.9616 + 4.32298 * g - 0.0380156 * g**2
    return NormalDist(mean, math.exp(0.605843 - 42.0014 / g**2 + 0.00000917972 * g**3))


# Each takes the age in weeks.
CHARTS: dict[str, Callable[[float], NormalDist]] = {"hc": _hc, "bpd": _bpd, "ofd": _ofd, "ac": _ac, "fl": _fl}


class WeightChart(NamedTuple):
    """A chart of the weight's logarithm, by Cole's LMS method."""

    weeks: tuple[int, int]
    lms: Callable[[float], tuple[float, float, float]]  # the skew, median and variation at an age in weeks


def _intergrowth_lms(g: float) -> tuple[float, float, float]:
    t = g / 10
    c = math.log(t) / t**2
    median = -2.42272 + 1.86478 * math.sqrt(g) - 1.93299e-5 * g**3
    return 9.43643 + 9.41579 / t**2 - 83.5422 * c, median, 0.0193557 + 0.0310716 / t**2 - 0.0657587 * c


def _hadlock_lms(g: float) -> tuple[float, float, float]:
    median = 0.578 + 0.332 * g - 0.00354 * g**2
    return 1, median, 0.12 / median


# The first that covers an age is used.
WEIGHT_CHARTS = {
    INTERGROWTH_CHART: WeightChart((18, 40), _intergrowth_lms),
    HADLOCK_CHART: WeightChart((10, 40), _hadlock_lms),
}


class Estimate(NamedTuple):
    """A figure with its 90% interval, and the name of the formula that gave it."""

    value: float
    low: float
    high: float
    formula: str


def is_charted(age_days: float, weeks: tuple[int, int] = CHARTED_WEEKS) -> bool:
    """Returns whether a chart covers this age, up to the last day of its last week."""
    return weeks[0] <= age_days / 7 < weeks[1] + 1


def percentile(name: str, mm: float, age_days: float | None) -> float | None:
    """Returns a length's percentile, or None if there is no chart for that measurement or that age."""
    if age_days is None or name not in CHARTS or not is_charted(age_days):
        return None
    return 100 * CHARTS[name](age_days / 7).cdf(mm)


def weight_chart(age_days: float | None) -> str | None:
    """Returns the name of the weight chart for an age, if there is one."""
    if age_days is None or not is_charted(age_days):
        return None
    return next(name for name, chart in WEIGHT_CHARTS.items() if is_charted(age_days, chart.weeks))


def weight_percentile(grams: float, age_days: float, chart: str) -> float:
    """Returns a weight's percentile on a chart."""
    skew, median, variation = WEIGHT_CHARTS[chart].lms(age_days / 7)
    return 100 * _NORMAL.cdf((math.pow(math.log(grams) / median, skew) - 1) / (skew * variation))


def weight_at(weeks: float, share: float, chart: str) -> float:
    """Returns the weight in grams that this share of fetuses, from 0 to 1, are under."""
    skew, median, variation = WEIGHT_CHARTS[chart].lms(weeks)
    return math.exp(median * math.pow(1 + skew * variation * _NORMAL.inv_cdf(share), 1 / skew))


def age_days(lengths: Lengths) -> Estimate | None:
    """Returns the age that the head, and the femur if there is one, suggest.

    Its range holds every age at which a fetus between the 5th and 95th percentiles could give this estimate. Near term
    the formulas read up to two weeks young, so the range reaches further up than down.
    """
    if "hc" not in lengths:
        return None
    names = ("hc", "fl") if "fl" in lengths else ("hc",)
    days = _age_formula(lengths)
    ages = [day for day in _POSSIBLE_DAYS if _estimate_of(day, names, -1) <= days <= _estimate_of(day, names, 1)]
    formula = AGE_FROM_HC_FL if "fl" in lengths else AGE_FROM_HC
    return Estimate(days, min([*ages, days - _MIN_AGE_MARGIN_DAYS]), max([*ages, days + _MIN_AGE_MARGIN_DAYS]), formula)


def weight_g(lengths: Lengths, days: float, errors: Lengths | None = None) -> Estimate | None:
    """Returns Hadlock's weight, which clinics use most, or with no femur INTERGROWTH's, which needs none.

    `errors` holds each length's standard deviation. The interval adds their effect to the formula's own error.
    """
    if not {"hc", "ac"} <= set(lengths) or ("fl" not in lengths and days / 7 < MIN_WEEKS_FOR_INTERGROWTH_WEIGHT):
        return None
    grams = _weight_formula(lengths)
    effects = (
        math.log(_weight_formula({**lengths, name: lengths[name] + error}) / grams)
        for name, error in (errors or {}).items()
        if name in lengths
    )
    factor = math.exp(INTERVAL_Z * math.hypot(_WEIGHT_FORMULA_ERROR, *effects))
    return Estimate(grams, grams / factor, grams * factor, HADLOCK_WEIGHT if "fl" in lengths else INTERGROWTH_WEIGHT)


def best_fit(lengths: Lengths) -> tuple[float, float]:
    """Returns the age in weeks that suits HC, AC and FL best, and the largest of their z-scores at that age."""
    main = [(name, mm) for name, mm in lengths.items() if name in MAIN_LENGTHS]
    deviation, day = min(
        (max((abs(_chart_on(name, day).zscore(mm)) for name, mm in main), default=0), day) for day in _CHARTED_DAYS
    )
    return day / 7, deviation


@cache
def _chart_on(name: str, day: int) -> NormalDist:
    return CHARTS[name](day / 7)


def _age_formula(lengths: Lengths) -> float:
    ln = math.log(hc := lengths["hc"])
    if "fl" in lengths:
        return math.exp(0.03243 * ln**2 + 0.001644 * lengths["fl"] * ln + 3.813)
    return math.exp(0.0597 * ln**2 + 6.409e-9 * hc**3 + 3.3258)


@cache
def _estimate_of(day: int, names: tuple[str, ...], sign: int) -> float:
    """Returns the estimated age of a small or large fetus of this true age, allowing for the error of measuring it."""
    charts = {name: _chart_on(name, day) for name in names}
    spreads = {name: math.hypot(chart.stdev, _LENGTH_ERROR * chart.mean) for name, chart in charts.items()}
    return _age_formula({name: chart.mean + sign * INTERVAL_Z * spreads[name] for name, chart in charts.items()})


def _weight_formula(lengths: Lengths) -> float:
    if "fl" in lengths:
        hc, ac, fl = (lengths[name] / 10 for name in MAIN_LENGTHS)
        return math.pow(10, 1.326 - 0.00326 * ac * fl + 0.0107 * hc + 0.0438 * ac + 0.158 * fl)
    hc, ac = (lengths[name] / 1000 for name in ("hc", "ac"))
    return math.exp(5.08482 - 54.06633 * ac**3 - 95.80076 * ac**3 * math.log(ac) + 3.13637 * hc)
