"""Growth charts, and the age and weight that measurements imply. Lengths are in millimetres.

The charts and the ages are INTERGROWTH-21st's, as is one weight. The other is Hadlock's.
"""

import math
from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import NamedTuple

Lengths = Mapping[str, float]  # by the measurement's name

CHARTED_WEEKS = (14, 40)
MIN_WEEKS_FOR_INTERGROWTH_WEIGHT = 22


def _hc(g: float) -> NormalDist:
    ln = math.log(g)
    mean = -28.2849 + 1.69267 * g**2 - 0.397485 * g**2 * ln
    return NormalDist(mean, 1.98735 + g**3 * (0.0136772 - 0.00726264 * ln + 0.000976253 * ln**2))


def _ac(g: float) -> NormalDist:
    mean = -81.3243 + 11.6772 * g - 0.000561865 * g**3
    return NormalDist(mean, -4.36302 + 0.121445 * g**2 + g**3 * (-0.0130256 + 0.00282143 * math.log(g)))


def _fl(g: float) -> NormalDist:
    mean = -39.9616 + 4.32298 * g - 0.0380156 * g**2
    return NormalDist(mean, math.exp(0.605843 - 42.0014 / g**2 + 0.00000917972 * g**3))


CHARTS: dict[str, Callable[[float], NormalDist]] = {"hc": _hc, "ac": _ac, "fl": _fl}  # of the age in weeks


class Estimate(NamedTuple):
    value: float
    formula: str


def is_charted(age_days: float) -> bool:
    """Through the last day of the fortieth week."""
    return CHARTED_WEEKS[0] <= age_days / 7 < CHARTED_WEEKS[1] + 1


def percentile(name: str, mm: float, age_days: float | None) -> float | None:
    """None if there is no chart for that measurement or that age."""
    if age_days is None or name not in CHARTS or not is_charted(age_days):
        return None
    return 100 * CHARTS[name](age_days / 7).cdf(mm)


def age_days(lengths: Lengths) -> Estimate | None:
    if (hc := lengths.get("hc")) is None:
        return None
    ln = math.log(hc)
    if (fl := lengths.get("fl")) is None:
        return Estimate(math.exp(0.0597 * ln**2 + 6.409e-9 * hc**3 + 3.3258), "INTERGROWTH-21st, from HC")
    return Estimate(math.exp(0.03243 * ln**2 + 0.001644 * fl * ln + 3.813), "INTERGROWTH-21st, from HC and FL")


def weight_g(lengths: Lengths, days: float) -> Estimate | None:
    """Hadlock's, which clinics use most, or failing a femur the one that needs none."""
    if not {"hc", "ac"} <= set(lengths):
        return None
    if "fl" in lengths:
        hc, ac, fl = (lengths[name] / 10 for name in ("hc", "ac", "fl"))
        grams = 10 ** (1.326 - 0.00326 * ac * fl + 0.0107 * hc + 0.0438 * ac + 0.158 * fl)
        return Estimate(grams, "Hadlock, from HC, AC and FL")
    if days / 7 < MIN_WEEKS_FOR_INTERGROWTH_WEIGHT:
        return None
    hc, ac = (lengths[name] / 1000 for name in ("hc", "ac"))
    grams = math.exp(5.08482 - 54.06633 * ac**3 - 95.80076 * ac**3 * math.log(ac) + 3.13637 * hc)
    return Estimate(grams, "INTERGROWTH-21st, from HC and AC")


def min_deviation(lengths: Lengths) -> float:
    """At the age that suits them best, how many standard deviations the oddest of the charted lengths lies out."""
    ages = (day / 7 for day in range(7 * CHARTED_WEEKS[0], 7 * (CHARTED_WEEKS[1] + 1)))
    charted = [(CHARTS[name], mm) for name, mm in lengths.items() if name in CHARTS]
    return min(max((abs(chart(weeks).zscore(mm)) for chart, mm in charted), default=0) for weeks in ages)
