"""Writes an exam, or a comparison of several, as one printable HTML file with no script."""

import base64
import cmath
import datetime
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sonoguide.anatomy import MEASUREMENT_TITLES
from sonoguide.exams import growth
from sonoguide.messages import ExamMeasurement, ExamPicture, ExamPlane, Fetus, IllustratedExam, Point
from sonoguide.reports import wording
from sonoguide.reports.exam import charts, statements


def _ellipse(calipers: Sequence[Point]) -> tuple[float, ...]:
    """Returns the centre, the two radii and the angle in degrees of the ellipse that has these ends of its axes."""
    a, b, c, d = (complex(point.x, point.y) for point in calipers)
    centre = (a + b + c + d) / 4
    figures = (centre.real, centre.imag, abs(b - a) / 2, abs(d - c) / 2, math.degrees(cmath.phase(b - a)))
    return tuple(round(each, 1) for each in figures)


def _view_box(window: tuple[int, int, int, int], lengths: Sequence[ExamMeasurement], margin: float) -> str:
    """Returns an SVG's viewBox for a picture. It grows to show a caliper that lies at its edge or beyond."""
    ends = [end for length in lengths for end in length.calipers]
    xs = [*window[::2], *(end.x + side for end in ends for side in (-margin, margin))]
    ys = [*window[1::2], *(end.y + side for end in ends for side in (-margin, margin))]
    return f"{min(xs):g} {min(ys):g} {max(xs) - min(xs):g} {max(ys) - min(ys):g}"


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {
    "statements": statements,
    "today": datetime.date.today,
    "titles": MEASUREMENT_TITLES,
    "ratio_title": wording.RATIO_TITLE,
    "view_box": _view_box,
}
_templates.filters |= {
    "plane_title": wording.plane_title,
    "percentile_text": wording.percentile_text,
    "quality_text": wording.quality_text,
    "weeks_and_days": wording.weeks_and_days,
    "ellipse": _ellipse,
    "in_words": statements.in_words,
    "base64": lambda data: base64.b64encode(data).decode(),
}


class _Frame(NamedTuple):
    """Holds a picture to show, and those of the fetus's lengths that came from it."""

    picture: ExamPicture
    lengths: list[ExamMeasurement]


class _PlaneTotal(NamedTuple):
    """Sums up one plane over several exams."""

    label: str
    counts: Counter[str]  # by status
    median_quality: float | None  # where it was seen
    remedies: list[tuple[str, int]]  # the most common, with how often each was given


def exam_html(exam: IllustratedExam) -> str:
    """Returns the report of an exam. It has pictures if the exam was made with `previews`."""
    return _templates.get_template("exam.html").render(
        exam=exam,
        frames_of=partial(_frames, exam),
        charts_of=lambda fetus: list(_charts(fetus, exam.given_age_days)),
        chart_size=(charts.WIDTH, charts.HEIGHT),
    )


def comparison_html(exams: Mapping[str, IllustratedExam]) -> str:
    """Returns a page that sums up each plane, then lists each fetus. An exam's name links to its own report."""
    rows = [(name, exam, fetus) for name, exam in exams.items() for fetus in exam.fetuses]
    totals = [_plane_total(planes) for planes in zip(*(fetus.planes for *_, fetus in rows), strict=True)]
    return _templates.get_template("comparison.html").render(exams=exams, rows=rows, totals=totals)


def _frames(exam: IllustratedExam, fetus: Fetus) -> list[_Frame]:
    """Returns the frames that the lengths came from, then the best frames of the planes, each once."""
    references = dict.fromkeys([*(each.frame for each in fetus.measurements), *(each.best for each in fetus.planes)])
    return [
        _Frame(picture, [each for each in fetus.measurements if each.frame == reference])
        for reference in references
        if (picture := exam.picture_of(reference))
    ]


def _charts(fetus: Fetus, age_days: int | None) -> Iterator[charts.Chart]:
    """Only a figure with a percentile is plotted. At an age from its own lengths, any fetus would look usual."""
    if age_days is None:
        return
    weeks = age_days / 7
    if fetus.weight_percentile is not None:
        assert fetus.weight_g and fetus.weight_low_g and fetus.weight_high_g and fetus.weight_chart  # noqa: PT018
        figure = charts.Figure(fetus.weight_g, fetus.weight_low_g, fetus.weight_high_g, weeks)
        weight_at = partial(growth.weight_at, chart=fetus.weight_chart)
        yield charts.lay_out("Weight", "g", figure, weight_at, growth.WEIGHT_CHARTS[fetus.weight_chart].weeks)
    for each in fetus.measurements:
        if each.percentile is not None:
            figure = charts.Figure(each.mm, each.low_mm, each.high_mm, weeks)
            length_at = partial(_length_at, each.name)
            yield charts.lay_out(MEASUREMENT_TITLES[each.name], "mm", figure, length_at, growth.CHARTED_WEEKS)


def _length_at(name: str, weeks: float, probability: float) -> float:
    return growth.CHARTS[name](weeks).inv_cdf(probability)


def _plane_total(planes: Sequence[ExamPlane]) -> _PlaneTotal:
    qualities = [plane.quality for plane in planes if plane.quality is not None]
    return _PlaneTotal(
        planes[0].label,
        Counter(plane.status for plane in planes),
        median(qualities) if qualities else None,
        Counter(remedy for plane in planes for remedy in plane.remedies).most_common(2),
    )
