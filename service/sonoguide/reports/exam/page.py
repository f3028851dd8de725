"""An exam, or a comparison of several, as one printable HTML file with no script."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sonoguide.anatomy import MEASUREMENT_TITLES
from sonoguide.exams import growth
from sonoguide.messages import Exam, ExamMeasurement, IllustratedExam
from sonoguide.reports.wording import percentile_text, plane_title, weeks_and_days

_CHART_SIZE = (300, 210)
_CENTILES = (3, 50, 97)

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "plane_title": plane_title,
    "percentile_text": percentile_text,
    "weeks_and_days": weeks_and_days,
    "length_title": MEASUREMENT_TITLES.__getitem__,
    "base64": lambda data: base64.b64encode(data).decode(),
}


class _Chart(NamedTuple):
    """In its own pixels, from its top left."""

    name: str
    curves: dict[int, list[tuple[float, float]]]  # by centile
    weeks: dict[int, float]  # the ticks
    millimetres: dict[int, float]
    marker: tuple[float, float, float, float]  # x, and y for the length and both ends of its interval


def exam_html(exam: IllustratedExam) -> str:
    """The lengths are plotted at the age that was given or, failing that, at the one that they suggest."""
    days = exam.given_age_days or exam.age_days
    charts = []
    if days is not None and growth.is_charted(days):
        charts = [_chart(each, days / 7) for each in exam.measurements if each.name in growth.CHARTS]
    return _templates.get_template("exam.html").render(exam=exam, charts=charts, chart_size=_CHART_SIZE)


def comparison_html(exams: Mapping[str, Exam]) -> str:
    """Each exam's name links to its own report."""
    return _templates.get_template("comparison.html").render(exams=exams, lengths=list(MEASUREMENT_TITLES))


def _chart(length: ExamMeasurement, age_weeks: float) -> _Chart:
    first = growth.CHARTED_WEEKS[0]
    last = growth.CHARTED_WEEKS[1] + 1
    chart = growth.CHARTS[length.name]
    top = 1.05 * max(chart(last).inv_cdf(0.97), length.high_mm)

    def x(weeks: float) -> float:
        return round(_CHART_SIZE[0] * (weeks - first) / (last - first), 1)

    def y(mm: float) -> float:
        return round(_CHART_SIZE[1] * (1 - mm / top), 1)

    ages = np.linspace(first, last, 28).tolist()
    return _Chart(
        length.name,
        {centile: [(x(age), y(chart(age).inv_cdf(centile / 100))) for age in ages] for centile in _CENTILES},
        {weeks: x(weeks) for weeks in range(16, last, 4)},
        {mm: y(mm) for mm in range(0, int(top), 100 if top > 200 else 20)},
        (x(age_weeks), y(length.mm), y(length.low_mm), y(length.high_mm)),
    )
