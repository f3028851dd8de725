"""A growth chart puts the fetus where its percentile says."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonoguide.exams import growth
from sonoguide.reports.exam import charts
from sonoguide.reports.wording import quality_text


def chart_of(name, weeks, mm):
    figure = charts.Figure(mm, 0.95 * mm, 1.05 * mm, weeks)
    return charts.lay_out(name, "mm", figure, lambda g, p: growth.CHARTS[name](g).inv_cdf(p), growth.CHARTED_WEEKS)


LENGTHS = st.sampled_from(sorted(growth.CHARTS))
WEEKS = st.floats(14, 40.9)


@given(LENGTHS, WEEKS, st.sampled_from([3, 10, 50, 90, 97]))
def test_a_length_at_a_centile_lies_on_that_curve_and_reads_true_on_the_axes(name, weeks, centile):
    mm = growth.CHARTS[name](weeks).inv_cdf(centile / 100)
    chart = chart_of(name, weeks, mm)
    x, y, *_ = chart.marker
    assert np.interp(x, *np.transpose(chart.curves[centile])) == pytest.approx(y, abs=0.5)
    for ticks, at, expected in ((chart.x_ticks, x, weeks), (chart.y_ticks, y, mm)):
        assert np.polyval(np.polyfit(list(ticks.values()), list(ticks), 1), at) == pytest.approx(expected, rel=0.005)


@given(LENGTHS, WEEKS, st.floats(5, 400))
def test_any_length_and_all_the_curves_are_inside_the_plot(name, weeks, mm):
    chart = chart_of(name, weeks, mm)
    x, *ys = chart.marker
    assert 0 <= x <= charts.WIDTH
    assert all(0 <= y <= charts.HEIGHT for y in (*ys, *(y for curve in chart.curves.values() for _, y in curve)))
    assert 3 <= len(chart.y_ticks) <= 8


def test_a_poor_quality_never_reads_as_the_pass_mark():
    assert [quality_text(each) for each in (0.4999, 0.5, 0.57, 1)] == ["0.49", "0.50", "0.57", "1.00"]
